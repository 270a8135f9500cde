//! What a run has to say about a target, beyond its actions.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::clipped;

const MAX_MESSAGE_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Info,
}

/// What a finding does to the status of its report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Effect {
    #[default]
    Nothing,
    Waits,
    Holds,
    Rejects,
    Fails,
}

/// A kind of finding. Its name is stable, so that bots can match on it.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub name: &'static str,
    pub severity: Severity,
    pub effect: Effect,
}

impl Code {
    /// The desired state is wrong, so a retry cannot help.
    pub(super) const fn rejection(name: &'static str) -> Self {
        Self { name, severity: Severity::Error, effect: Effect::Rejects }
    }

    /// A service misbehaved, so the task is retried.
    pub(super) const fn failure(name: &'static str) -> Self {
        Self { name, severity: Severity::Error, effect: Effect::Fails }
    }

    /// An input does not exist yet, so the target is looked at again.
    pub(super) const fn wait(name: &'static str) -> Self {
        Self { name, severity: Severity::Warning, effect: Effect::Waits }
    }

    /// Actions are kept back on purpose.
    pub(super) const fn hold(name: &'static str) -> Self {
        Self { name, severity: Severity::Warning, effect: Effect::Holds }
    }

    pub(super) const fn warning(name: &'static str) -> Self {
        Self { name, severity: Severity::Warning, effect: Effect::Nothing }
    }

    pub(super) const fn info(name: &'static str) -> Self {
        Self { name, severity: Severity::Info, effect: Effect::Nothing }
    }

    pub fn is_of(self, finding: &Finding) -> bool {
        finding.code == self.name
    }

    pub fn finding(self, message: impl Into<String>) -> Finding {
        Finding {
            severity: self.severity,
            code: self.name.into(),
            message: clipped(message.into(), MAX_MESSAGE_BYTES),
            file: None,
            line: None,
            help: None,
            missing: None,
            service: None,
            in_base: false,
            waits: self.effect == Effect::Waits,
            effect: self.effect,
        }
    }
}

/// A line of a file in the repository.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: SmolStr,
    pub line: u32,
}

/// The line is left out, so that a comment added above a value does not count as a change of desired state.
impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file
    }
}

impl std::hash::Hash for Place {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.file.hash(hasher);
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Something that is wrong, or worth knowing.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    /// A stable name for the kind of finding, such as `broken-ref`.
    pub code: Cow<'static, str>,
    pub message: String,
    /// The path in the repository of the file at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Box<str>>,
    /// Counts from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<Box<str>>,
    /// An object that would mend this by appearing, as `Kind/name`. A name may start with `*`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Box<str>>,
    /// The service that is down or refuses us, such as `Vault` or `cluster prod`. Its outage may fail many targets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Box<str>>,
    /// In the plan of a branch: its merge base has this finding too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_base: bool,
    /// It is about an input that does not exist yet, so the target is looked at again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
    /// Not sent: a finished report has it in its status.
    #[serde(skip)]
    pub effect: Effect,
}

impl Finding {
    pub fn at(mut self, place: &Place) -> Self {
        self.file = Some(place.file.as_str().into());
        self.line = Some(place.line);
        self
    }

    /// Puts `subject` before the message.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: clipped(format!("{subject}: {}", self.message), MAX_MESSAGE_BYTES), ..self }
    }

    pub fn help(mut self, cure: impl Into<String>) -> Self {
        self.help = Some(clipped(cure.into(), MAX_MESSAGE_BYTES).into());
        self
    }

    pub fn missing(self, kind: &str, name: &str) -> Self {
        Self { missing: Some(clipped(format!("{kind}/{name}"), MAX_MESSAGE_BYTES).into()), ..self }
    }

    /// Blames a failure on `service`. A finding that is not a failure names no service.
    pub fn of_service(self, service: impl Into<Box<str>>) -> Self {
        Self { service: (self.effect == Effect::Fails).then(|| service.into()), ..self }
    }

    /// Turns the finding into a wait, for something that may mend itself.
    pub fn into_wait(self) -> Self {
        Self { effect: Effect::Waits, waits: true, ..self }
    }

    /// Gives the finding another effect. It becomes an error if that rejects or fails, and else a warning.
    pub fn with_effect(self, effect: Effect) -> Self {
        let severity =
            if matches!(effect, Effect::Rejects | Effect::Fails) { Severity::Error } else { Severity::Warning };
        Self { severity, effect, waits: effect == Effect::Waits, ..self }
    }

    pub fn is_mended_by(&self, kind: &str, name: &str) -> bool {
        let Some(missing) = self.missing.as_deref() else { return false };
        let Some(wanted) = missing.strip_prefix(kind).and_then(|rest| rest.strip_prefix('/')) else { return false };
        match wanted.strip_prefix('*') {
            Some(suffix) => name.ends_with(suffix),
            None => name == wanted,
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Lets `?` pass one finding up through a function that can give several.
impl From<Finding> for Vec<Finding> {
    fn from(finding: Finding) -> Self {
        vec![finding]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_mended_by_the_object_that_it_misses() {
        for (missing, kind, name, expected) in [
            ("db", "Secret", "db", true),
            ("db", "Secret", "old-db", false),
            ("db", "ConfigMap", "db", false),
            ("db", "Sec", "db", false),
            ("*-token", "Secret", "bot-token", true),
            ("*-token", "Secret", "bot", false),
        ] {
            let finding = Code::INVALID_DATA.finding("why").missing("Secret", missing);
            assert_eq!(finding.is_mended_by(kind, name), expected, "{missing} by {kind}/{name}");
        }
    }
}
