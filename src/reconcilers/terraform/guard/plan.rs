//! The parts of `terraform show -json` that are judged. Values stay as slices of the input until a rule asks for one.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};
use smol_str::SmolStr;

use crate::model::{Code, Finding, Verb, clipped};

pub const MAX_PLAN_BYTES: u64 = 400 << 20;

pub struct SavedPlan<'a> {
    pub resources: Vec<ResourceChange<'a>>,
    pub outputs: BTreeMap<SmolStr, PlannedChange<'a>>,
}

#[derive(Deserialize)]
pub struct ResourceChange<'a> {
    pub address: SmolStr,
    pub module_address: Option<SmolStr>,
    previous_address: Option<IgnoredAny>,
    mode: Option<SmolStr>,
    #[serde(rename = "type")]
    pub kind: SmolStr,
    pub name: SmolStr,
    pub action_reason: Option<SmolStr>,
    #[serde(borrow)]
    pub change: PlannedChange<'a>,
}

#[derive(Deserialize)]
pub struct PlannedChange<'a> {
    actions: Option<Vec<SmolStr>>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    importing: Option<IgnoredAny>,
}

pub enum Operation {
    Nothing,
    Reads,
    Does(Verb),
    Forgets,
    Unknown,
}

/// A resource's attributes, before or after.
pub type Attributes = Map<String, Value>;

impl<'a> SavedPlan<'a> {
    pub fn read(json: &'a str) -> Result<Self, Finding> {
        #[derive(Deserialize)]
        struct Outline<'a> {
            format_version: Option<SmolStr>,
            planned_values: Option<IgnoredAny>,
            errored: Option<bool>,
            #[serde(borrow)]
            resource_changes: Option<&'a RawValue>,
            #[serde(borrow)]
            output_changes: Option<&'a RawValue>,
        }

        /// serde's own message can quote a value.
        fn part<'a, T: Deserialize<'a> + Default>(name: &str, raw: Option<&'a RawValue>) -> Result<T, Finding> {
            raw.map_or_else(|| Ok(T::default()), |raw| serde_json::from_str(raw.get()))
                .map_err(|_| invalid(&format!("its `{name}` are malformed")))
        }

        if !json.trim_ascii_start().starts_with('{') {
            return Err(invalid("it is not a JSON object"));
        }
        let outline: Outline<'a> = serde_json::from_str(json).map_err(|error| {
            invalid(&format!("it is cut off or malformed at line {}, column {}", error.line(), error.column()))
        })?;
        let Some(version) = outline.format_version else { return Err(invalid("it has no `format_version`")) };
        if version.split('.').next() != Some("1") {
            let message = format!("the plan has the format {}, and only 1.x is known", clipped(version.into(), 12));
            return Err(Code::UNSUPPORTED_PLAN_FORMAT.finding(message));
        }
        if outline.errored == Some(true) {
            return Err(invalid("it says that planning has failed, and so is incomplete"));
        }
        if outline.planned_values.is_none() {
            return Err(invalid("it has no `planned_values`, so it may be a state"));
        }
        Ok(Self {
            resources: part("resource_changes", outline.resource_changes)?,
            outputs: part("output_changes", outline.output_changes)?,
        })
    }
}

/// A plan is in UTF-8, or in UTF-16 with a byte order mark, as PowerShell's `>` writes it.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Finding> {
    if bytes.len() as u64 > MAX_PLAN_BYTES {
        return Err(invalid(&format!("it is larger than the limit of {} MiB", MAX_PLAN_BYTES >> 20)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(invalid("it is neither UTF-8, nor UTF-16 with a byte order mark"));
    }
    Ok(text)
}

pub fn invalid(why: &str) -> Finding {
    Code::INVALID_PLAN
        .finding(format!("the input is not a usable plan: {why}"))
        .help("give what `terraform show -json PLANFILE` prints")
}

impl ResourceChange<'_> {
    pub fn is_data(&self) -> bool {
        self.mode.as_deref() == Some("data")
    }

    pub fn is_database(&self) -> bool {
        self.kind == "aws_db_instance"
    }

    pub fn moves_in_state(&self) -> bool {
        self.previous_address.is_some() || self.change.importing.is_some()
    }
}

impl PlannedChange<'_> {
    pub fn actions(&self) -> &[SmolStr] {
        self.actions.as_deref().unwrap_or_default()
    }

    pub fn operation(&self) -> Operation {
        match self.actions().iter().map(SmolStr::as_str).collect::<Vec<_>>()[..] {
            ["no-op"] => Operation::Nothing,
            ["read"] => Operation::Reads,
            ["create"] => Operation::Does(Verb::Create),
            ["update"] => Operation::Does(Verb::Update),
            ["delete"] => Operation::Does(Verb::Delete),
            ["delete", "create"] | ["create", "delete"] => Operation::Does(Verb::Replace),
            ["forget"] | ["forget", "create"] | ["create", "forget"] => Operation::Forgets,
            _ => Operation::Unknown,
        }
    }

    /// Finds the attribute by which the live resource refuses to be deleted, if one is on.
    pub fn protection(&self) -> Result<Option<&'static str>, Finding> {
        const NAMES: [&str; 5] = [
            "deletion_protection",
            "deletion_protection_enabled",
            "enable_deletion_protection",
            "disable_api_termination",
            "termination_protection",
        ];
        let before: BTreeMap<SmolStr, &RawValue> = serde_json::from_str(self.before.map_or("{}", RawValue::get))
            .map_err(|_| invalid("a resource's attributes are malformed"))?;
        Ok(NAMES
            .into_iter()
            .find(|name| before.get(*name).is_some_and(|value| matches!(value.get(), "true" | "\"ACTIVE\""))))
    }

    /// Reads the attributes before and after the change, without those that are null.
    pub fn attributes(&self) -> Result<[Attributes; 2], Finding> {
        let read = |side: Option<&RawValue>| {
            let mut all: Attributes = serde_json::from_str(side.map_or("{}", RawValue::get))
                .map_err(|_| invalid("a database's attributes are malformed"))?;
            all.retain(|_, value| !value.is_null());
            Ok::<_, Finding>(all)
        };
        Ok([read(self.before)?, read(self.after)?])
    }
}
