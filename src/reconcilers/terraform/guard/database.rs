//! The rules for an update of an `aws_db_instance`. AWS is asked only when a rule needs it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::plan::{self, Attributes, Change};
use crate::{
    clients::rds::{DEFERRABLE, Region, Session, UpgradeTarget},
    model::{Code, Finding},
};

const BLUE_GREEN: &str = "blue_green_update";
const LOGICAL_REPLICATION: &str = "rds.logical_replication";

struct Update<'a> {
    before: &'a Attributes,
    after: &'a Attributes,
    changed: BTreeSet<&'a str>,
    default_region: &'a Result<Region, Finding>,
    aws: &'a Session<'a>,
}

/// False if AWS already holds every change for the next maintenance window.
pub async fn needs_update(
    change: &Change<'_>,
    default_region: &Result<Region, Finding>,
    aws: &Session<'_>,
) -> Result<bool, Finding> {
    let [before, after] = &change.attributes()?;
    let changed = before
        .keys()
        .chain(after.keys())
        .filter(|key| before.get(*key) != after.get(*key))
        .map(String::as_str)
        .collect();
    let update = Update { before, after, changed, default_region, aws };
    let is_blue_green = after.get(BLUE_GREEN).is_some_and(|blocks| blocks[0]["enabled"] == true);

    // Writing down the version that runs, or its first part, asks for no upgrade.
    if update.changed.contains("engine_version")
        && !is_named_by(update.from(), text(after, "engine_version").unwrap_or(update.from()))
    {
        let target = update.upgrade_target().await?;
        if is_blue_green {
            update.require_blue_green(&target).await?;
        }
    } else if let Some(field) =
        update.changed.iter().find(|field| is_blue_green && ![BLUE_GREEN, "engine_version"].contains(field))
    {
        return Err(no_blue_green(format!("`{field}` changes, and it is only for major upgrades"))
            .help("switch `blue_green_update` off"));
    }
    update.is_pending().await.map(|is_pending| !is_pending)
}

impl Update<'_> {
    async fn upgrade_target(&self) -> Result<UpgradeTarget, Finding> {
        let from = self.from();
        let to = text(self.after, "engine_version").unwrap_or_default();
        let targets = self.aws.upgrade_targets(&self.region()?, self.engine(), from, true).await?;
        let fits = |target: &UpgradeTarget| is_named_by(&target.engine_version, to);
        let target = targets
            .into_iter()
            .flatten()
            .find(fits)
            .ok_or_else(|| Code::INVALID_UPGRADE.finding(format!("AWS offers no upgrade from {from} to {to}")))?;
        if target.is_major_version_upgrade && self.after.get("allow_major_version_upgrade") != Some(&Value::Bool(true))
        {
            return Err(Code::MAJOR_UPGRADE_NOT_ALLOWED.finding(format!(
                "{from} to {to} is a major upgrade, which needs `allow_major_version_upgrade: true`"
            )));
        }
        Ok(target)
    }

    async fn require_blue_green(
        &self,
        UpgradeTarget { engine_version: to, is_major_version_upgrade }: &UpgradeTarget,
    ) -> Result<(), Finding> {
        let from = self.from();
        let engine = self.engine();
        let region = self.region()?;
        let has = |field| {
            self.before
                .get(field)
                .is_some_and(|value| *value != "" && value.as_array().is_none_or(|items| !items.is_empty()))
        };
        let obstacle = if !is_major_version_upgrade {
            format!("{from} to {to} is not a major upgrade")
        } else if self.aws.upgrade_targets(&region, engine, to, false).await?.is_none() {
            format!("{to} is retired")
        } else if !can_start_blue_green(engine, from) {
            format!("this engine does not offer it from {from}")
        } else if let Some(field) = ["replicas", "replicate_source_db"].into_iter().find(|field| has(*field)) {
            format!("`{field}` is not empty")
        } else if let Some(field) =
            ["storage_type", "allocated_storage"].into_iter().find(|field| self.changed.contains(field))
        {
            format!("`{field}` changes too")
        } else {
            match text(self.before, "parameter_group_name") {
                _ if engine != "postgres" => return Ok(()),
                Some(group)
                    if self.aws.parameter(&region, group, LOGICAL_REPLICATION).await?.as_deref() == Some("1") =>
                {
                    return Ok(());
                }
                group => format!(
                    "the parameter group `{}` does not set {LOGICAL_REPLICATION} to 1",
                    group.unwrap_or_default()
                ),
            }
        };
        Err(no_blue_green(obstacle))
    }

    async fn is_pending(&self) -> Result<bool, Finding> {
        let may_be = !self.changed.is_empty() && self.changed.iter().all(|field| DEFERRABLE.contains(field));
        let Some(identifier) = text(self.before, "identifier").filter(|_| may_be) else { return Ok(false) };
        let pending = self.aws.pending(&self.region()?, identifier).await?;
        let wanted = |field: &str| {
            self.after.get(field).map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
        };
        Ok(self
            .changed
            .iter()
            .all(|field| pending.get(field).is_some_and(|value| wanted(field).as_ref() == Some(value))))
    }

    fn from(&self) -> &str {
        text(self.before, "engine_version_actual").or_else(|| text(self.before, "engine_version")).unwrap_or_default()
    }

    fn engine(&self) -> &str {
        text(self.before, "engine").unwrap_or_default()
    }

    fn region(&self) -> Result<Region, Finding> {
        let of_zone = || {
            text(self.before, "availability_zone")
                .map(|zone| zone.strip_suffix(|last: char| last.is_ascii_alphabetic()).unwrap_or(zone))
        };
        match text(self.before, "region").or_else(of_zone) {
            Some(name) => {
                Region::new(name).ok_or_else(|| plan::invalid("the database's region is not the name of one"))
            }
            None => self.default_region.clone(),
        }
    }
}

fn text<'a>(side: &'a Attributes, field: &str) -> Option<&'a str> {
    side.get(field)?.as_str().filter(|text| !text.is_empty())
}

/// `15` names `15.12`, and not `150`.
fn is_named_by(version: &str, written: &str) -> bool {
    version.strip_prefix(written).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn no_blue_green(why: String) -> Finding {
    Code::BLUE_GREEN_UNSUPPORTED.finding(format!("a blue/green update is not possible: {why}"))
}

pub(super) fn can_start_blue_green(engine: &str, version: &str) -> bool {
    let mut numbers = version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    let version = [(); 3].map(|()| numbers.next().unwrap_or(0));
    match (engine, version) {
        ("postgres", [major, minor, _]) => {
            major >= 17
                || [(11, 21), (12, 16), (13, 12), (14, 9), (15, 4), (16, 1)]
                    .iter()
                    .any(|floor| major == floor.0 && minor >= floor.1)
        }
        ("mysql", [5, 7, _]) => true,
        ("mysql", _) => version >= [8, 0, 15],
        _ => false,
    }
}
