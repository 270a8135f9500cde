//! What `deploy` remembers about a target, in its namespace. Later releases read it, so fields are only ever added. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    clients::kube::names,
    model::{Commit, digest},
};

pub const PREFIX: &str = "trueup-deploy-";
pub const VERSION: u32 = 1;
const MAX_ROWS: usize = 50;

/// Of the ConfigMap, and of the Secret with the generated values.
pub fn name(saas: &str) -> String {
    Some(format!("{PREFIX}{saas}"))
        .filter(|name| names::is_dns_subdomain(name))
        .unwrap_or_else(|| format!("{PREFIX}{}", digest(saas)))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Each entry's deploys, the newest first.
    #[serde(default)]
    pub entries: BTreeMap<String, Vec<Row>>,
    /// By `Kind/name`.
    #[serde(default)]
    pub jobs: BTreeMap<String, Note>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Pins>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub commit: Commit,
    pub config_hash: String,
    pub deployed_at: Timestamp,
    pub healthy_at: Option<Timestamp>,
    /// By image and tag.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// Somebody has rolled it back, so it opens no gate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rolled_back: bool,
}

impl Row {
    pub fn good_since(&self) -> Option<Timestamp> {
        self.healthy_at.filter(|_| !self.rolled_back)
    }
}

/// That a Job, or a Pod that does not restart, has run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub checksum: String,
    pub outcome: Outcome,
    /// Set from just before its creation until the server has confirmed that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creating_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Started,
    Succeeded,
    Failed,
}

/// What one order to roll back has come to mean. It is worked out once, since the rollback itself adds rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    pub since: Timestamp,
    pub commits: BTreeMap<String, Commit>,
    /// Each entry's `ref` at the time.
    pub refs: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub enum Edit {
    Note(String, Option<Note>),
    Deployed(String, Row),
    /// Of every entry's newest row.
    Healthy(Vec<String>, Timestamp),
    Forget(String),
    Rollback(Option<Pins>),
}

impl Default for Record {
    fn default() -> Self {
        Self { version: VERSION, entries: BTreeMap::new(), jobs: BTreeMap::new(), rollback: None }
    }
}

impl Record {
    pub fn rows(&self, entry: &str) -> &[Row] {
        self.entries.get(entry).map_or(&[], Vec::as_slice)
    }

    /// The newest row, if it is of this very deploy. Otherwise a new one is due.
    pub fn current(&self, entry: &str, commit: &Commit, config_hash: &str) -> Option<&Row> {
        self.rows(entry).first().filter(|row| row.commit == *commit && row.config_hash == config_hash)
    }

    pub fn edited(&self, edits: &[Edit]) -> Self {
        let mut next = self.clone();
        for edit in edits.iter().cloned() {
            match edit {
                Edit::Note(job, Some(note)) => drop(next.jobs.insert(job, note)),
                Edit::Note(job, None) => drop(next.jobs.remove(&job)),
                Edit::Deployed(entry, row) => {
                    let rows = next.entries.entry(entry).or_default();
                    rows.insert(0, row);
                    rows.truncate(MAX_ROWS);
                }
                Edit::Healthy(entries, now) => {
                    for (_, rows) in next.entries.iter_mut().filter(|(entry, _)| entries.contains(entry)) {
                        rows.iter_mut().take(1).for_each(|row| row.healthy_at = row.healthy_at.or(Some(now)));
                    }
                }
                Edit::Forget(entry) => drop(next.entries.remove(&entry)),
                Edit::Rollback(pins) => {
                    for (entry, pinned) in pins.iter().flat_map(|pins| &pins.commits) {
                        let rows = next.entries.get_mut(entry).into_iter().flatten();
                        rows.take_while(|row| row.commit != *pinned).for_each(|row| row.rolled_back = true);
                    }
                    next.rollback = pins;
                }
            }
        }
        next
    }
}

/// The values of generated parameters, by entry and name. It has no `Debug`, since they are secrets.
pub type Generated = BTreeMap<String, BTreeMap<String, Kept>>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub value: String,
    /// Those of the deploy that it was made for.
    pub commit: Commit,
    pub config_hash: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_released_format_opens_whole() {
        let record = include_str!("../../../tests/formats/2/deploy-record.json");
        assert_eq!(json!(serde_json::from_str::<Record>(record).unwrap()), record.parse::<Value>().unwrap());
        let values = include_str!("../../../tests/formats/2/deploy-generated.json");
        assert_eq!(json!(serde_json::from_str::<Generated>(values).unwrap()), values.parse::<Value>().unwrap());
    }
}
