//! What somebody did: a decision of an operator, or a hand edit that was put back.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{commit::Commit, report::Owner};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActivityKind {
    Pause,
    Resume,
    /// Targets were let out of the pauses in force.
    Exemption,
    /// An exemption was ended, so the pauses that it had lifted hold again.
    #[serde(rename = "exemption-end")]
    ExemptionEnd,
    Approval,
    /// A change was deployed and is healthy. It is told only for a saas file that names a Slack channel.
    Deploy,
    Rollback,
    /// A rollback has ended.
    Release,
    /// A Job was ordered to run again.
    Rerun,
    /// A change has failed in one namespace, and goes to no further one.
    Halt,
    /// The rest of an app's waves were let through at once.
    Proceed,
    /// A rollback or a rerun could not be carried out.
    Refusal,
    /// What a removed target left behind is no longer listed.
    Dismissal,
    /// Something had changed live objects, and trueup has put them back.
    Repair,
    /// A later release may know more.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Who did what, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Activity {
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    pub kind: ActivityKind,
    /// The name that was given to the command. For a repair, the field manager of the edit, such as `kubectl-edit`.
    pub by: String,
    /// The broker's account that the command has logged in with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The reconcilers that it concerns; all, if there is none.
    pub only: Vec<String>,
    /// A glob of the targets that it concerns; all, if it is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// A glob of the apps that it concerns; all, if it is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// The one that was approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// The first 50 objects that were put back, that may now be deleted, or that run again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<String>,
    /// For an approval, the first 50 targets whose deletions were waiting. For a halt or a proceed, the namespaces that
    /// the change had not reached. For a deploy, its target.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    /// For a halt, the command that undoes the change. It is absent if trueup does that by itself, or if `release` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
    /// For a change that has not failed but is halted by a rollback, the command that ends that rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// Set if all that it concerns has one owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
}

impl Activity {
    pub const MAX_NAMED: usize = 50;

    pub fn new(kind: ActivityKind, by: &str) -> Self {
        Self { at: Timestamp::now(), kind, by: by.into(), ..Self::default() }
    }

    /// Says in words which targets the activity concerns.
    pub fn scope(&self) -> String {
        let mut parts = Vec::new();
        let reconcilers = self.only.join(", ");
        if !reconcilers.is_empty() {
            parts.push(reconcilers);
        }
        if let Some(target) = &self.target {
            parts.push(target.clone());
        }
        if let Some(app) = &self.app {
            parts.push(format!("the app {app}"));
        }
        if parts.is_empty() { "everything".into() } else { parts.join(" ") }
    }
}

impl fmt::Display for ActivityKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Such as `ada paused secret-sync of prod until …: a migration`.
impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = match self.account.as_ref().filter(|account| **account != self.by) {
            Some(account) => format!("{} (as {account})", self.by),
            None => self.by.clone(),
        };
        let objects = self.objects.join(", ");
        let scope = self.scope();
        let app = self.owner.as_ref().map_or("", |owner| &owner.app);
        match self.kind {
            ActivityKind::Halt => write!(f, "{by} halted a change of {app}"),
            ActivityKind::Proceed => write!(f, "{by} let the waves of {app} through at once"),
            ActivityKind::Pause => write!(f, "{by} paused {scope}"),
            ActivityKind::Resume => write!(f, "{by} resumed {scope}"),
            ActivityKind::Exemption => write!(f, "{by} let {scope} out of the pauses"),
            ActivityKind::ExemptionEnd => write!(f, "{by} ended the exemption of {scope}"),
            ActivityKind::Deploy => write!(f, "{app} was deployed to {}, and is healthy", self.targets.join(", ")),
            ActivityKind::Approval => write!(
                f,
                "{by} approved the deletions of commit {} ({objects})",
                self.commit.as_ref().map_or("", Commit::short)
            ),
            ActivityKind::Rollback => write!(f, "{by} rolled back {scope}"),
            ActivityKind::Release => write!(f, "{by} released the rollback of {scope}"),
            ActivityKind::Rerun => write!(f, "{by} had {objects} of {scope} run again"),
            ActivityKind::Refusal => write!(f, "{by} could not carry out the order for {scope}"),
            ActivityKind::Dismissal => write!(f, "{by} dismissed the leftovers of {scope}"),
            ActivityKind::Repair => write!(f, "{by} changed {objects} of {scope}, and trueup put that back"),
            ActivityKind::Unknown => write!(f, "{by} did something to {scope}"),
        }?;
        if let Some(until) = &self.until {
            write!(f, " until {until:.0}")?;
        }
        if let Some(reason) = &self.reason {
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}
