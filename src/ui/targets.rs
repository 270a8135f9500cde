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
    bus::{Pause, Selection},
    model::{Code, Report, Status, Target},
    status::{
        facts,
        timeline::{self, Moment},
    },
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
            pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.to_string()).unwrap_or_default()
        };
        let [q, status, cluster, app, reconciler, name, page, format] =
            ["q", "status", "cluster", "app", "reconciler", "name", "page", "format"].map(get);
        Self {
            q: q.trim().into(),
            status,
            cluster,
            app,
            reconciler,
            name,
            page: page.parse().unwrap_or(1).max(1),
            format,
        }
    }
}

/// One line of a table.
#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    target: &'a Target,
    /// Null while it has not reported.
    status: Option<Status>,
    shadowed: bool,
    app: Option<&'a str>,
    /// Its first cause or action.
    gist: Option<String>,
    at: Option<Timestamp>,
}

impl<'a> Row<'a> {
    pub fn of(report: &'a Report, at: Option<Timestamp>) -> Self {
        let gist = report
            .causes()
            .next()
            .map(|cause| cause.message.clone())
            .or_else(|| report.actions.first().map(ToString::to_string));
        Self {
            target: &report.target,
            status: Some(report.status),
            shadowed: report.shadowed,
            app: app_of(report),
            gist,
            at,
        }
    }

    pub fn pending(target: &'a Target) -> Self {
        Self { target, status: None, shadowed: false, app: None, gist: None, at: None }
    }
}

pub fn app_of(report: &Report) -> Option<&str> {
    report.owner.as_ref().map(|owner| &*owner.app)
}

#[derive(Serialize)]
pub struct List<'a> {
    query: &'a Query,
    pub total: usize,
    pages: usize,
    /// The worst first.
    rows: Vec<Row<'a>>,
    statuses: [Status; 8],
    reconcilers: BTreeSet<&'a str>,
}

impl<'a> List<'a> {
    pub fn of(board: &'a Board, query: &'a Query) -> Self {
        let admits = |wanted: &str, found: Option<&str>| wanted.is_empty() || found == Some(wanted);
        let status = SEVERITY.into_iter().find(|status| status.to_string() == query.status);
        let text = regex::RegexBuilder::new(&regex::escape(&query.q)).case_insensitive(true).build().ok();
        let says = |report: &Report| {
            let words = report
                .findings
                .iter()
                .flat_map(|finding| [&*finding.code, &finding.message].into_iter().chain(finding.service.as_deref()));
            let mut words = [&*report.target.name].into_iter().chain(app_of(report)).chain(words);
            query.q.is_empty() || text.as_ref().is_some_and(|text| words.any(|word| text.is_match(word)))
        };
        let is_chosen = |report: &Report| {
            (query.status.is_empty() || status == Some(report.status))
                && admits(&query.cluster, report.cluster.as_deref())
                && admits(&query.app, app_of(report))
                && admits(&query.reconciler, Some(&report.target.reconciler))
                && says(report)
        };
        let mut found: Vec<_> = board.reports().filter(|(report, _)| is_chosen(report)).collect();
        found.sort_by_key(|(report, _)| rank(report.status));
        let shown = found.iter().skip((query.page - 1).saturating_mul(PAGE)).take(PAGE);
        let mut reconcilers: Vec<&str> = board.reports().map(|(report, _)| &*report.target.reconciler).collect();
        reconcilers.dedup();
        Self {
            query,
            total: found.len(),
            pages: found.len().div_ceil(PAGE),
            rows: shown.map(|(report, state)| Row::of(report, Some(state.at))).collect(),
            statuses: SEVERITY,
            reconcilers: reconcilers.into_iter().collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Detail<'a> {
    report: &'a Report,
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
        let (report, holds) = (state.report.as_ref()?, &board.rest.holds);
        let neighbours: Vec<_> = board
            .states
            .iter()
            .filter(|(other, _)| other.name.starts_with(target.home()) && other.home() == target.home())
            .collect();
        let (selection, name) = (Selection::exactly(target), format!("'{}'", target.name.replace('\'', r"'\''")));
        let may_roll_back = !report.dry_run
            && report.facts.releases.iter().any(|release| release.deployed.is_some())
            && Pause::rollback_of(holds, target).is_none();
        let approval = state.pending.last().filter(|_| report.has(Code::DELETIONS_HELD));
        let commands = [
            ("See this in a terminal", Some(format!("trueup explain {} {name}", target.reconciler))),
            ("Run it now", Some(format!("trueup retry{selection}"))),
            ("Approve its deletions", approval.map(|batch| format!("trueup approve {}", batch.commit))),
            ("Roll it back", may_roll_back.then(|| format!("trueup rollback {name} --reason TEXT"))),
            ("Stop listing it", state.leftovers.as_ref().map(|_| format!("trueup dismiss{selection}"))),
            ("Pause it", (!report.dry_run).then(|| format!("trueup pause{selection} --reason TEXT"))),
        ];
        Some(Self {
            report,
            facts: facts::of(report, state, holds),
            holds: holds.iter().filter(|hold| hold.selection.includes(target)).map(Held::from).collect(),
            commands: commands.into_iter().filter_map(|(purpose, command)| Some((purpose, command?))).collect(),
            home: target.home(),
            timeline: timeline::of(&neighbours, &board.rest.activities),
        })
    }
}
