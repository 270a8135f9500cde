//! One story for a namespace, across its reconcilers and the people who have stepped in. Pure.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    bus::{HistoryEntry, Selection, TargetState},
    config::Pattern,
    model::{Activity, Deed, Report, Target},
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

/// The newest first. `neighbours` are the targets with one [`Target::home`].
pub fn of<'a>(neighbours: &[(&'a Target, &'a TargetState)], activities: &'a [Activity]) -> Vec<Moment<'a>> {
    let concerns = |activity: &&Activity| {
        let selection = Selection::of_activity(activity);
        let apps = activity.app.as_ref().and_then(|glob| glob.parse::<Pattern>().ok());
        let is_of_apps =
            |state: &TargetState| Pattern::admits(apps.as_ref(), state.report.as_ref().and_then(Report::app));
        neighbours.iter().any(|(target, state)| match activity.kind {
            Deed::Approval => activity.targets.contains(&target.to_string()),
            _ => selection.includes(target) && is_of_apps(state),
        })
    };
    let runs = neighbours
        .iter()
        .filter(|(_, state)| state.report.as_ref().is_none_or(|report| report.written_by.is_none()))
        .flat_map(|(target, state)| state.history.entries.iter().map(move |entry| Moment::Run { target, entry }));
    let decisions =
        activities.iter().filter(concerns).map(|activity| Moment::Activity { activity, text: activity.to_string() });
    let mut all: Vec<_> = runs.chain(decisions).collect();
    all.sort_by_key(|moment| std::cmp::Reverse(moment.at()));
    all.truncate(MAX_MOMENTS);
    all
}
