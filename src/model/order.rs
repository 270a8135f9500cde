//! What an operator asks of one target. The engine only passes it on, and the target's reconciler gives it its meaning.

use std::collections::BTreeMap;

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// When it was given, which tells one order from the next.
    pub id: Timestamp,
    pub by: String,
    pub reason: String,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Rollback(Rollback),
    /// Ends the rollbacks that were ordered before it.
    Release,
    /// Runs the Job of this name again.
    Rerun(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollback {
    /// The start of a commit's id. Without it, the last healthy release is meant.
    pub to: Option<String>,
    /// The `ref` of each entry when it was ordered, as far as that was known.
    pub refs: BTreeMap<String, String>,
    /// The digest of each entry's parameters at that time.
    pub parameters: BTreeMap<String, String>,
}

/// An order that a run has found to be over.
#[derive(Clone, Debug, PartialEq)]
pub struct FinishedOrder {
    pub id: Timestamp,
    pub reason: String,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// The newest push has ended it.
    ByPush,
    /// It could do nothing.
    Refused,
}
