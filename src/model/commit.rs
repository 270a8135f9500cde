//! A git commit id.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A full commit id, in lower-case hex.
// An id is checked as it is read, so that it is safe in a subject and on a command line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Commit(String);

#[derive(Debug, thiserror::Error)]
#[error("a commit id is 40 hex digits, not all of them zero")]
pub struct NotACommit;

impl Commit {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `text` is enough of an id to name a commit by.
    pub fn is_abbreviation(text: &str) -> bool {
        (7..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    pub fn short(&self) -> &str {
        &self.0[..8]
    }
}

impl FromStr for Commit {
    type Err = NotACommit;

    fn from_str(text: &str) -> Result<Self, NotACommit> {
        let is_id = text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_id && text.bytes().any(|byte| byte != b'0') {
            Ok(Self(text.to_ascii_lowercase()))
        } else {
            Err(NotACommit)
        }
    }
}

impl TryFrom<String> for Commit {
    type Error = NotACommit;

    fn try_from(text: String) -> Result<Self, NotACommit> {
        text.parse()
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A commit as people know it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommitInfo {
    pub commit: Commit,
    pub author: String,
    pub subject: String,
    /// When it was committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub committed_at: Option<Timestamp>,
    /// Not sent: the last few commits before one of a service, the newest first.
    #[serde(skip)]
    pub ancestors: Vec<Commit>,
}

/// Only the ids are compared, since the other fields follow from them.
impl PartialEq for CommitInfo {
    fn eq(&self, other: &Self) -> bool {
        self.commit == other.commit
    }
}

impl std::fmt::Display for CommitInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} by {}: {}", self.commit.short(), self.author, self.subject)
    }
}

/// A commit of the data, with its time. The time orders two commits where git cannot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataVersion {
    pub committed_at: Timestamp,
    pub commit: Commit,
}

impl DataVersion {
    pub fn parse(text: &str) -> Option<Self> {
        let (commit, time) = text.split_once(' ')?;
        Some(Self { commit: commit.parse().ok()?, committed_at: time.parse().ok()? })
    }
}

impl fmt::Display for DataVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.0}", self.commit, self.committed_at)
    }
}
