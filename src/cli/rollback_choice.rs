//! Chooses, among the targets that the flags of `rollback` select, those that the operator means. Pure.

use std::collections::HashSet;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::rollback_refused::{Recent, is_newest_change_refused};
use crate::{
    bus::TargetState,
    model::{Change, Code, Report, Target, Undo},
    waves::{LastChange, Rollout},
};

pub const DEPLOY: &str = "deploy";

pub struct Candidate {
    pub report: Report,
    last_change: Option<LastChange>,
    recent: Recent,
}

impl Candidate {
    /// `reports` has every target, since it may be another one that sees a namespace's pods.
    pub fn all(reports: Vec<(Report, TargetState)>) -> Vec<Self> {
        let is_unhealthy = |report: &&Report| {
            report.has_failed_rollout() || report.has(Code::ROLLOUT_UNDER_WAY) || report.facts.awaits_pods
        };
        let unhealthy = reports.iter().map(|(report, _)| report).filter(is_unhealthy);
        let in_doubt: HashSet<String> = unhealthy.map(|report| report.target.namespace_path().into()).collect();
        let candidate = |(report, state): (Report, TargetState)| {
            let recent = Recent::of(&report, &state.history, in_doubt.contains(report.target.namespace_path()));
            Self { report, last_change: state.last_change().cloned(), recent }
        };
        reports.into_iter().map(candidate).collect()
    }

    pub fn is_deploy(&self) -> bool {
        self.report.target.reconciler == DEPLOY
    }

    /// Returns what takes the target's last change back. A deploy has none, since it goes by its own record.
    pub fn undo(&self) -> Option<&Undo> {
        let undo = &self.last_change.as_ref()?.undo;
        if self.is_deploy() || undo.is_empty() { None } else { Some(undo) }
    }

    pub fn has_earlier_state(&self) -> bool {
        self.undo().is_some() || self.report.facts.releases.iter().any(|release| release.previous.is_some())
    }

    fn changed_at(&self) -> Option<Timestamp> {
        self.last_change.as_ref().map(|change| change.at)
    }

    fn is_reached_by(&self, rollout: &Rollout) -> bool {
        self.last_change.as_ref().is_some_and(|change| rollout.has_brought(&self.report.target, change))
    }
}

/// The targets where a rollback would undo a good change in place of a refused one.
#[derive(Default)]
pub struct Refusals {
    refused: Vec<(Target, Change)>,
    /// The change that the operator means has arrived nowhere.
    is_newest: bool,
}

impl Refusals {
    /// While a change is going out, that change is meant, so no refusal counts.
    pub fn among(selected: &[Candidate], rollouts: &[Rollout]) -> Self {
        if !rollouts_among(selected, rollouts).is_empty() {
            return Self::default();
        }
        let refusal = |one: &Candidate| Some((one.report.target.clone(), one.recent.harmless_refusal()?.clone()));
        let recent = Vec::from_iter(selected.iter().map(|candidate| &candidate.recent));
        Self { refused: selected.iter().filter_map(refusal).collect(), is_newest: is_newest_change_refused(&recent) }
    }

    /// Takes out of `chosen` what has to stay as it is, and returns the refusals that are the reason. This comes after
    /// the choice, which would otherwise fall on an older change that nobody means.
    pub fn spare(mut self, chosen: &mut Vec<Candidate>) -> Vec<(Target, Change)> {
        if self.is_newest {
            chosen.clear();
        } else {
            self.refused.retain(|(target, _)| chosen.iter().any(|candidate| candidate.report.target == *target));
            chosen.retain(|candidate| self.refused.iter().all(|(target, _)| *target != candidate.report.target));
        }
        self.refused
    }
}

fn rollouts_among<'a>(selected: &[Candidate], rollouts: &'a [Rollout]) -> Vec<&'a Rollout> {
    let concerns_them = |rollout: &&Rollout| selected.iter().any(|one| rollout.member(&one.report.target).is_some());
    rollouts.iter().filter(concerns_them).collect()
}

/// While a change is going out, that change is meant, and a namespace that it has spared must stay as it is. Otherwise
/// the newest change is meant.
pub fn choose(mut selected: Vec<Candidate>, rollouts: &[Rollout]) -> Result<Vec<Candidate>> {
    selected.retain(|candidate| candidate.is_deploy() || candidate.undo().is_some());
    let mut blamed = rollouts_among(&selected, rollouts);
    if blamed.is_empty() {
        return Ok(with_newest_change(selected));
    }
    if blamed.iter().any(|rollout| rollout.halt.is_some()) {
        blamed.retain(|rollout| rollout.halt.is_some());
    }
    reached_by(selected, &blamed)
}

/// Keeps the candidates that one of the `blamed` rollouts has reached.
fn reached_by(selected: Vec<Candidate>, blamed: &[&Rollout]) -> Result<Vec<Candidate>> {
    let is_reached = |candidate: &Candidate| blamed.iter().any(|rollout| candidate.is_reached_by(rollout));
    let (mut reached, others): (Vec<_>, Vec<_>) = selected.into_iter().partition(is_reached);
    let halted_at = blamed.iter().filter_map(|rollout| rollout.halt.as_ref()).map(|halt| halt.at).max();
    if let Some(halted_at) = halted_at
        && let Some(newer) = broken_since(&others, halted_at)
    {
        bail!(
            "{}, and `{}` has had a newer change and is failing too; name the target to roll back",
            blamed[0].summary(),
            newer.report.target
        );
    }
    // A second order would go back one release further.
    reached.retain(|candidate| !candidate.report.has(Code::ROLLED_BACK));
    Ok(reached)
}

