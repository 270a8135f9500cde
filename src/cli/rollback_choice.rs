//! Which of the targets that `rollback` selects it is meant for. Pure.

use crate::{
    bus::TargetState,
    model::{Report, Undo},
    waves::{LastChange, Rollout},
};

pub const DEPLOY: &str = "deploy";

pub struct Candidate {
    pub report: Report,
    last_change: Option<LastChange>,
}

impl Candidate {
    pub fn new((report, state): (Report, TargetState)) -> Self {
        Self { report, last_change: state.last_change().cloned() }
    }

    pub fn is_deploy(&self) -> bool {
        self.report.target.reconciler == DEPLOY
    }

    /// `None` for a deploy, which goes by its own record.
    pub fn undo(&self) -> Option<&Undo> {
        self.last_change.as_ref().map(|change| &change.undo).filter(|undo| !self.is_deploy() && !undo.is_empty())
    }

    fn is_reached_by(&self, rollout: &Rollout) -> bool {
        rollout.member(&self.report.target).is_some()
            && self.last_change.as_ref().is_some_and(|it| rollout.has_brought(it))
    }
}

/// While a change is going out, it is meant, and a namespace that it has spared must stay as it is. Otherwise the
/// newest change is: a change of resources or Vault wherever it has gone, or else every deploy.
pub fn meant(mut selected: Vec<Candidate>, rollouts: &[Rollout]) -> Vec<Candidate> {
    selected.retain(|candidate| candidate.is_deploy() || candidate.undo().is_some());
    let concerns_them = |rollout: &&Rollout| selected.iter().any(|one| rollout.member(&one.report.target).is_some());
    let going_out = Vec::from_iter(rollouts.iter().filter(concerns_them));
    if !going_out.is_empty() {
        let has_halt = going_out.iter().any(|rollout| rollout.halt.is_some());
        let blamed = Vec::from_iter(going_out.into_iter().filter(|rollout| rollout.halt.is_some() == has_halt));
        selected.retain(|candidate| blamed.iter().any(|rollout| candidate.is_reached_by(rollout)));
        return selected;
    }
    let newest = selected.iter().max_by_key(|candidate| candidate.last_change.as_ref().map(|change| change.at));
    let is_deploy = newest.is_none_or(Candidate::is_deploy);
    let newest = newest.and_then(|newest| newest.last_change.clone());
    selected.retain(|candidate| {
        let has_it_too =
            candidate.last_change.as_ref().zip(newest.as_ref()).is_some_and(|(own, it)| own.is_shared_with(it));
        has_it_too || is_deploy && candidate.is_deploy()
    });
    selected
}
