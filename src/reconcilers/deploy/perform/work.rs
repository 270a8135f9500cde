//! What one run of a deploy may write now, and what has to wait. Pure.

use super::hooks::{self, Withheld};
use crate::{
    framework::{Risk, objects::Steps},
    k8s::object::Object,
    model::Finding,
    reconcilers::deploy::checks::{Observed, Verdict},
};

pub struct Work {
    /// An error or a wait keeps the whole target from being written, so there are no steps.
    pub is_blocked: bool,
    /// An earlier run has found the release held by the brake, which may hold it again.
    pub awaits_approval: bool,
    pub steps: Steps,
    pub withheld: Withheld,
    pub findings: Vec<Finding>,
    /// The errors of entries that are left alone. They block nothing.
    pub unrelated_errors: Vec<Finding>,
}

impl Work {
    pub fn of(have: &Observed) -> Self {
        let verdict = Verdict::of(have);
        let is_blocked = verdict.is_blocked(&have.chosen.deploy);
        let Verdict { mut steps, mut findings, remarks, unrelated_errors } = verdict;
        let mut withheld = Withheld::default();
        if is_blocked {
            steps = Steps::default();
        } else if !have.is_dry_run {
            // A dry run withholds nothing, so that it shows every step of the deploy.
            withheld = hooks::withhold(have, &mut steps);
        }
        findings.extend(remarks);
        let was_held = have.record.content.as_ref().is_some_and(|record| !record.held.is_empty());
        let awaits_approval = was_held && !have.is_dry_run && steps.writes.iter().any(|step| step.risk != Risk::None);
        Self { is_blocked, awaits_approval, steps, withheld, findings, unrelated_errors }
    }

    /// Whether the last release goes on running, for as long as it takes somebody to act.
    pub fn leaves_last_release(&self) -> bool {
        self.is_blocked || self.awaits_approval
    }

    /// Whether this run changes something that the rollout depends on, so that it is too early to judge that.
    pub fn writes_now(&self) -> bool {
        !self.steps.writes.is_empty() || !self.steps.restarts.is_empty()
    }

    /// Whether every object of the releases is written, except for the hooks that follow the rollout.
    pub fn is_written(&self) -> bool {
        !self.is_blocked && !self.writes_now() && !self.steps.withholds_writes && self.withheld.migration.is_none()
    }

    /// The objects that a later run will write.
    pub fn upcoming(&self) -> impl Iterator<Item = &Object> {
        self.steps.postponed.iter().chain(&self.withheld.after_rollout).filter_map(|step| step.change.object())
    }
}