/// Keeps the candidates that have got the newest change. If that is a deploy, every deploy is kept too.
fn with_newest_change(mut selected: Vec<Candidate>) -> Vec<Candidate> {
    let Some(newest) = selected.iter().max_by_key(|candidate| candidate.changed_at()) else { return selected };
    let newest_is_deploy = newest.is_deploy();
    let newest_change = newest.last_change.clone();
    let shares_it = |candidate: &Candidate| match (&candidate.last_change, &newest_change) {
        (Some(own), Some(newest)) => own.is_shared_with(newest),
        _ => false,
    };
    selected.retain(|candidate| shares_it(candidate) || (newest_is_deploy && candidate.is_deploy()));
    selected
}

/// Finds a candidate that has had a change after `time`, in a namespace that is failing.
fn broken_since(candidates: &[Candidate], time: Timestamp) -> Option<&Candidate> {
    let is_failing = |home: &str| {
        candidates.iter().any(|it| it.report.target.namespace_path() == home && it.report.has(Code::ROLLOUT_FAILED))
    };
    let is_newer = |candidate: &&Candidate| candidate.changed_at() > Some(time);
    candidates.iter().filter(is_newer).find(|candidate| is_failing(candidate.report.target.namespace_path()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Outcome, Status, UndoneRotation, Verdict};

    /// A candidate whose last change, at `second`, has brought `version` of a Vault entry. Version 0 stands for none.
    fn candidate(&(reconciler, name, second, version): &(&str, &str, i64, u32)) -> Candidate {
        let mut undo = Undo::default();
        if version > 0 {
            undo.vault.insert("secret/shop".into(), UndoneRotation { good: version - 1, bad: version });
        }
        Candidate {
            report: Report::new(Target::new(reconciler, name), None, false, Vec::new(), Vec::new()),
            last_change: Some(LastChange { at: Timestamp::from_second(second).unwrap(), heads: (1, 1), undo }),
            recent: Recent::default(),
        }
    }

    #[test]
    fn with_no_rollout_the_newest_change_is_meant_wherever_it_has_gone() {
        const SYNC: &str = "secret-sync";
        for (selected, expected) in [
            ([(DEPLOY, "a", 1, 0), (DEPLOY, "b", 3, 0), (SYNC, "c", 2, 2)], "a b"),
            ([(DEPLOY, "a", 1, 0), (SYNC, "b", 2, 2), (SYNC, "c", 3, 2)], "b c"),
            ([(DEPLOY, "a", 1, 0), (SYNC, "b", 2, 2), (SYNC, "c", 3, 3)], "c"),
            ([(DEPLOY, "a", 1, 0), (SYNC, "b", 2, 0), (SYNC, "c", 3, 0)], "a"),
        ] {
            let chosen = choose(selected.iter().map(candidate).collect(), &[]).unwrap();
            let names = Vec::from_iter(chosen.iter().map(|candidate| candidate.report.target.name.as_str()));
            assert_eq!(names.join(" "), expected);
        }
    }

    fn report(reconciler: &str, name: &str, code: Code) -> Report {
        Report::new(Target::new(reconciler, name), None, false, Vec::new(), vec![code.finding("why")])
    }

    /// A target whose newest change has been refused.
    fn refusing(reconciler: &str, name: &str) -> (Report, TargetState) {
        let change = Change::Vault { path: "secret/shop".into(), version: 9 };
        let mut state = TargetState::default();
        state.history.outcomes.push(Outcome { verdict: Verdict::Rejected, ..Outcome::new(change) });
        let report = report(reconciler, name, Code::INVALID_DATA);
        assert_eq!(report.status, Status::Rejected);
        (report, state)
    }

    #[test]
    fn sparing_the_newest_deploy_does_not_shift_the_rollback_to_an_older_rotation() {
        let recent = Candidate::all(vec![refusing(DEPLOY, "prod")]).remove(0).recent;
        let prod = Candidate { recent, ..candidate(&(DEPLOY, "prod", 3, 0)) };
        let stage = candidate(&(DEPLOY, "stage", 1, 0));
        let stage = Candidate { recent: Recent::of(&stage.report, &Default::default(), true), ..stage };
        let selected = vec![stage, candidate(&("secret-sync", "stage", 2, 2)), prod];

        let refusals = Refusals::among(&selected, &[]);
        let mut chosen = choose(selected, &[]).unwrap();
        let spared = refusals.spare(&mut chosen);
        assert_eq!(Vec::from_iter(chosen.iter().map(|one| &one.report.target)), [&Target::new(DEPLOY, "stage")]);
        assert_eq!(Vec::from_iter(spared.iter().map(|(target, _)| target)), [&Target::new(DEPLOY, "prod")]);
    }

    #[test]
    fn a_refusal_is_harmless_only_while_the_pods_of_its_namespace_are_well() {
        for (code, is_harmless) in
            [(Code::ADOPTED, true), (Code::ROLLOUT_UNDER_WAY, false), (Code::ROLLOUT_FAILED, false)]
        {
            let neighbour = (report(DEPLOY, "prod/shop/web", code), TargetState::default());
            let all = Candidate::all(vec![refusing("resources", "prod/shop"), neighbour]);
            assert_eq!(all[0].recent.harmless_refusal().is_some(), is_harmless, "{code:?}");
        }
    }
}
