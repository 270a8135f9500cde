//! The outcome of one run of one target.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Commit, Effect, Finding, Severity, Target, clipped};

const MAX_VALUE_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// There is nothing to do.
    InSync,
    /// There are actions, and this run does not carry them out.
    Planned,
    /// The actions were carried out.
    Applied,
    /// An input does not exist yet. The target is looked at again.
    Waiting,
    /// There are actions, and some are kept back on purpose.
    Held,
    /// The desired state is wrong, so a retry cannot help.
    Rejected,
    /// A service misbehaved. The task is retried.
    Failed,
    /// Disabled in the data.
    Skipped,
}

impl Status {
    /// The first rule that applies decides.
    fn of(actions: &[Action], findings: &[Finding]) -> Self {
        let has_effect = |effect| findings.iter().any(|finding| finding.effect == effect);
        let has_pending_action = actions.iter().any(|action| !action.done);
        if has_effect(Effect::Fails) {
            Self::Failed
        } else if has_effect(Effect::Rejects) {
            Self::Rejected
        } else if has_pending_action && has_effect(Effect::Holds) {
            Self::Held
        } else if has_pending_action {
            Self::Planned
        } else if !actions.is_empty() {
            Self::Applied
        } else if findings.iter().any(|finding| finding.waits) {
            Self::Waiting
        } else {
            Self::InSync
        }
    }

    pub fn is_error(self) -> bool {
        matches!(self, Self::Rejected | Self::Failed)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Replace,
    Delete,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One field that an action changes. It never holds a secret's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub field: String,
    /// The live value; absent if the field is new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old: Option<String>,
    /// The wanted value; absent if the field goes away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new: Option<String>,
}

impl Difference {
    pub fn new(field: impl Into<String>, old: Option<String>, new: Option<String>) -> Self {
        let clip = |text| clipped(text, MAX_VALUE_BYTES);
        Self { field: clip(field.into()), old: old.map(clip), new: new.map(clip) }
    }
}

/// One write to a live system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    pub verb: Verb,
    pub kind: String,
    pub name: String,
    /// Tells apart the resources of a Terraform plan that share a kind and name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether this run carried it out.
    pub done: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<Difference>,
    /// The field manager that has changed the live object since trueup last did, such as `kubectl-edit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited_by: Option<String>,
}

impl Action {
    pub fn new(verb: Verb, kind: &str, name: &str, diff: Vec<Difference>) -> Self {
        Self { verb, kind: kind.into(), name: name.into(), address: None, done: false, diff, edited_by: None }
    }

    /// Returns the name of the object that the action is on.
    pub fn object(&self) -> String {
        self.address.clone().unwrap_or_else(|| format!("{}/{}", self.kind, self.name))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.object())
    }
}

/// Whose a target is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    /// The `name` of its app.
    pub app: String,
    /// That of its saas file, or else of its app's escalation policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slack_channel: Option<String>,
    /// Not sent: the channel is that of the saas file, which also hears of deploys that succeed.
    #[serde(skip)]
    pub hears_of_deploys: bool,
}

/// The outcome of one run of one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    #[serde(flatten)]
    pub target: Target,
    /// Where the desired state came from; null for a work tree.
    pub commit: Option<Commit>,
    pub dry_run: bool,
    /// Its reconciler could write, and an adoption rule or `--dry-run` keeps it from doing so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadowed: bool,
    /// The reconciler that writes what this one only looks at. Its report on the same target is the one to act on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_by: Option<String>,
    pub status: Status,
    pub actions: Vec<Action>,
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The cluster that the target is, or is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(flatten)]
    pub facts: super::release::Facts,
    /// How many actions and findings were left out to fit the broker's size limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted: Option<usize>,
    /// Not sent: the worker that made the report ends them.
    #[serde(skip)]
    pub finished_orders: Vec<super::order::FinishedOrder>,
    /// Not sent: when that worker has the target run again.
    #[serde(skip)]
    pub due: Option<jiff::Timestamp>,
    /// Not sent: the run came as far as a plan, and nothing kept the steps out of that.
    #[serde(skip)]
    pub shows_all_steps: bool,
    /// Not sent: its actions bring something new, and replace pods for it.
    #[serde(skip)]
    pub replaces_pods: bool,
    /// Not sent: its actions have left nothing to do, to wait for or to judge.
    #[serde(skip)]
    pub is_settled: bool,
}

impl Report {
    /// A report whose status follows from its actions and findings.
    pub fn new(
        target: Target,
        commit: Option<Commit>,
        dry_run: bool,
        actions: Vec<Action>,
        findings: Vec<Finding>,
    ) -> Self {
        let status = Status::of(&actions, &findings);
        Self {
            target,
            commit,
            dry_run,
            shadowed: false,
            written_by: None,
            status,
            actions,
            findings,
            owner: None,
            cluster: None,
            facts: Default::default(),
            omitted: None,
            finished_orders: Vec::new(),
            due: None,
            shows_all_steps: false,
            replaces_pods: false,
            is_settled: false,
        }
    }

    /// Whether some part of the target waits for an input, whatever the status.
    pub fn waits(&self) -> bool {
        self.findings.iter().any(|finding| finding.waits)
    }

