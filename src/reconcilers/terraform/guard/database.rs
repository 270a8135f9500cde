//! The rules for an update of an `aws_db_instance`. AWS is asked only when a rule needs it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::plan::{self, Attributes, PlannedChange};
use crate::{
    clients::rds::{DEFERRABLE, Region, Session, UpgradeTarget},
    model::{Code, Finding},
};

const BLUE_GREEN: &str = "blue_green_update";
/// Each major version of PostgreSQL before 17 offers blue/green updates from this minor version on.
const POSTGRES_FLOORS: [(u32, u32); 6] = [(11, 21), (12, 16), (13, 12), (14, 9), (15, 4), (16, 1)];
const LOGICAL_REPLICATION: &str = "rds.logical_replication";

struct Update<'a> {
    before: &'a Attributes,
    after: &'a Attributes,
    changed: BTreeSet<&'a str>,
    default_region: &'a Result<Region, Finding>,
    aws: &'a Session<'a>,
}

/// Checks an update, and says whether it is needed. It is not if AWS already holds every change for the next
/// maintenance window.
pub async fn needs_update(
    change: &PlannedChange<'_>,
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

    if update.is_upgrade() {
        let target = update.upgrade_target().await?;
        if is_blue_green {
            update.require_blue_green(&target).await?;
        }
    } else if is_blue_green
        && let Some(field) = update.changed.iter().find(|field| ![BLUE_GREEN, "engine_version"].contains(field))
    {
        let refusal = no_blue_green(format!("`{field}` changes, and it is only for major upgrades"));
        return Err(refusal.help("switch `blue_green_update` off"));
    }
    Ok(!update.is_pending().await?)
}

impl Update<'_> {
    /// Writing down the version that runs, or its first part, asks for no upgrade.
    fn is_upgrade(&self) -> bool {
        let running = self.running_version();
        let written = text(self.after, "engine_version").unwrap_or(running);
        self.changed.contains("engine_version") && !is_named_by(running, written)
    }

    async fn upgrade_target(&self) -> Result<UpgradeTarget, Finding> {
        let from = self.running_version();
        let to = text(self.after, "engine_version").unwrap_or_default();
        let targets = self.aws.upgrade_targets(&self.region()?, self.engine(), from, true).await?;
        let fits = |target: &UpgradeTarget| is_named_by(&target.engine_version, to);
        let target = targets
            .into_iter()
            .flatten()
            .find(fits)
            .ok_or_else(|| Code::INVALID_UPGRADE.finding(format!("AWS offers no upgrade from {from} to {to}")))?;
        let allows_major = self.after.get("allow_major_version_upgrade") == Some(&Value::Bool(true));
        if target.is_major_version_upgrade && !allows_major {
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
        let from = self.running_version();
        let engine = self.engine();
        let region = self.region()?;
        if !is_major_version_upgrade {
            return Err(no_blue_green(format!("{from} to {to} is not a major upgrade")));
        }
        if self.aws.upgrade_targets(&region, engine, to, false).await?.is_none() {
            return Err(no_blue_green(format!("{to} is retired")));
        }
        if !can_start_blue_green(engine, from) {
            return Err(no_blue_green(format!("this engine does not offer it from {from}")));
        }
        for field in ["replicas", "replicate_source_db"] {
            if self.before.get(field).is_some_and(|value| !is_empty(value)) {
                return Err(no_blue_green(format!("`{field}` is not empty")));
            }
        }
        for field in ["storage_type", "allocated_storage"] {
            if self.changed.contains(field) {
                return Err(no_blue_green(format!("`{field}` changes too")));
            }
        }
        if engine == "postgres" {
            self.require_logical_replication(&region).await?;
        }
        Ok(())
    }

    async fn require_logical_replication(&self, region: &Region) -> Result<(), Finding> {
        let group = text(self.before, "parameter_group_name");
        if let Some(group) = group
            && self.aws.parameter(region, group, LOGICAL_REPLICATION).await?.as_deref() == Some("1")
        {
            return Ok(());
        }
        let group = group.unwrap_or_default();
        Err(no_blue_green(format!("the parameter group `{group}` does not set {LOGICAL_REPLICATION} to 1")))
    }

    /// Says whether AWS already holds every change of the update for the next maintenance window.
    async fn is_pending(&self) -> Result<bool, Finding> {
        let is_deferrable = !self.changed.is_empty() && self.changed.iter().all(|field| DEFERRABLE.contains(field));
        if !is_deferrable {
            return Ok(false);
        }
        let Some(identifier) = text(self.before, "identifier") else { return Ok(false) };
        let pending = self.aws.pending(&self.region()?, identifier).await?;
        let is_held = |field: &str| match (pending.get(field), self.after.get(field)) {
            (Some(held), Some(Value::String(wanted))) => held == wanted,
            (Some(held), Some(wanted)) => held.as_str() == wanted.to_string().as_str(),
            _ => false,
        };
        Ok(self.changed.iter().copied().all(is_held))
    }

    fn running_version(&self) -> &str {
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

fn is_empty(value: &Value) -> bool {
    *value == "" || value.as_array().is_some_and(Vec::is_empty)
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
            let has_reached = |&(release, first_minor): &(u32, u32)| major == release && minor >= first_minor;
            major >= 17 || POSTGRES_FLOORS.iter().any(has_reached)
        }
        ("mysql", [5, 7, _]) => true,
        ("mysql", _) => version >= [8, 0, 15],
        _ => false,
    }
}
