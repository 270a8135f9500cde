//! The releases at which rollback orders hold their entries.
//!
//! An order is resolved to pins only once, since the rollback itself adds rows to the record.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Commit, UndoneRotation};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPins", into = "StoredPins")]
pub struct Pins {
    /// The id of the newest order that has been resolved to pins.
    pub since: Timestamp,
    pub entries: BTreeMap<String, Pin>,
}

/// A pin holds one entry at an earlier release.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub commit: Commit,
    /// The entry's `ref` when it was rolled back.
    pub reference: Option<String>,
    /// A pin of format 2 has no details, and restores only its commit.
    pub details: Option<PinDetails>,
}

impl Pin {
    /// Whether only rotations were rolled back, and the versions that are `used` now are all newer.
    pub fn is_outgrown_by<'a>(&self, used: impl Fn(&String) -> Option<&'a u32>) -> bool {
        let Some(details) = &self.details else { return false };
        let is_newer = |(path, undone): (&String, &UndoneRotation)| used(path).is_some_and(|used| *used > undone.bad);
        details.is_only_rotation && details.rotations.iter().all(is_newer)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinDetails {
    pub ordered_at: Timestamp,
    pub by: String,
    pub reason: String,
    /// The configuration of the release that is restored.
    pub config_hash: String,
    /// The digest of the parameters that the data gave the entry when it was rolled back.
    pub data_parameters: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rotations: BTreeMap<String, UndoneRotation>,
    /// Nothing but a rotation was rolled back, so the next rotation ends the pin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_rotation: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredPins {
    since: Timestamp,
    commits: BTreeMap<String, Commit>,
    refs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    details: BTreeMap<String, PinDetails>,
}

impl From<StoredPins> for Pins {
    fn from(StoredPins { since, commits, mut refs, mut details }: StoredPins) -> Self {
        let pin = |(entry, commit): (String, Commit)| {
            let pin = Pin { commit, reference: refs.remove(&entry), details: details.remove(&entry) };
            (entry, pin)
        };
        Self { since, entries: commits.into_iter().map(pin).collect() }
    }
}

impl From<Pins> for StoredPins {
    fn from(Pins { since, entries }: Pins) -> Self {
        let mut stored = Self { since, commits: BTreeMap::new(), refs: BTreeMap::new(), details: BTreeMap::new() };
        for (entry, Pin { commit, reference, details }) in entries {
            if let Some(reference) = reference {
                stored.refs.insert(entry.clone(), reference);
            }
            if let Some(details) = details {
                stored.details.insert(entry.clone(), details);
            }
            stored.commits.insert(entry, commit);
        }
        stored
    }
}
