//! What one member of a rollout has come to. Health counts only if it was seen with the change.

use jiff::{SignedDuration, Timestamp};

use crate::{
    bus::{Head, Pause, TargetState},
    clients::kube::Kube,
    framework::{DesiredState, PodHealth, PodReplacement, Registry},
    model::{Code, Release, Report, Status, Target},
    waves::{Basis, Cause, Disrupted, Observation, Pods, Rollout, WaveState},
};

/// A target that had been failing for this long when a change came was failing before it.
const OLD_FAILURE: SignedDuration = SignedDuration::from_secs(30);
/// A wait that began this long before a change could be written anywhere may be a wait for that change's inputs.
const BUILD_TIME: SignedDuration = SignedDuration::from_mins(30);

pub struct Observer<'a> {
    pub kube: &'a Kube,
    pub registry: &'a Registry,
    pub desired_state: &'a DesiredState,
    pub head: &'a Head,
    pub holds: &'a [Pause],
}

/// A member's last run.
struct MemberRun<'a> {
    state: &'a TargetState,
    report: &'a Report,
    staging: &'a WaveState,
}

impl Observer<'_> {
    pub async fn observe(&self, rollout: &Rollout, target: &Target, state: Option<&TargetState>) -> Observation {
        if !self.desired_state.is_applied(target) || !self.head.reconcilers.contains(&target.reconciler) {
            return Observation::Skipped;
        }
        let last = state.and_then(|state| {
            Some(MemberRun { state, report: state.report.as_ref()?, staging: state.staging.as_deref()? })
        });
        let seen = match last {
            Some(last) => self.observe_run(rollout, last).await,
            None => Observation::Unseen,
        };
        let is_bad_news = matches!(seen, Observation::Failing(_) | Observation::RolledBack);
        if !is_bad_news && Pause::holding(self.holds, target).is_some() {
            return Observation::Skipped;
        }
        seen
    }

    async fn observe_run(&self, rollout: &Rollout, last: MemberRun<'_>) -> Observation {
        let MemberRun { state, report, staging } = last;
        if report.status == Status::Skipped {
            return Observation::Skipped;
        }
        if report.status == Status::Failed {
            return outage(rollout, state, report);
        }
        if staging.waits_for.iter().any(|cause| cause.has_source_of(&rollout.cause)) {
            return Observation::Waiting;
        }
        // With no history, any member that has nothing to do may have had the change.
        let presumed = (rollout.cause == Cause::Unknown).then(|| Disrupted {
            at: Timestamp::UNIX_EPOCH,
            basis: Basis::default(),
            pods: Pods::default(),
            was_failing: false,
        });
        let disrupted = staging.disrupted.as_ref().filter(|it| rollout.has_caused(it)).or(presumed.as_ref());
        let head = state.generation.as_ref().map_or(0, |generation| generation.number);
        let has_met_it = disrupted.is_some_and(|it| !rollout.cause.is_exact() && it.at >= rollout.opened)
            || Basis::seen(staging.began, head, &report.facts).has_met(&rollout.cause, rollout.opened);
        if !has_met_it {
            return Observation::Unseen;
        }
        let was_rejected = staging.trouble.as_ref().is_some_and(|trouble| rollout.is_younger_than(trouble));
        let Some(disrupted) = disrupted else {
            return match report.status {
                Status::Rejected if !was_rejected => failing(report),
                Status::Waiting if is_about_to_get_it(rollout, state, report) => Observation::Unseen,
                _ => Observation::Skipped,
            };
        };
        if disrupted.was_failing {
            return Observation::Skipped;
        }
        if self.last_rollback(report).is_some_and(|ordered| ordered >= disrupted.at) {
            return Observation::RolledBack;
        }
        self.health(report, disrupted, was_rejected).await
    }

    /// Returns when the target's newest rollback was ordered, whether that is still an order or is in a deploy record.
    fn last_rollback(&self, report: &Report) -> Option<Timestamp> {
        let ordered = Pause::rollback_of(self.holds, &report.target).map(|order| order.since);
        let recorded = report.facts.releases.iter().filter_map(|release| release.rolled_back_at).max();
        ordered.max(recorded)
    }

    async fn health(&self, report: &Report, disrupted: &Disrupted, was_rejected: bool) -> Observation {
        let changed_at = disrupted.at;
        let is_failing = report.facts.releases.iter().any(|release| release.failing);
        if is_failing || report.status == Status::Rejected && !was_rejected {
            return failing(report);
        }
        if report.actions.iter().any(|action| !action.done) && report.facts.releases.is_empty() {
            return Observation::RollingOut { changed_at };
        }
        let health = match self.registry.replaces_pods(&report.target.reconciler) {
            PodReplacement::Judged if report.has(Code::ROLLOUT_PAUSED) => PodHealth::NoPods,
            PodReplacement::Judged if report.facts.awaits_verdict() || report.has(Code::DELETIONS_HELD) => {
                PodHealth::RollingOut
            }
            PodReplacement::Judged => PodHealth::Healthy,
            _ => self.desired_state.pod_health(self.kube, &report.target, &disrupted.pods).await,
        };
        match health {
            PodHealth::NoPods => Observation::Skipped,
            PodHealth::RollingOut => Observation::RollingOut { changed_at },
            PodHealth::Healthy => Observation::Healthy { changed_at },
            PodHealth::Failing(finding) => Observation::Failing(finding.message),
            PodHealth::Unreadable(finding) => {
                Observation::Unreachable { is_cluster_down: Code::UNREACHABLE.is_of(&finding) }
            }
        }
    }
}

