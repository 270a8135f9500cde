//! What each app runs in each environment and cluster, how that is, what comes next, and who holds it. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{
    bus::{Pause, TargetState},
    model::{Code, Commit, Release, Report, Status, Target},
};

/// The worst is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// What is deployed has failed.
    Failing,
    /// A change was rejected. What ran before is untouched.
    Rejected,
    /// A service that trueup needs does not answer.
    Unknown,
    NeedsApproval,
    RollingOut,
    /// Nothing is deployed yet.
    Waiting,
    Healthy,
    /// It has no workload that trueup judges.
    InSync,
    /// It has left the data, or is switched off there.
    Removed,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failing => "failing",
            Self::Rejected => "change rejected",
            Self::Unknown => "cannot be checked",
            Self::NeedsApproval => "needs approval",
            Self::RollingOut => "rolling out",
            Self::Waiting => "waiting",
            Self::Healthy => "healthy",
            Self::InSync => "in sync",
            Self::Removed => "not managed",
        })
    }
}

#[derive(Serialize)]
pub struct App<'a> {
    pub name: &'a str,
    pub health: Health,
    /// In the order in which a commit reaches them.
    pub places: Vec<Place<'a>>,
}

/// An app's namespaces of one environment in one cluster.
#[derive(Serialize)]
pub struct Place<'a> {
    pub environment: Option<&'a str>,
    pub cluster: Option<&'a str>,
    pub health: Health,
    /// The commits of services, each with its subject if that is known.
    pub runs: BTreeMap<&'a Commit, Option<&'a str>>,
    /// What is on its way, and what it waits for.
    pub next: BTreeSet<String>,
    /// The pauses and rollbacks.
    pub holds: BTreeSet<String>,
    /// The one that is worst off.
    pub target: &'a Target,
    /// A commit gets here by a promotion.
    #[serde(skip)]
    is_pinned: bool,
}

pub fn all<'a>(reports: impl Iterator<Item = (&'a Report, &'a TargetState)> + Clone, holds: &[Pause]) -> Vec<App<'a>> {
    let mut environments = BTreeMap::new();
    for (report, state) in reports.clone().filter(|(report, _)| report.cluster.is_some()) {
        let home = report.target.home();
        // Without environments, only their names tell stage from production.
        let namespace = home.split_once('/').map(|(_, namespace)| namespace);
        let release = releases(report, state).find(|release| !release.url.is_empty());
        environments.extend(release.and_then(|it| it.environment.as_deref().or(namespace)).map(|name| (home, name)));
    }
    let mut apps = BTreeMap::<&str, BTreeMap<_, Place<'_>>>::new();
    for (report, state) in reports.filter(|(report, _)| report.written_by.is_none()) {
        let Some(app) = report.app() else { continue };
        let environment = environments.get(report.target.home()).copied();
        let cluster = report.cluster.as_deref();
        let place = apps.entry(app).or_default().entry((environment, cluster)).or_insert_with(|| Place {
            environment,
            cluster,
            health: Health::Removed,
            runs: BTreeMap::new(),
            next: BTreeSet::new(),
            holds: BTreeSet::new(),
            target: &report.target,
            is_pinned: false,
        });
        place.add(report, state, holds);
    }
    let app = |(name, places): (&'a str, BTreeMap<_, Place<'a>>)| {
        let mut places = Vec::from_iter(places.into_values());
        places.sort_by_key(|place| {
            (place.cluster.is_none(), place.is_pinned, place.environment.is_some_and(is_production))
        });
        App { name, health: places.iter().map(|place| place.health).min().unwrap_or(Health::Removed), places }
    };
    apps.into_iter().map(app).collect()
}

/// It only orders the environments that no promotion does.
fn is_production(environment: &str) -> bool {
    environment.contains("prod")
}

