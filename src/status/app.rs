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

/// The health of an app in one place. The variants are in order, the worst first.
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
    /// The places, in the order in which a commit reaches them.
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
    /// The target that is worst off.
    pub target: &'a Target,
    /// A commit gets here by a promotion.
    #[serde(skip)]
    is_pinned: bool,
}

pub fn all<'a>(reports: impl Iterator<Item = (&'a Report, &'a TargetState)> + Clone, holds: &[Pause]) -> Vec<App<'a>> {
    let environments = environments(reports.clone());
    let mut apps = BTreeMap::<&str, BTreeMap<_, Place<'_>>>::new();
    for (report, state) in reports.filter(|(report, _)| report.written_by.is_none()) {
        let Some(app) = report.app() else { continue };
        let environment = environments.get(report.target.namespace_path()).copied();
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

/// Returns the environment of each namespace that has a release, by `CLUSTER/NAMESPACE`.
fn environments<'a>(reports: impl Iterator<Item = (&'a Report, &'a TargetState)>) -> BTreeMap<&'a str, &'a str> {
    let mut environments = BTreeMap::new();
    for (report, state) in reports.filter(|(report, _)| report.cluster.is_some()) {
        let Some(release) = releases(report, state).find(|release| !release.url.is_empty()) else { continue };
        let home = report.target.namespace_path();
        // Without environments, only the names of the namespaces tell stage from production.
        let namespace = home.split_once('/').map(|(_, namespace)| namespace);
        if let Some(name) = release.environment.as_deref().or(namespace) {
            environments.insert(home, name);
        }
    }
    environments
}

/// This guess only orders the environments that no promotion orders.
fn is_production(environment: &str) -> bool {
    environment.contains("prod")
}

impl<'a> Place<'a> {
    fn add(&mut self, report: &'a Report, state: &'a TargetState, holds: &[Pause]) {
        let health = health(report);
        if health < self.health {
            self.health = health;
            self.target = &report.target;
        }
        if !report.is_authoritative() || health == Health::Removed {
            return;
        }
        for release in releases(report, state) {
            self.is_pinned |= release.has_commit_ref();
            if let Some(commit) = &release.deployed {
                self.runs.insert(commit, subject(commit, state));
            }
            if let Some(next) = next_step(release, report) {
                self.next.insert(next);
            }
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
        if !report.dry_run
            && let Some(pause) = Pause::holding(holds, &report.target)
        {
            self.holds.insert(format!("paused by {}: {}", pause.by, pause.reason));
        }
    }
}

fn releases<'a>(report: &'a Report, state: &'a TargetState) -> impl Iterator<Item = &'a Release> {
    report.facts.releases.iter().chain(&state.history.last_releases)
}

/// The first rule that applies decides.
fn health(report: &Report) -> Health {
    let releases = &report.facts.releases;
    let is_failing = report.has_failed_rollout() || releases.iter().any(|release| release.failing);
    let is_rolling_out = report.has(Code::ROLLOUT_UNDER_WAY) || (!report.dry_run && report.facts.awaits_verdict());
    let has_workload = releases.iter().any(|release| release.deployed.is_some()) || !report.facts.images.is_empty();
    if report.status == Status::Skipped {
        Health::Removed
    } else if report.shadowed {
        Health::InSync
    } else if is_failing {
        Health::Failing
    } else if report.status == Status::Rejected {
        Health::Rejected
    } else if report.status == Status::Failed {
        Health::Unknown
    } else if report.needs_attention() {
        Health::NeedsApproval
    } else if is_rolling_out {
        Health::RollingOut
    } else if has_workload {
        Health::Healthy
    } else if report.waits() {
        Health::Waiting
    } else {
        Health::InSync
    }
}

fn subject<'a>(commit: &Commit, state: &'a TargetState) -> Option<&'a str> {
    let outcome = state.history.outcomes.iter().find(|outcome| outcome.is_of_release(commit))?;
    Some(&outcome.change.commit()?.subject)
}

/// Says what an entry waits for: a promotion, a gate, or the deploy of a commit.
fn next_step(release: &Release, report: &Report) -> Option<String> {
    if let Some(promotion) = report.facts.promotions.iter().find(|promotion| promotion.entry == release.entry) {
        return Some(format!("{} is ready to be promoted", promotion.to.short()));
    }
    if let Some(gate) = &release.gate {
        return Some(gate.clone());
    }
    if report.dry_run {
        return None;
    }
    release.coming().map(|commit| commit.short().into())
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