/// Whether the member only waits for something that the change needs, such as its image. A later wave may find that
/// first.
fn is_about_to_get_it(rollout: &Rollout, state: &TargetState, report: &Report) -> bool {
    let gates = [Code::NOT_PROMOTED, Code::SOAKING, Code::GATE_UNKNOWN, Code::SLO_NOT_MET];
    let began = state.history.incident.as_ref().map_or(state.at, |incident| incident.status_since);
    let awaits_its_commit = |release: &Release| match &rollout.cause {
        Cause::Service { commit, .. } => release.deployed.is_some() && release.coming() == Some(commit),
        _ => false,
    };
    let is_for_the_change =
        report.facts.releases.iter().any(awaits_its_commit) || rollout.since.duration_since(began) < BUILD_TIME;
    is_for_the_change && !gates.into_iter().any(|gate| report.has(gate))
}

fn failing(report: &Report) -> Observation {
    Observation::Failing(report.causes().next().map(|cause| cause.message.clone()).unwrap_or_default())
}

/// Only its own cluster puts a member out of reach. Vault or a registry fails the later waves too, and when it is back,
/// the first wave must still go first.
fn outage(rollout: &Rollout, state: &TargetState, report: &Report) -> Observation {
    let began = state.history.incident.as_ref().map(|incident| incident.since);
    let is_old_failure = began.is_some_and(|began| rollout.since.duration_since(began) > OLD_FAILURE);
    if failing_cluster(report).is_some() {
        Observation::Unreachable { is_cluster_down: cluster_that_is_down(report).is_some() }
    } else if is_old_failure && state.at > rollout.opened {
        Observation::Skipped
    } else {
        Observation::Unseen
    }
}

/// The target's own cluster, if that is what fails it.
fn failing_cluster(report: &Report) -> Option<&str> {
    let failing = report.failed_service()?.strip_prefix("cluster ")?;
    report.cluster.as_deref().filter(|own| *own == failing)
}

/// A refusal may concern one namespace alone, and no answer at all concerns every one.
pub fn cluster_that_is_down(report: &Report) -> Option<&str> {
    if report.has(Code::UNREACHABLE) { failing_cluster(report) } else { None }
}
