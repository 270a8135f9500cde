//! Which of the targets that `rollback` selects it is meant for. Pure.

use anyhow::{Result, bail};
use jiff::Timestamp;

use crate::{
    bus::TargetState,
    model::{Code, Report, Undo},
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
        self.last_change.as_ref().is_some_and(|change| rollout.has_brought(&self.report.target, change))
    }
}

/// While a change is going out, it is meant, and a namespace that it has spared must stay as it is. Otherwise the
/// newest change is: a change of resources or Vault wherever it has gone, or else every deploy.
pub fn meant(mut selected: Vec<Candidate>, rollouts: &[Rollout]) -> Result<Vec<Candidate>> {
    selected.retain(|candidate| candidate.is_deploy() || candidate.undo().is_some());
    let concerns_them = |rollout: &&Rollout| selected.iter().any(|one| rollout.member(&one.report.target).is_some());
    let going_out = Vec::from_iter(rollouts.iter().filter(concerns_them));
    if !going_out.is_empty() {
        let has_halt = going_out.iter().any(|rollout| rollout.halt.is_some());
        let blamed = Vec::from_iter(going_out.into_iter().filter(|rollout| rollout.halt.is_some() == has_halt));
        let (mut reached, others): (Vec<_>, Vec<_>) =
            selected.into_iter().partition(|candidate| blamed.iter().any(|rollout| candidate.is_reached_by(rollout)));
        let halted_at = blamed.iter().filter_map(|rollout| rollout.halt.as_ref()).map(|halt| halt.at).max();
        if let Some(newer) = halted_at.and_then(|halted_at| broken_since(&others, halted_at)) {
            bail!(
                "{}, and `{}` has had a newer change and is failing too; name the target to roll back",
                blamed[0].summary(),
                newer.report.target
            );
        }
        // A second order would go back one release further.
        reached.retain(|candidate| !candidate.report.has(Code::ROLLED_BACK));
        return Ok(reached);
    }
    let newest = selected.iter().max_by_key(|candidate| candidate.last_change.as_ref().map(|change| change.at));
    let is_deploy = newest.is_none_or(Candidate::is_deploy);
    let newest = newest.and_then(|newest| newest.last_change.clone());
    selected.retain(|candidate| {
        let has_it_too =
            candidate.last_change.as_ref().zip(newest.as_ref()).is_some_and(|(own, it)| own.is_shared_with(it));
        has_it_too || is_deploy && candidate.is_deploy()
    });
    Ok(selected)
}

/// One that has had a change after `time`, in a namespace that is failing.
fn broken_since(candidates: &[Candidate], time: Timestamp) -> Option<&Candidate> {
    let is_failing =
        |home: &str| candidates.iter().any(|it| it.report.target.home() == home && it.report.has(Code::ROLLOUT_FAILED));
    let is_newer = |candidate: &&Candidate| candidate.last_change.as_ref().is_some_and(|change| change.at > time);
    candidates.iter().filter(is_newer).find(|candidate| is_failing(candidate.report.target.home()))
}
