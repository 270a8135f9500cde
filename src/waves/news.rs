//! What bots and people are told of a rollout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cause::Cause;
use crate::model::Owner;

const MAX_LISTED: usize = 5;

/// A step of a change that goes out in waves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaveNews {
    pub owner: Owner,
    pub turn: Turn,
    pub change: Cause,
    /// When the change began to go out. All messages of one rollout have the same.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub opened: jiff::Timestamp,
    /// It counts from 1.
    pub wave: u32,
    /// The namespaces of this wave, as `CLUSTER/NAMESPACE`.
    pub namespaces: Vec<String>,
    /// The namespaces that the change has not reached.
    pub spared: Vec<String>,
    /// For a halt, the namespace that has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    /// For a halt, how it has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For `proceeded`, who has said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Turn {
    /// A wave has begun.
    Wave,
    /// A namespace has failed, so the change goes no further.
    Halted,
    /// Another change has mended that namespace, so this one goes on.
    Resumed,
    /// Somebody has let the rest through at once.
    Proceeded,
    /// No namespace waits for it any more.
    Ended,
}

/// Lists the first few names, and says how many more there are.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    let first = Vec::from_iter(names.iter().take(MAX_LISTED).map(AsRef::as_ref)).join(", ");
    match names.len().saturating_sub(MAX_LISTED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
