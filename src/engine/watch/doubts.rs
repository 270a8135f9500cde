//! Watch events that may be no news to a target. They wait until its run has ended, and are then judged by what that run
//! has stored.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::{
    bus::{Bus, Lane, TargetState},
    clients::kube::Kind,
    model::{Action, Finding, Report, Target},
    reads::Version,
};

const INTERVAL: Duration = Duration::from_millis(100);
/// The target of a longer run is woken all the same.
const PATIENCE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 32;

pub struct Doubt {
    pub lane: Lane,
    /// The event is no news if the run has read or written this version of the object.
    pub version: Option<Version>,
    /// If this is set, the event is news only if the report misses the object or has yet to write it.
    pub object: Option<Named>,
}

pub struct Named {
    pub kind: SmolStr,
    /// Without a name, any object of the kind is meant.
    pub name: Option<SmolStr>,
}

impl Doubt {
    fn is_news(&self, state: &TargetState) -> bool {
        let seen = state.inputs.as_ref().map_or(&[][..], |inputs| &inputs.seen);
        if self.version.is_some_and(|version| seen.contains(&version)) {
            return false;
        }
        match &self.object {
            Some(object) => state.report.as_ref().is_some_and(|report| object.is_awaited_by(report)),
            None => true,
        }
    }
}

impl Named {
    fn is_awaited_by(&self, report: &Report) -> bool {
        let is_missed = |finding: &Finding| match &self.name {
            Some(name) => finding.is_mended_by(&self.kind, name),
            None => finding.missing.is_some(),
        };
        let is_planned = |action: &Action| {
            !action.done && action.kind == self.kind && self.name.as_ref().is_none_or(|name| action.name == *name)
        };
        let may_be_crash = report.facts.awaits_pods && self.kind == Kind::POD.name;
        report.findings.iter().any(is_missed) || report.actions.iter().any(is_planned) || may_be_crash
    }
}

#[derive(Default)]
pub struct Doubts(HashMap<Target, Held>);

struct Held {
    doubts: Vec<Doubt>,
    since: Instant,
    due: Instant,
}

impl Doubts {
    pub fn hold(&mut self, target: &Target, doubt: Doubt) {
        let now = Instant::now();
        let held = self.0.entry(target.clone()).or_insert(Held { doubts: Vec::new(), since: now, due: now });
        held.doubts.push(doubt);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().map(|held| held.due).min()
    }

    /// Judges the events that are due, and returns the targets that have to be woken after all.
    pub async fn take_news(&mut self, bus: &Bus) -> Vec<(Lane, Target)> {
        let now = Instant::now();
        let due = Vec::from_iter(self.0.extract_if(|_, held| held.due <= now));
        let read = |(target, held): (Target, Held)| async move { (state_at_rest(bus, &target).await, target, held) };
        let states: Vec<_> = stream::iter(due).map(read).buffer_unordered(AT_ONCE).collect().await;
        let mut news = Vec::new();
        for (state, target, mut held) in states {
            match state {
                Ok(Some(state)) => held.doubts.retain(|doubt| doubt.is_news(&state)),
                Ok(None) if held.since.elapsed() < PATIENCE => {
                    self.0.insert(target, Held { due: Instant::now() + INTERVAL, ..held });
                    continue;
                }
                // If the broker cannot tell, a needless run is the lesser harm.
                Ok(None) | Err(_) => {}
            }
            news.extend(held.doubts.iter().map(|doubt| (doubt.lane, target.clone())));
        }
        news
    }
}

/// Returns `None` during a run. The lease is read first, since a run stores its report before it gives that back.
async fn state_at_rest(bus: &Bus, target: &Target) -> Result<Option<TargetState>> {
    if bus.is_running(target).await? {
        return Ok(None);
    }
    Ok(Some(bus.target_state(target).await?.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{bus::Inputs, model::Code};

    #[test]
    fn an_event_is_news_unless_the_run_has_seen_that_version_or_does_not_await_that_object() {
        let [written, later] = ["1", "2"].map(Version::of);
        let missing = Code::MISSING_REFERENCE.finding("").missing("Secret", "db");
        let state = TargetState {
            report: Some(Report::new(Target::new("r", "t"), None, false, Vec::new(), vec![missing])),
            inputs: Some(Inputs { read_at: Default::default(), desired: written, reads: vec![], seen: vec![written] }),
            ..TargetState::default()
        };
        let secret = |name: Option<&str>| Some(Named { kind: "Secret".into(), name: name.map(SmolStr::new) });
        for (row, (version, object, expected)) in [
            (Some(written), None, false),
            (Some(later), None, true),
            (Some(later), secret(Some("db")), true),
            (None, secret(Some("db")), true),
            (None, secret(Some("other")), false),
            (None, secret(None), true),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(Doubt { lane: Lane::Changes, version, object }.is_news(&state), expected, "row {row}");
        }
    }
}
