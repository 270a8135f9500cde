//! What the orders to roll back have come to mean. That is worked out once, since a rollback itself adds rows.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Commit, UndoneRotation};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPins", into = "StoredPins")]
pub struct Pins {
    /// The newest order that has been worked out.
    pub since: Timestamp,
    pub entries: BTreeMap<String, Pin>,
}

/// Holds one entry at an earlier release.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub commit: Commit,
    /// The entry's `ref` when it was rolled back.
    pub reference: Option<String>,
    /// A pin of format 2 has none, and restores only its commit.
    pub details: Option<PinDetails>,
}

impl Pin {
    /// Whether only rotations were rolled back, and the versions that are `used` now are all newer.
    pub fn is_outgrown_by<'a>(&self, used: impl Fn(&String) -> Option<&'a u32>) -> bool {
        let is_newer = |(path, undone): (&String, &UndoneRotation)| used(path).is_some_and(|used| *used > undone.bad);
        self.details.as_ref().is_some_and(|details| details.is_only_rotation && details.rotations.iter().all(is_newer))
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
    /// Nothing but a rotation was rolled back, so the next rotation ends it.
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
            stored.refs.extend(reference.map(|reference| (entry.clone(), reference)));
            stored.details.extend(details.map(|details| (entry.clone(), details)));
            stored.commits.insert(entry, commit);
        }
        stored
    }
}
