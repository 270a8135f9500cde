//! The waves of one `apply`. It keeps their order and their bake, and stops an app's change at its first failure.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep};

use super::{Admission, Applier, brake::joined};
use crate::{
    config::Config,
    framework::PodHealth,
    model::{Code, Report, Status, Target},
    status::text::Escaped,
    waves::{Pods, listed},
};

const POLL: Duration = Duration::from_millis(500);

impl Applier<'_> {
    /// Holds the waves after a target that has the change already and has failed with it, since an earlier `apply` may
    /// have stopped there. The held targets are taken out of `waiting`, and their reports are returned. `rejected` has
    /// the targets that this `apply` could not bring the change to.
    pub async fn held_by_earlier_waves(
        &self,
        waves: &[Vec<Target>],
        rejected: &BTreeSet<Target>,
        waiting: &mut BTreeMap<Target, Report>,
    ) -> Vec<Report> {
        let waiting_in = |waves: &[Vec<Target>], waiting: &BTreeMap<Target, Report>| {
            Vec::from_iter(waves.iter().flatten().filter(|target| waiting.contains_key(target)).cloned())
        };
        for (position, wave) in waves.iter().enumerate() {
            let present = waiting_in(&waves[position..=position], waiting);
            let later = waiting_in(&waves[position + 1..], waiting);
            let has_change_already = |target: &&Target| {
                present.iter().all(|other| other.namespace_path() != target.namespace_path())
                    && later.iter().any(|other| other.reconciler == target.reconciler)
            };
            for target in wave.iter().filter(has_change_already) {
                let health = self.run.desired_state.pod_health(self.kube, target, &Pods::default()).await;
                if rejected.contains(target) || matches!(health, PodHealth::Failing(_)) {
                    let reports = later.iter().filter_map(|other| waiting.remove(other));
                    return reports.map(|report| held(report, target.namespace_path())).collect();
                }
            }
        }
        Vec::new()
    }

    /// Applies each app's targets in waves, and apps do not wait for one another. `waiting` has the first report of
    /// each target that would replace pods.
    pub async fn in_waves(
        &self,
        mut waiting: BTreeMap<Target, Report>,
        run: impl AsyncFn(&Target, &Admission) -> Report,
        config: &Config,
    ) -> Vec<Report> {
        let planned = self.run.desired_state.in_waves(waiting.keys(), &config.waves);
        let mut take = |wave: &Vec<Target>| Vec::from_iter(wave.iter().filter_map(|target| waiting.remove(target)));
        let mut apps = Vec::new();
        for (app, bake, waves) in &planned {
            apps.push((&**app, *bake, Vec::from_iter(waves.iter().map(&mut take))));
        }
        // The targets that are left go at once.
        apps.push(("", Duration::ZERO, vec![waiting.into_values().collect()]));
        let slots = config.worker.slots.get().into();
        let each = apps.into_iter().map(|(app, bake, waves)| self.roll_out(app, waves, bake, &run, slots));
        join_all(each).await.concat()
    }

    async fn roll_out(
        &self,
        app: &str,
        waves: Vec<Vec<Report>>,
        bake: Duration,
        run: &impl AsyncFn(&Target, &Admission) -> Report,
        slots: usize,
    ) -> Vec<Report> {
        let mut reports = Vec::new();
        let mut failed = None::<String>;
        let count = waves.len();
        for (number, wave) in (1..).zip(waves) {
            if let Some(failed) = &failed {
                reports.extend(wave.into_iter().map(|report| held(report, failed)));
                continue;
            }
            if count > 1 {
                let names = Vec::from_iter(wave.iter().map(|report| report.target.namespace_path()));
                anstream::eprintln!("{}: wave {number} of {count}: {}", Escaped(app), Escaped(&listed(&names)));
            }
            let writes = stream::iter(&wave).map(|first| self.write(&first.target, run));
            let written: Vec<_> = writes.buffered(slots).collect().await;
            let is_last = number == count;
            let watched = written.into_iter().map(async |(report, pods)| match pods {
                Some(pods) if !is_last => self.watch(report, &pods, bake, run).await,
                _ => {
                    let has_passed = report.status != Status::Rejected || report.has(Code::ROLLOUT_FAILED);
                    (report, has_passed)
                }
            });
            for (report, has_passed) in join_all(watched).await {
                if !has_passed && failed.is_none() {
                    failed = Some(report.target.namespace_path().to_owned());
                }
                reports.push(report);
            }
        }
        reports
    }

    /// Applies one target. Returns its report, and the pods that have to prove the change. Pods that were failing
    /// before prove nothing.
    async fn write(
        &self,
        target: &Target,
        run: &impl AsyncFn(&Target, &Admission) -> Report,
    ) -> (Report, Option<Pods>) {
        let closed = Admission::new(false);
        let report = run(target, &closed).await;
        let Some(pods) = closed.asked.into_inner() else { return (report, None) };
        let before = self.run.desired_state.pod_health(self.kube, target, &pods).await;
        let report = run(target, &Admission::new(true)).await;
        match before {
            PodHealth::Failing(_) | PodHealth::Unreadable(_) => (report, None),
            _ => (report, Some(pods)),
        }
    }

    /// Watches the pods until they have baked or failed. Returns the report, and whether the next wave may follow.
    async fn watch(
        &self,
        mut report: Report,
        pods: &Pods,
        bake: Duration,
        run: &impl AsyncFn(&Target, &Admission) -> Report,
    ) -> (Report, bool) {
        let target = report.target.clone();
        let mut healthy_since = None;
        loop {
            if report.status.is_error() || report.status == Status::Held {
                let is_paused = report.has(Code::PAUSED);
                return (report, is_paused);
            }
            let health = self.run.desired_state.pod_health(self.kube, &target, pods).await;
            // Only a further run takes a deploy past its migration, and notes its health.
            if report.facts.awaits_verdict() && !report.has(Code::ROLLOUT_PAUSED) {
                sleep(POLL).await;
                report.findings.retain(|finding| !finding.waits);
                report = joined(report, run(&target, &Admission::new(true)).await);
                continue;
            }
            match health {
                PodHealth::NoPods => return (report, true),
                PodHealth::Healthy => {
                    let since = healthy_since.get_or_insert_with(Instant::now);
                    if since.elapsed() >= bake {
                        return (report, true);
                    }
                    sleep(POLL).await;
                }
                PodHealth::RollingOut => sleep(POLL).await,
                PodHealth::Failing(finding) | PodHealth::Unreadable(finding) => {
                    let failure = Report::new(target.clone(), None, false, Vec::new(), vec![finding]);
                    report = joined(report.clone(), Report { facts: report.facts, ..failure });
                }
            }
        }
    }
}

fn held(mut report: Report, failed: &str) -> Report {
    report.findings.retain(|finding| !Code::WAVE_WAITING.is_of(finding));
    let halt =
        Code::WAVE_HALTED.finding(format!("the change is halted, because it has not turned out healthy in {failed}"));
    report.findings.push(halt.help("mend that, and run `apply` again"));
    Report { status: if report.status.is_error() { report.status } else { Status::Held }, ..report }
}
