//! The list of targets, and one of them. Pure.

use std::collections::BTreeSet;

use axum::http::Uri;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    board::Board,
    overview::{HoldCard, SEVERITY, rank},
    paging::PAGE,
};
use crate::{
    bus::{ListedPlan, Pause, Selection, TargetState},
    model::{Blame, Code, Report, Status, Target, quoted},
    status::{
        facts,
        timeline::{self, Moment},
    },
};

/// The parameters of a request. One that is empty selects everything.
#[derive(Default, Serialize)]
pub struct Query {
    pub q: String,
    status: String,
    cluster: String,
    app: String,
    pub reconciler: String,
    pub name: String,
    page: usize,
    #[serde(skip)]
    pub format: String,
}

impl Query {
    pub fn of(uri: &Uri) -> Self {
        let pairs: Vec<_> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        let get = |name: &str| {
            let value = pairs.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value);
            // A target's name is given by a link, and may end in a space.
            if name == "name" { value.to_owned() } else { value.trim().to_owned() }
        };
        Self {
            q: get("q"),
            status: get("status"),
            cluster: get("cluster"),
            app: get("app"),
            reconciler: get("reconciler"),
            name: get("name"),
            page: get("page").parse().unwrap_or(1).max(1),
            format: get("format"),
        }
    }
}

/// One line of a table.
#[derive(Serialize)]
pub struct TargetRow<'a> {
    #[serde(flatten)]
    target: &'a Target,
    status: Status,
    shadowed: bool,
    is_paused: bool,
    app: Option<&'a str>,
    /// The report's first cause, or else its first action.
    gist: Option<String>,
    at: Timestamp,
}

impl<'a> TargetRow<'a> {
    pub fn of(report: &'a Report, state: &TargetState, holds: &[Pause]) -> Self {
        let cause = report.causes().next().map(|cause| cause.message.clone());
        Self {
            target: &report.target,
            status: report.status,
            shadowed: report.shadowed,
            is_paused: !report.dry_run && Pause::holding(holds, &report.target).is_some(),
            app: report.app(),
            gist: cause.or_else(|| report.actions.first().map(ToString::to_string)),
            at: state.at,
        }
    }
}

#[derive(Serialize)]
pub struct TargetList<'a> {
    query: &'a Query,
    total: usize,
    pages: usize,
    /// The targets on this page, the worst first.
    rows: Vec<TargetRow<'a>>,
    /// The plans whose branch the search names.
    plans: Vec<ListedPlan>,
    statuses: [Status; 8],
    reconcilers: BTreeSet<&'a str>,
    clusters: BTreeSet<&'a str>,
    apps: BTreeSet<&'a str>,
}

impl<'a> TargetList<'a> {
    pub fn of(board: &'a Board, query: &'a Query, mut plans: Vec<ListedPlan>) -> Self {
        let reports = || board.reports().map(|(report, _)| report);
        let clusters = BTreeSet::from_iter(reports().filter_map(|report| report.cluster.as_deref()));
        let apps = BTreeSet::from_iter(reports().filter_map(Report::app));
        let chosen_clusters = meant_by(&query.cluster, &clusters);
        let chosen_apps = meant_by(&query.app, &apps);
        let admits = |chosen: &Option<BTreeSet<&str>>, own: Option<&str>| {
            chosen.as_ref().is_none_or(|chosen| own.is_some_and(|own| chosen.contains(own)))
        };
        let words = Vec::from_iter(query.q.split_whitespace().map(str::to_lowercase));
        let status = SEVERITY.into_iter().find(|status| status.to_string().eq_ignore_ascii_case(&query.status));
        let is_chosen = |(report, state): &(&Report, &TargetState)| {
            (query.status.is_empty() || status == Some(report.status))
                && admits(&chosen_clusters, report.cluster.as_deref())
                && admits(&chosen_apps, report.app())
                && (query.reconciler.is_empty() || query.reconciler == report.target.reconciler)
                && (words.is_empty() || has_all(&searched_text(report, state), &words))
        };
        let mut found = Vec::from_iter(board.reports().filter(is_chosen));
        found.sort_by_key(|(report, _)| rank(report.status));
        plans.retain(|plan| plan.summary.plan_of.as_ref().is_some_and(|branch| has_all(branch, &words)));
        plans.truncate(PAGE);
        let shown = found.iter().skip((query.page - 1).saturating_mul(PAGE)).take(PAGE);
        Self {
            query,
            total: found.len(),
            pages: found.len().div_ceil(PAGE),
            rows: shown.map(|(report, state)| TargetRow::of(report, state, &board.installation.holds)).collect(),
            plans,
            statuses: SEVERITY,
            reconcilers: reports().map(|report| &*report.target.reconciler).collect(),
            clusters,
            apps,
        }
    }
}

