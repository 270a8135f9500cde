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
    /// The groups that delete come first, then those that the change breaks, then the rest.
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
    /// The report of the first target.
    pub report: Report,
    pub count: usize,
    /// The first 200 of the targets.
    pub targets: Vec<Target>,
}

impl Review {
    /// Groups the reports. Targets that are simply in sync are left out.
    pub fn of(mut reports: Vec<Report>, left_behind: Vec<Finding>) -> Self {
        reports.retain(Report::is_of_note);
        drop_repetitions(&mut reports);
        reports.sort_by(|one, other| one.target.cmp(&other.target));
        let mut groups = Vec::<Group>::new();
        let mut positions = HashMap::new();
        for report in reports {
            let position = *positions.entry(group_key(&report)).or_insert(groups.len());
            let target = report.target.clone();
            if position == groups.len() {
                groups.push(Group { report: report.shortened(MAX_REPORT_BYTES), count: 0, targets: Vec::new() });
            }
            let group = &mut groups[position];
            group.count += 1;
            if group.count <= MAX_NAMED {
                group.targets.push(target);
            }
        }
        groups.sort_by_key(|Group { report, .. }| {
            let deletes = report.actions.iter().any(|action| matches!(action.verb, Verb::Delete | Verb::Replace));
            let breaks = report.findings.iter().any(|finding| finding.is_error() && !finding.in_base);
            (!deletes, !breaks, !report.status.is_error(), report.status == Status::InSync)
        });
        Self { groups, left_behind, ..Self::default() }
    }

    /// Keeps the groups, in order, that still fit in `limit` bytes of JSON.
    pub fn shortened(mut self, limit: usize) -> Self {
        self.left_behind.truncate(50);
        self.waves.truncate(50);
        let mut room = limit.saturating_sub(json!([json!(self.left_behind), json!(self.waves)]).to_string().len());
        let whole = self.groups.len();
        self.groups.retain(|group| {
            let size = json!(group).to_string().len();
            let fits = size <= room;
            if fits {
                room -= size;
            }
            fits
        });
        Self { omitted: self.omitted + whole - self.groups.len(), ..self }
    }
}

/// Returns a key that is equal for reports which say the same, each of its own namespace.
fn group_key(report: &Report) -> String {
    let namespace = match report.target.namespace_path().split_once('/') {
        Some((_, namespace)) if report.cluster.is_some() => namespace,
        _ => "",
    };
    let quoted_namespace = format!("`{namespace}`");
    let mut findings = Vec::new();
    for finding in &report.findings {
        // A fault of a template is one entry, though it points at each namespace's file that includes the template.
        let is_of_template = finding.message.contains("`resources/");
        let file = if is_of_template { None } else { finding.file.as_ref() };
        findings.push((&finding.code, finding.message.replace(&quoted_namespace, ""), file, finding.in_base));
    }
    super::digest(json!([report.target.reconciler, report.status, report.actions, findings]).to_string())
}

/// Drops the report of a reconciler that only looks at a target, if it has no error that the writer's report lacks.
fn drop_repetitions(reports: &mut Vec<Report>) {
    let errors = |report: &Report| {
        BTreeSet::from_iter(report.findings.iter().filter(|it| it.is_error()).map(|it| it.code.to_string()))
    };
    let of_writers: HashMap<_, _> = reports.iter().map(|report| (report.target.clone(), errors(report))).collect();
    reports.retain(|report| {
        let Some(writer) = &report.written_by else { return true };
        let Some(told) = of_writers.get(&Target::new(writer, &report.target.name)) else { return true };
        !errors(report).is_subset(told)
    });
}

/// How a change would go out to one app.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedWaves {
    pub app: String,
    /// How long each wave must be healthy, such as `1m`.
    pub bake: String,
    /// The namespaces of each wave, as `CLUSTER/NAMESPACE`.
    pub waves: Vec<Vec<String>>,
}
