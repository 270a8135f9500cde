//! Notices that something keeps undoing a repair, and slows the repairs down. Pure.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    bus::Repairs,
    model::{Code, Finding, Report},
    retry::Schedule,
};

/// This many repairs in a row are a fight.
const THRESHOLD: u32 = 10;
/// Repairs are in a row while less than this lies between them.
pub const WINDOW: Duration = Duration::from_secs(60);

fn age(repairs: &Repairs, now: Timestamp) -> Duration {
    now.duration_since(repairs.last).try_into().unwrap_or_default()
}

/// Returns the row of repairs after this run, given the row before it at the same head.
pub fn count(before: Option<Repairs>, report: &Report, now: Timestamp) -> Option<Repairs> {
    let before = before.filter(|repairs| age(repairs, now) < WINDOW);
    let written = Vec::from_iter(report.actions.iter().filter(|action| action.done).map(|action| action.object()));
    let Some(first) = written.first() else { return before };
    if let Some(repairs) = before
        && written.contains(&repairs.object)
    {
        return Some(Repairs { count: repairs.count.saturating_add(1), last: now, ..repairs });
    }
    Some(Repairs { object: first.clone(), count: 1, last: now })
}

/// How much longer the next run has to wait.
pub fn backoff(repairs: &Repairs, now: Timestamp) -> Option<Duration> {
    let rounds = repairs.count.checked_sub(THRESHOLD)?;
    Schedule::FAILURE.delay(rounds + 1).checked_sub(age(repairs, now))
}

pub fn warning(repairs: &Repairs) -> Option<Finding> {
    let Repairs { object, count, .. } = repairs;
    if *count < THRESHOLD {
        return None;
    }
    let message = format!(
        "{object} has been put right {count} times in a row, so something else keeps changing it; repairs are slowed down"
    );
    Some(Code::FIGHT.finding(message).help("find the other writer, and let only one of the two manage it"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Target, Verb};

    fn after(runs: impl IntoIterator<Item = (i64, Option<&'static str>)>) -> Option<Repairs> {
        runs.into_iter().fold(None, |repairs, (second, name)| {
            let actions =
                name.map(|name| Action { done: true, ..Action::new(Verb::Update, "Secret", name, Vec::new()) });
            let report = Report::new(Target::new("r", "t"), None, false, Vec::from_iter(actions), Vec::new());
            count(repairs, &report, Timestamp::from_second(second).unwrap())
        })
    }

    #[test]
    fn only_many_quick_repairs_of_one_object_are_a_fight() {
        let quick = || (0..20).map(|second| (second, (second % 2 == 0).then_some("a")));
        let fight = after(quick()).unwrap();
        assert!(warning(&fight).is_some() && backoff(&fight, fight.last).is_some());
        assert_eq!(backoff(&fight, Timestamp::from_second(25).unwrap()), None);

        assert!(after(quick().chain([(100, None)])).is_none());
        assert_eq!(after((0..20).map(|minute| (minute * 61, Some("a")))).unwrap().count, 1);
        assert_eq!(after(quick().chain([(21, Some("b"))])).unwrap().count, 1);
    }
}
