//! Which entries a rollback takes back, and to which of their earlier releases. Pure.

use std::collections::BTreeMap;

use crate::{
    model::{Order, PreviousRelease, UndoneRotation},
    reconcilers::deploy::{
        record::{Config, Pin, PinDetails, Record, Row},
        saas::{Deploy, Entry},
    },
};

/// Every entry of every report names its differences, so only the first few are kept.
const MAX_DIFFERENCES: usize = 5;

/// The release that one entry goes back to.
pub struct RollbackTarget<'a> {
    pub entry: &'a Entry,
    from: &'a Row,
    to: &'a Row,
    /// The number of releases that are newer than `to`.
    pub position: usize,
}

/// `commit` is the start of the commit that `--to` names. Without it, each suspect goes back to its last good release.
pub fn rollback_targets<'a>(deploy: &'a Deploy, record: &'a Record, commit: Option<&str>) -> Vec<RollbackTarget<'a>> {
    let entries = if commit.is_some() { deploy.entries.iter().collect() } else { suspects(deploy, record) };
    entries.into_iter().filter_map(|entry| RollbackTarget::of(entry, record, commit)).collect()
}

/// The entries whose newest release has never been healthy, or else the ones that were deployed last.
fn suspects<'a>(deploy: &'a Deploy, record: &Record) -> Vec<&'a Entry> {
    let newest = |entry: &'a Entry| Some((entry, record.history(&entry.key).next()?));
    let all = Vec::from_iter(deploy.entries.iter().filter_map(newest));
    let mut suspects = all.clone();
    suspects.retain(|(_, row)| !row.has_ever_been_healthy());
    if suspects.is_empty() {
        let last_deploy = all.iter().map(|(_, row)| row.deployed_at).max();
        suspects.extend(all.iter().filter(|(_, row)| Some(row.deployed_at) == last_deploy));
    }
    suspects.into_iter().map(|(entry, _)| entry).collect()
}

impl<'a> RollbackTarget<'a> {
    fn of(entry: &'a Entry, record: &'a Record, commit: Option<&str>) -> Option<Self> {
        let history = record.history(&entry.key);
        let from = history.clone().next()?;
        let is_blocked = |row: &Row| entry.gate.as_ref().is_some_and(|gate| gate.is_blocked(&row.commit));
        let is_candidate = |row: &Row| !is_blocked(row) && would_differ(entry, record, from, row);
        let was_rolled_back_later = |position: usize, row: &Row| {
            history.clone().take(position).any(|newer| newer.rolled_back && newer.is_same_release(row))
        };
        let mut candidates = history.clone().enumerate().filter(|(_, row)| is_candidate(row));
        let (position, to) = match commit {
            None => candidates.find(|(position, row)| row.is_good() && !was_rolled_back_later(*position, row))?,
            Some(start) => {
                let mut named = candidates.filter(|(_, row)| row.commit.as_str().starts_with(start));
                let newest_good = named.clone().find(|(_, row)| row.is_good());
                newest_good.or_else(|| named.next())?
            }
        };
        Some(Self { entry, from, to, position })
    }

    /// Whether the earlier release has a secret parameter that the saas file may no longer read.
    pub fn reads_forbidden_secret(&self, deploy: &Deploy, record: &Record) -> bool {
        record.configs.get(&self.to.config_hash).is_some_and(|config| !config.is_allowed_in(deploy))
    }

    fn rotations(&self) -> BTreeMap<String, UndoneRotation> {
        rotations(self.from, self.to)
    }

    /// A rotation that the `earlier` pin has undone stays undone.
    pub fn pin(&self, order: &Order, earlier: Option<&Pin>) -> Pin {
        let Self { entry, from, to, .. } = self;
        let mut rotations = self.rotations();
        if let Some(details) = earlier.and_then(|pin| pin.details.as_ref()) {
            for (path, undone) in &details.rotations {
                let own = rotations.entry(path.clone()).or_insert(*undone);
                own.bad = own.bad.max(undone.bad);
            }
        }
        let details = PinDetails {
            ordered_at: order.id,
            by: order.by.clone(),
            reason: order.reason.clone(),
            config_hash: to.config_hash.clone(),
            data_parameters: Config::of(entry).digest(),
            rotations,
            is_only_rotation: from.commit == to.commit && from.config_hash == to.config_hash,
        };
        Pin { commit: to.commit.clone(), reference: Some(entry.source.reference.name().into()), details: Some(details) }
    }

    pub fn restoration(&self, record: &Record) -> PreviousRelease {
        let configs = record.configs.get(&self.from.config_hash).zip(record.configs.get(&self.to.config_hash));
        let mut differences = configs.map(|(from, to)| from.differences(to)).unwrap_or_default();
        differences.extend(self.rotations().into_keys().map(|path| format!("the secret `{path}`")));
        if differences.len() > MAX_DIFFERENCES {
            let left_out = differences.len() - MAX_DIFFERENCES;
            differences.truncate(MAX_DIFFERENCES);
            differences.push(format!("{left_out} more"));
        }
        PreviousRelease { commit: self.to.commit.clone(), differences }
    }
}

/// The secrets of which `from` uses a newer version than `to`, by Vault path.
fn rotations(from: &Row, to: &Row) -> BTreeMap<String, UndoneRotation> {
    let undone = |(path, bad): (&String, &u32)| {
        let good = *to.vault_versions.get(path).filter(|good| *good < bad)?;
        Some((path.clone(), UndoneRotation { bad: *bad, good }))
    };
    from.vault_versions.iter().filter_map(undone).collect()
}

/// Whether restoring `to` would change what is rendered. Parameters that are not on record cannot be restored.
fn would_differ(entry: &Entry, record: &Record, from: &Row, to: &Row) -> bool {
    let config = |row: &Row| {
        if row.config_hash == entry.config_hash {
            Some(Config::of(entry))
        } else {
            record.configs.get(&row.config_hash).cloned()
        }
    };
    if from.commit != to.commit || !rotations(from, to).is_empty() {
        return true;
    }
    if from.config_hash == to.config_hash {
        return false;
    }
    let earlier = config(to);
    earlier.is_some() && earlier != config(from)
}
