//! The reports of one change, with equal ones grouped. Pure.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    finding::Finding,
    report::{Report, Status, Verb},
    target::Target,
};

const MAX_NAMED: usize = 200;
const MAX_REPORT_BYTES: usize = 20_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    /// Deletions first, then what the change breaks, then the rest.
    pub groups: Vec<Group>,
    /// What targets that the change removes would leave behind.
    pub left_behind: Vec<Finding>,
    /// The parts of the change that no report tells of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreviewed: Vec<Finding>,
    /// How the change would go out to each app whose pods it replaces in several namespaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<PlannedWaves>,
    /// How many groups were left out for their size.
    pub omitted: usize,
}

/// The targets of one reconciler that have the same actions and findings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// That of the first.
    pub report: Report,
    pub count: usize,
    /// The first 200.
    pub targets: Vec<Target>,
}

impl Review {
    /// Targets that are simply in sync are left out.
    pub fn of(mut reports: Vec<Report>, left_behind: Vec<Finding>) -> Self {
        reports.retain(Report::is_of_note);
        drop_repetitions(&mut reports);
        reports.sort_by(|one, other| one.target.cmp(&other.target));
        let mut groups = Vec::<Group>::new();
        let mut positions = HashMap::new();
        for report in reports {
            // One template is one entry, though each namespace's file includes it.
            let namespace = report.target.home().split_once('/').filter(|_| report.cluster.is_some());
            let quoted_namespace = format!("`{}`", namespace.map_or("", |(_, name)| name));
            let words = Vec::from_iter(report.findings.iter().map(|finding| {
                let file = finding.file.as_ref().filter(|_| !finding.message.contains("`resources/"));
                (&finding.code, finding.message.replace(&quoted_namespace, ""), file, finding.in_base)
            }));
            let likeness =
                super::digest(json!([report.target.reconciler, report.status, report.actions, words]).to_string());
            let position = *positions.entry(likeness).or_insert(groups.len());
            let target = report.target.clone();
            if position == groups.len() {
                groups.push(Group { report: report.shortened(MAX_REPORT_BYTES), count: 0, targets: Vec::new() });
            }
            let group = &mut groups[position];
            group.count += 1;
            group.targets.extend((group.count <= MAX_NAMED).then_some(target));
        }
        groups.sort_by_key(|Group { report, .. }| {
            let deletes = report.actions.iter().any(|action| matches!(action.verb, Verb::Delete | Verb::Replace));
            let breaks = report.findings.iter().any(|finding| finding.is_error() && !finding.in_base);
            (!deletes, !breaks, !report.status.is_error(), report.status == Status::InSync)
        });
        Self { groups, left_behind, ..Self::default() }
    }

    /// Drops groups from the end until the JSON fits in `limit` bytes.
    pub fn shortened(mut self, limit: usize) -> Self {
        self.left_behind.truncate(50);
        self.waves.truncate(50);
        let mut room = limit.saturating_sub(json!([json!(self.left_behind), json!(self.waves)]).to_string().len());
        let whole = self.groups.len();
        let mut fits =
            |group: &Group| room.checked_sub(json!(group).to_string().len()).map(|left| room = left).is_some();
        self.groups.retain(|group| fits(group));
        Self { omitted: self.omitted + whole - self.groups.len(), ..self }
    }
}

/// Drops the reports of those that only look at a target, if they add nothing to that of its writer.
fn drop_repetitions(reports: &mut Vec<Report>) {
    let errors = |report: &Report| {
        BTreeSet::from_iter(report.findings.iter().filter(|it| it.is_error()).map(|it| it.code.to_string()))
    };
    let of_writers: HashMap<_, _> = reports.iter().map(|report| (report.target.clone(), errors(report))).collect();
    reports.retain(|report| {
        let writer = report.written_by.as_ref().map(|writer| Target::new(writer, &report.target.name));
        writer.and_then(|writer| of_writers.get(&writer)).is_none_or(|told| !errors(report).is_subset(told))
    });
}

/// How a change would go out to one app.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedWaves {
    pub app: String,
    /// How long each wave must be healthy, such as `1m`.
    pub bake: String,
    /// The namespaces of each, as `CLUSTER/NAMESPACE`.
    pub waves: Vec<Vec<String>>,
}
