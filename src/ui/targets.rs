//! The list of targets, and one of them. Pure.

use std::collections::BTreeSet;

use axum::http::Uri;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    board::Board,
    overview::{Held, SEVERITY, rank},
};
use crate::{
    bus::{ListedPlan, Pause, Selection, TargetState},
    model::{Blame, Code, Report, Status, Target},
    status::{
        facts,
        timeline::{self, Moment},
    },
    waves::quoted,
};

pub const PAGE: usize = 200;

/// An empty part selects everything.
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
        let [q, status, cluster, app, reconciler, name, page, format] =
            ["q", "status", "cluster", "app", "reconciler", "name", "page", "format"].map(get);
        Self { q, status, cluster, app, reconciler, name, page: page.parse().unwrap_or(1).max(1), format }
    }
}

/// One line of a table.
#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    target: &'a Target,
    status: Status,
    shadowed: bool,
    is_paused: bool,
    app: Option<&'a str>,
    /// Its first cause or action.
    gist: Option<String>,
    at: Timestamp,
}

impl<'a> Row<'a> {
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
pub struct List<'a> {
    query: &'a Query,
    total: usize,
    pages: usize,
    /// The worst first.
    rows: Vec<Row<'a>>,
    /// Those whose branch the search names.
    plans: Vec<ListedPlan>,
    statuses: [Status; 8],
    reconcilers: BTreeSet<&'a str>,
    clusters: BTreeSet<&'a str>,
    apps: BTreeSet<&'a str>,
}

impl<'a> List<'a> {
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
            rows: shown.map(|(report, state)| Row::of(report, state, &board.rest.holds)).collect(),
            plans,
            statuses: SEVERITY,
            reconcilers: reports().map(|report| &*report.target.reconciler).collect(),
            clusters,
            apps,
        }
    }
}

/// The name that was typed, in any case, or else all that contain it. `None` if nothing was typed.
fn meant_by<'a>(typed: &str, names: &BTreeSet<&'a str>) -> Option<BTreeSet<&'a str>> {
    let typed = Some(typed.to_lowercase()).filter(|typed| !typed.is_empty())?;
    let same = BTreeSet::from_iter(names.iter().copied().filter(|name| name.to_lowercase() == typed));
    let containing = || names.iter().copied().filter(|name| name.to_lowercase().contains(&typed)).collect();
    Some(if same.is_empty() { containing() } else { same })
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
pub struct Detail<'a> {
    report: &'a Report,
    blame: Option<&'a Blame>,
    facts: Vec<(&'static str, String)>,
    holds: Vec<Held<'a>>,
    /// Each after what it is for.
    commands: Vec<(&'static str, String)>,
    home: &'a str,
    timeline: Vec<Moment<'a>>,
}

impl<'a> Detail<'a> {
    pub fn of(board: &'a Board, target: &Target) -> Option<Self> {
        let (target, state) = board.states.get_key_value(target)?;
        let report = state.report.as_ref()?;
        let holds = &board.rest.holds;
        let neighbours: Vec<_> = board
            .states
            .iter()
            .filter(|(other, _)| other.name.starts_with(target.home()) && other.home() == target.home())
            .collect();
        // What only looks at a deploy has the same cures as the deploy.
        let writer = report.written_by.as_ref().and_then(|writer| board.states.get(&Target::new(writer, &target.name)));
        let written = writer.and_then(|writer| writer.report.as_ref()).unwrap_or(report);
        let selection = Selection::exactly(&written.target);
        let name = quoted(&target.name);
        let may_roll_back = !written.dry_run
            && written.facts.releases.iter().any(|release| release.deployed.is_some())
            && Pause::rollback_of(holds, &written.target).is_none();
        let approval = state.pending.last().filter(|_| report.has(Code::DELETIONS_HELD));
        let commands = [
            ("See this in a terminal", Some(format!("trueup explain {} {name}", target.reconciler))),
            ("Run it now", Some(format!("trueup retry{}", Selection::exactly(target)))),
            ("Approve its deletions", approval.map(|batch| format!("trueup approve {}", batch.commit))),
            ("Roll it back", may_roll_back.then(|| format!("trueup rollback {name} --reason TEXT"))),
            ("Stop listing it", state.leftovers.as_ref().map(|_| format!("trueup dismiss{selection}"))),
            ("Pause it", (!written.dry_run).then(|| format!("trueup pause{selection} --reason TEXT"))),
        ];
        Some(Self {
            report,
            blame: writer.unwrap_or(state).blame(),
            facts: facts::of(report, state, holds),
            holds: holds.iter().filter(|hold| hold.selection.includes(target)).map(Held::from).collect(),
            commands: commands.into_iter().filter_map(|(purpose, command)| Some((purpose, command?))).collect(),
            home: target.home(),
            timeline: timeline::of(&neighbours, &board.rest.activities),
        })
    }
}