impl<'a> Place<'a> {
    fn add(&mut self, report: &'a Report, state: &'a TargetState, holds: &[Pause]) {
        let health = health(report);
        if health < self.health {
            (self.health, self.target) = (health, &report.target);
        }
        if !report.is_authoritative() || health == Health::Removed {
            return;
        }
        for release in releases(report, state) {
            self.is_pinned |= release.is_pinned();
            self.runs.extend(release.deployed.iter().map(|commit| (commit, subject(commit, state))));
            self.next.extend(next(release, report));
        }
        let is_gate = |message: &String| report.facts.releases.iter().any(|it| it.gate.as_ref() == Some(message));
        let order = Pause::rollback_of(holds, &report.target);
        for finding in &report.findings {
            let is_wave = Code::WAVE_WAITING.is_of(finding) || Code::WAVE_HALTED.is_of(finding);
            let is_input = finding.waits && !Code::ROLLOUT_UNDER_WAY.is_of(finding) && !is_gate(&finding.message);
            if Code::ROLLED_BACK.is_of(finding) {
                let ordered = order.map(|order| format!("rolled back by {}: {}", order.by, order.reason));
                self.holds.insert(ordered.unwrap_or_else(|| finding.message.clone()));
            } else if is_wave || is_input {
                self.next.insert(finding.message.clone());
            }
        }
        let pause = Pause::holding(holds, &report.target).filter(|_| !report.dry_run);
        self.holds.extend(pause.map(|pause| format!("paused by {}: {}", pause.by, pause.reason)));
    }
}

fn releases<'a>(report: &'a Report, state: &'a TargetState) -> impl Iterator<Item = &'a Release> {
    report.facts.releases.iter().chain(&state.history.last_releases)
}

fn health(report: &Report) -> Health {
    let releases = &report.facts.releases;
    let has_deployed = releases.iter().any(|release| release.deployed.is_some());
    match report.status {
        Status::Skipped => Health::Removed,
        _ if report.shadowed => Health::InSync,
        _ if report.has_failed_rollout() || releases.iter().any(|release| release.failing) => Health::Failing,
        Status::Rejected => Health::Rejected,
        Status::Failed => Health::Unknown,
        _ if report.needs_attention() => Health::NeedsApproval,
        _ if report.has(Code::ROLLOUT_UNDER_WAY) || !report.dry_run && report.facts.awaits_verdict() => {
            Health::RollingOut
        }
        _ if has_deployed || !report.facts.images.is_empty() => Health::Healthy,
        _ if report.waits() => Health::Waiting,
        _ => Health::InSync,
    }
}

fn subject<'a>(commit: &Commit, state: &'a TargetState) -> Option<&'a str> {
    let outcome = state.history.outcomes.iter().find(|outcome| outcome.is_of_release(commit))?;
    Some(&outcome.change.commit()?.subject)
}

fn next(release: &Release, report: &Report) -> Option<String> {
    let promotion = report.facts.promotions.iter().find(|promotion| promotion.entry == release.entry);
    match (promotion, release.coming().filter(|_| !report.dry_run), &release.gate) {
        (Some(promotion), ..) => Some(format!("{} is ready to be promoted", promotion.to.short())),
        (None, Some(commit), None) => Some(commit.short().into()),
        (None, _, gate) => gate.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Owner;

    #[test]
    fn a_place_is_as_well_as_its_worst_target_and_hears_only_those_that_speak_for_it() {
        let report = |role: &str, code: Option<Code>| {
            let findings = Vec::from_iter(code.map(|code| code.finding("why")));
            let mut report = Report::new(Target::new(role, "prod/shop"), None, role != "deploy", Vec::new(), findings);
            report.owner = Some(Owner { app: "shop".into(), slack_channel: None, hears_of_deploys: false });
            report.shadowed = role == "shadowed";
            report.written_by = (role == "follower").then(|| "deploy".into());
            if role == "deploy" {
                let deployed = "a".repeat(40).parse().ok();
                report.facts.releases.push(Release { deployed, healthy: true, ..Release::default() });
            }
            report
        };
        for (role, code, expected) in [
            ("secret-sync", None, Health::Healthy),
            ("follower", Some(Code::ROLLOUT_FAILED), Health::Healthy),
            ("shadowed", Some(Code::INVALID_DATA), Health::Healthy),
            ("secret-sync", Some(Code::INVALID_DATA), Health::Rejected),
            ("secret-sync", Some(Code::UNREACHABLE), Health::Unknown),
            ("deploy", Some(Code::ROLLOUT_FAILED), Health::Failing),
            ("deploy", Some(Code::ROLLOUT_UNDER_WAY), Health::RollingOut),
            ("deploy", Some(Code::SOAKING), Health::Healthy),
        ] {
            let reports = [report("deploy", None), report(role, code)];
            let state = TargetState::default();
            let apps = all(reports.iter().map(|report| (report, &state)), &[]);
            assert_eq!((apps[0].places.len(), apps[0].health), (1, expected), "{role}");
        }
    }
}
