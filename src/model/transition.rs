//! A report that is news to people.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Blame, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Turn")]
pub enum TransitionKind {
    Started,
    /// The trouble goes on, with another status or cause.
    Changed,
    Ended,
    /// Something has happened that has no end to report.
    Notice,
}

/// A report that starts, changes or ends a target's trouble.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transition {
    #[serde(flatten)]
    pub report: Report,
    pub transition: TransitionKind,
    /// When the trouble began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    #[serde(flatten)]
    pub blame: Blame,
}

impl Transition {
    pub fn new(report: Report, transition: TransitionKind, since: Timestamp) -> Self {
        Self { report, transition, since, blame: Blame::default() }
    }
}