    /// Whether the report is worth showing. That of a target which is simply in sync is not.
    pub fn is_of_note(&self) -> bool {
        self.status != Status::InSync || !self.findings.is_empty() || self.target.is_catalog()
    }

    /// The deletions and replacements that are not done.
    pub fn pending_deletions(&self) -> impl Iterator<Item = &Action> {
        self.actions.iter().filter(|action| !action.done && matches!(action.verb, Verb::Delete | Verb::Replace))
    }

    /// Whether someone has to act: it is an error, or has deletions that await approval.
    pub fn needs_attention(&self) -> bool {
        self.status.is_error() || self.has(Code::DELETIONS_HELD)
    }

    /// Whether the report is trueup's own word on the target. It is not if another tool or reconciler writes the
    /// target.
    pub fn is_authoritative(&self) -> bool {
        !self.shadowed && self.written_by.is_none()
    }

    /// Whether something that was deployed has failed, as opposed to a change that was refused.
    pub fn has_failed_rollout(&self) -> bool {
        self.has(Code::ROLLOUT_FAILED) || self.has(Code::ROLLOUT_TIMED_OUT)
    }

    pub fn app(&self) -> Option<&str> {
        self.owner.as_ref().map(|owner| &*owner.app)
    }

    /// Whether trueup should have revoked somebody's access, and has not.
    pub fn has_lingering_access(&self) -> bool {
        self.has(Code::ACCESS_LINGERS) && !self.shadowed
    }

    /// The service that its first failure is blamed on.
    pub fn failed_service(&self) -> Option<&str> {
        if self.status != Status::Failed {
            return None;
        }
        self.findings.iter().find_map(|finding| finding.service.as_deref())
    }

    pub fn has(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| code.is_of(finding))
    }

    /// The findings that account for the status: its errors, or else its warnings.
    pub fn causes(&self) -> impl Iterator<Item = &Finding> {
        let severity = if self.status.is_error() { Severity::Error } else { Severity::Warning };
        let is_brake = self.status == Status::Held && self.has(Code::DELETIONS_HELD);
        self.findings
            .iter()
            .filter(move |finding| finding.severity == severity && (!is_brake || Code::DELETIONS_HELD.is_of(finding)))
    }

    /// Drops actions and findings from the end, errors last, until the JSON fits in `limit` bytes.
    pub fn shortened(mut self, limit: usize) -> Self {
        let size = |report: &Self| serde_json::to_vec(report).map_or(0, |json| json.len());
        let entries = |report: &Self| report.actions.len() + report.findings.len();
        let whole = entries(&self) + self.omitted.unwrap_or(0);
        while entries(&self) > 0 && size(&self) > limit {
            if self.actions.len() >= self.findings.len() {
                self.actions.truncate(self.actions.len() / 2);
            } else {
                self.findings.sort_by_key(|finding| !finding.is_error());
                self.findings.truncate(self.findings.len() / 2);
            }
            self.omitted = Some(whole - entries(&self));
        }
        if size(&self) > limit {
            self.facts = Default::default();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_report_keeps_its_status_and_its_error() {
        let mut findings = vec![Code::ORPHAN.finding("x".repeat(100)); 500];
        findings.push(Code::BROKEN_REF.finding("the cause"));
        let report = Report::new(Target::new("r", "t"), None, true, Vec::new(), findings).shortened(2000);

        assert!(serde_json::to_vec(&report).unwrap().len() <= 2000);
        assert_eq!(report.status, Status::Rejected);
        assert_eq!(report.findings[0].message, "the cause");
        assert_eq!(report.omitted, Some(501 - report.findings.len()));
        let shorter = report.shortened(600);
        assert_eq!(shorter.omitted, Some(501 - shorter.findings.len()));
    }

    #[test]
    fn the_status_follows_from_the_worst_finding_and_then_from_the_actions() {
        // The first column says of each action whether it is done.
        for (done, codes, expected) in [
            (vec![], vec![], Status::InSync),
            (vec![], vec![Code::PAUSED], Status::InSync),
            (vec![], vec![Code::NAMESPACE_MISSING], Status::Waiting),
            (vec![true], vec![Code::NAMESPACE_MISSING], Status::Applied),
            (vec![true, false], vec![], Status::Planned),
            (vec![false], vec![Code::PAUSED], Status::Held),
            (vec![false], vec![Code::PAUSED, Code::INVALID_DATA], Status::Rejected),
            (vec![], vec![Code::INVALID_DATA, Code::UNREACHABLE], Status::Failed),
        ] {
            let action = |done: &bool| Action { done: *done, ..Action::new(Verb::Create, "K", "n", Vec::new()) };
            let actions = Vec::from_iter(done.iter().map(action));
            let findings = Vec::from_iter(codes.iter().map(|code| code.finding("why")));
            assert_eq!(Status::of(&actions, &findings), expected, "{done:?}, {codes:?}");
        }
    }

    #[test]
    fn a_stored_report_still_waits() {
        let report =
            Report::new(Target::new("r", "t"), None, true, Vec::new(), vec![Code::NAMESPACE_MISSING.finding("")]);
        assert!(serde_json::from_value::<Report>(serde_json::to_value(report).unwrap()).unwrap().waits());
    }
}
