//! One story for a namespace, across its reconcilers and the people who have stepped in. Pure.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    bus::{HistoryEntry, Selection, TargetState},
    config::Pattern,
    model::{Activity, ActivityKind, Report, Target},
};

const MAX_MOMENTS: usize = 40;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Moment<'a> {
    Run {
        #[serde(flatten)]
        target: &'a Target,
        #[serde(flatten)]
        entry: &'a HistoryEntry,
    },
    Activity {
        #[serde(flatten)]
        activity: &'a Activity,
        text: String,
    },
}

impl Moment<'_> {
    pub fn at(&self) -> Timestamp {
        match self {
            Self::Run { entry, .. } => entry.at,
            Self::Activity { activity, .. } => activity.at,
        }
    }
}

/// Returns the runs and activities of a namespace, the newest first. `neighbours` are the targets with one
/// [`Target::home`].
pub fn of<'a>(neighbours: &[(&'a Target, &'a TargetState)], activities: &'a [Activity]) -> Vec<Moment<'a>> {
    let mut all = Vec::new();
    for (target, state) in neighbours {
        let only_looks = state.report.as_ref().is_some_and(|report| report.written_by.is_some());
        if !only_looks {
            all.extend(state.history.entries.iter().map(|entry| Moment::Run { target, entry }));
        }
    }
    for activity in activities {
        if concerns_any(activity, neighbours) {
            all.push(Moment::Activity { activity, text: activity.to_string() });
        }
    }
    all.sort_by_key(|moment| std::cmp::Reverse(moment.at()));
    all.truncate(MAX_MOMENTS);
    all
}

fn concerns_any(activity: &Activity, neighbours: &[(&Target, &TargetState)]) -> bool {
    // An approval is of a commit, so it lists its targets and has no selection.
    if activity.kind == ActivityKind::Approval {
        return neighbours.iter().any(|(target, _)| activity.targets.contains(&target.to_string()));
    }
    let selection = Selection::of_activity(activity);
    let apps = activity.app.as_ref().and_then(|glob| glob.parse::<Pattern>().ok());
    neighbours.iter().any(|(target, state)| {
        let app = state.report.as_ref().and_then(Report::app);
        selection.includes(target) && Pattern::admits(apps.as_ref(), app)
    })
}
