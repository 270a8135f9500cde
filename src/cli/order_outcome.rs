//! Decides from a target's last report whether an order has ended, and how. Pure.

use jiff::Timestamp;

use super::exit::Exit;
use crate::model::{Code, Report, Status};

/// What is known of a target since it was given an order.
pub struct OrderState<'a> {
    pub report: &'a Report,
    pub ordered_at: Timestamp,
    /// The order is still stored, or a run may be about to report on it.
    pub is_in_force: bool,
    /// When the newest rollback that the engine has carried out was ordered.
    pub undone_at: Option<Timestamp>,
}

/// The exit status of an order that has ended, and the words for it.
pub type OrderOutcome = (Exit, &'static str);

const NOT_ROLLED_BACK: OrderOutcome = (Exit::Rejected, "nothing was rolled back");
const ROLLBACK_FAILED: OrderOutcome = (Exit::Rejected, "the rollback has failed");
const NEEDS_APPROVAL: OrderOutcome = (Exit::Held, "the rollback waits for an approval");
const ROLLED_BACK_AND_HEALTHY: OrderOutcome = (Exit::Fine, "rolled back, and healthy");

/// Judges the rollback of a deploy, which has succeeded once the restored releases are healthy.
pub fn of_rollback(OrderState { report, ordered_at, is_in_force, .. }: OrderState<'_>) -> Option<OrderOutcome> {
    let releases = report.facts.releases.iter();
    let restored = Vec::from_iter(releases.filter(|release| release.rolled_back_at >= Some(ordered_at)));
    if restored.is_empty() {
        return if is_in_force { None } else { Some(NOT_ROLLED_BACK) };
    }
    if awaits_approval(report) {
        return Some(NEEDS_APPROVAL);
    }
    let is_written = report.actions.iter().all(|action| action.done);
    let is_healthy = is_written && restored.iter().all(|release| release.healthy);
    if is_healthy || report.status == Status::InSync {
        return Some(ROLLED_BACK_AND_HEALTHY);
    }
    if report.status != Status::Rejected {
        return None;
    }
    // Another entry's fault rejects the target too, so the restored releases may still turn out healthy.
    let is_rolling_out = !report.actions.is_empty() || report.has(Code::ROLLOUT_UNDER_WAY);
    let may_still_succeed = is_written && is_rolling_out && !restored.iter().any(|release| release.failing);
    if may_still_succeed { None } else { Some(ROLLBACK_FAILED) }
}

/// Judges the rollback of resources or Secrets, which has succeeded once it is written.
pub fn of_undo(OrderState { report, ordered_at, is_in_force, undone_at }: OrderState<'_>) -> Option<OrderOutcome> {
    if undone_at < Some(ordered_at) {
        return if is_in_force { None } else { Some(NOT_ROLLED_BACK) };
    }
    if report.status == Status::Rejected {
        return Some(ROLLBACK_FAILED);
    }
    if awaits_approval(report) {
        return Some(NEEDS_APPROVAL);
    }
    let will_run_again = report.status == Status::Failed || report.has(Code::DELETIONS_COUNTING);
    if will_run_again { None } else { Some((Exit::Fine, "rolled back")) }
}

/// Judges the rerun of a Job, which has succeeded once the whole deploy is healthy.
pub fn of_rerun(OrderState { report, ordered_at, is_in_force, .. }: OrderState<'_>) -> Option<OrderOutcome> {
    if report.facts.rerun_at < Some(ordered_at) {
        return if is_in_force { None } else { Some((Exit::Rejected, "nothing was run")) };
    }
    let is_settled =
        report.actions.is_empty() && !report.facts.awaits_verdict() && !report.has(Code::ROLLOUT_UNDER_WAY);
    match report.status {
        Status::Rejected => Some((Exit::Rejected, "the Job was run again, and the deploy is not healthy")),
        Status::InSync | Status::Waiting if is_settled => {
            Some((Exit::Fine, "the Job has succeeded, and the deploy is healthy"))
        }
        _ => None,
    }
}

fn awaits_approval(report: &Report) -> bool {
    report.status == Status::Held && report.has(Code::DELETIONS_HELD)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Release, Target};

    const ORDERED_AT: Timestamp = Timestamp::UNIX_EPOCH;

    fn report(status: Status, code: Option<Code>) -> Report {
        let findings = Vec::from_iter(code.map(|code| code.finding("why")));
        Report { status, ..Report::new(Target::new("deploy", "prod/shop/web"), None, false, Vec::new(), findings) }
    }

    fn obeyed(report: &Report) -> OrderState<'_> {
        OrderState { report, ordered_at: ORDERED_AT, is_in_force: true, undone_at: Some(ORDERED_AT) }
    }

    #[test]
    fn a_rollback_goes_by_the_health_of_the_releases_that_it_has_restored() {
        for (status, code, health, expected) in [
            (Status::InSync, None, "healthy", Some(ROLLED_BACK_AND_HEALTHY)),
            (Status::Rejected, Some(Code::INVALID_DATA), "healthy", Some(ROLLED_BACK_AND_HEALTHY)),
            (Status::Waiting, Some(Code::ROLLOUT_UNDER_WAY), "rolling out", None),
            (Status::Rejected, Some(Code::ROLLOUT_UNDER_WAY), "rolling out", None),
            (Status::Rejected, Some(Code::ROLLOUT_UNDER_WAY), "failing", Some(ROLLBACK_FAILED)),
            (Status::Held, Some(Code::DELETIONS_HELD), "healthy", Some(NEEDS_APPROVAL)),
        ] {
            let mut report = report(status, code);
            report.facts.releases.push(Release {
                rolled_back_at: Some(ORDERED_AT),
                healthy: health == "healthy",
                failing: health == "failing",
                ..Release::default()
            });
            assert!(of_rollback(obeyed(&report)) == expected, "{status}, {health}");
        }
    }

    #[test]
    fn an_undo_and_a_rerun_go_by_the_status() {
        for (status, code, undo, rerun) in [
            (Status::InSync, None, Some(Exit::Fine), Some(Exit::Fine)),
            (Status::Waiting, Some(Code::ROLLOUT_UNDER_WAY), Some(Exit::Fine), None),
            (Status::Rejected, None, Some(Exit::Rejected), Some(Exit::Rejected)),
            (Status::Failed, None, None, None),
            (Status::Held, Some(Code::DELETIONS_COUNTING), None, None),
            (Status::Held, Some(Code::DELETIONS_HELD), Some(Exit::Held), None),
        ] {
            let mut report = report(status, code);
            report.facts.rerun_at = Some(ORDERED_AT);
            assert!(of_undo(obeyed(&report)).map(|(exit, _)| exit) == undo, "undo, {status}");
            assert!(of_rerun(obeyed(&report)).map(|(exit, _)| exit) == rerun, "rerun, {status}");
        }
    }

    #[test]
    fn an_order_that_no_run_has_obeyed_is_rejected_only_once_it_has_ended() {
        let report = report(Status::InSync, None);
        for judge in [of_rollback, of_undo, of_rerun] {
            for (is_in_force, expected) in [(true, None), (false, Some(Exit::Rejected))] {
                let state = OrderState { report: &report, ordered_at: ORDERED_AT, is_in_force, undone_at: None };
                assert!(judge(state).map(|(exit, _)| exit) == expected);
            }
        }
    }
}