/// Returns the names that equal `typed` in any case, or else all that contain it. `None` means that nothing was typed.
fn meant_by<'a>(typed: &str, names: &BTreeSet<&'a str>) -> Option<BTreeSet<&'a str>> {
    if typed.is_empty() {
        return None;
    }
    let typed = typed.to_lowercase();
    let equal = BTreeSet::from_iter(names.iter().copied().filter(|name| name.to_lowercase() == typed));
    if !equal.is_empty() {
        return Some(equal);
    }
    Some(names.iter().copied().filter(|name| name.to_lowercase().contains(&typed)).collect())
}

fn searched_text(report: &Report, state: &TargetState) -> String {
    let mut parts = vec![&*report.target.reconciler, &report.target.name];
    parts.extend(report.app().into_iter().chain(state.file.as_deref()));
    for finding in &report.findings {
        parts.extend([&*finding.code, &finding.message]);
        parts.extend(finding.service.as_deref().into_iter().chain(finding.file.as_deref()));
    }
    parts.join("\n")
}

fn has_all(text: &str, words: &[String]) -> bool {
    let text = text.to_lowercase();
    words.iter().all(|word| text.contains(word))
}

#[derive(Serialize)]
pub struct TargetView<'a> {
    report: &'a Report,
    blame: Option<&'a Blame>,
    facts: Vec<(&'static str, String)>,
    holds: Vec<HoldCard<'a>>,
    /// The commands that may help, each after its purpose.
    commands: Vec<(&'static str, String)>,
    home: &'a str,
    timeline: Vec<Moment<'a>>,
}

impl<'a> TargetView<'a> {
    pub fn of(board: &'a Board, target: &Target) -> Option<Self> {
        let (target, state) = board.states.get_key_value(target)?;
        let report = state.report.as_ref()?;
        let holds = &board.installation.holds;
        let home = target.namespace_path();
        // The test of the prefix is only there because it is cheaper.
        let is_neighbour = |other: &Target| other.name.starts_with(home) && other.namespace_path() == home;
        let neighbours = Vec::from_iter(board.states.iter().filter(|(other, _)| is_neighbour(other)));
        // A target that only looks at a deploy has the same cures as the deploy.
        let writer = report.written_by.as_ref().and_then(|writer| board.states.get(&Target::new(writer, &target.name)));
        let written = writer.and_then(|writer| writer.report.as_ref()).unwrap_or(report);
        Some(Self {
            report,
            blame: writer.unwrap_or(state).blame(),
            facts: facts::of(report, state, holds),
            holds: holds.iter().filter(|hold| hold.selection.includes(target)).map(HoldCard::from).collect(),
            commands: commands(target, state, report, written, holds),
            home,
            timeline: timeline::of(&neighbours, &board.installation.activities),
        })
    }
}

/// Returns the commands that apply to a target. `written` is the report of the reconciler that writes the target.
fn commands(
    target: &Target,
    state: &TargetState,
    report: &Report,
    written: &Report,
    holds: &[Pause],
) -> Vec<(&'static str, String)> {
    let name = quoted(&target.name);
    let selection = Selection::exactly(&written.target);
    let mut commands = vec![
        ("See this in a terminal", format!("trueup explain {} {name}", target.reconciler)),
        ("Run it now", format!("trueup retry{}", Selection::exactly(target))),
    ];
    if report.has(Code::DELETIONS_HELD)
        && let Some(batch) = state.pending.last()
    {
        commands.push(("Approve its deletions", format!("trueup approve {}", batch.commit)));
    }
    let has_deployed = written.facts.releases.iter().any(|release| release.deployed.is_some());
    let is_rolled_back = Pause::rollback_of(holds, &written.target).is_some();
    if !written.dry_run && has_deployed && !is_rolled_back {
        commands.push(("Roll it back", format!("trueup rollback {name} --reason TEXT")));
    }
    if state.leftovers.is_some() {
        commands.push(("Stop listing it", format!("trueup dismiss{selection}")));
    }
    if !written.dry_run {
        commands.push(("Pause it", format!("trueup pause{selection} --reason TEXT")));
    }
    commands
}
