//! Dry runs of unmerged branches and merge requests. They have a queue and a mirror of their own, and trust only the head.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use tokio::{task::spawn_blocking, time::sleep};
use tracing::{Instrument, info, info_span, warn};

use super::{Bus, DesiredStateCache, Settings, next::Next};
use crate::{
    bus::{Delivery, Head, Lease, StoredPlan},
    framework::{DesiredState, Mode, Run, RunOptions, Trust},
    model::{Code, Commit, Finding, Report, Review, Summary, Target},
    repo::{Mirror, NoSuchRef, Purpose, Reference},
    schema::Schemas,
};

/// A forge may announce a ref a little before it serves it. After this many tries a branch is given up.
const MAX_TRIES: u32 = 4;
const MAX_LEFT_BEHIND: usize = 50;
const SUPERSESSION_CHECK: Duration = Duration::from_millis(250);

pub struct Previewer {
    bus: Bus,
    settings: Arc<Settings>,
    cache: Arc<DesiredStateCache>,
    /// The mirror of unmerged branches, which the first plan opens.
    unmerged: tokio::sync::OnceCell<Mirror>,
}

impl Previewer {
    pub fn new(bus: Bus, settings: Arc<Settings>, cache: Arc<DesiredStateCache>) -> Self {
        Self { bus, settings, cache, unmerged: Default::default() }
    }

    pub async fn run(&self, reference: &str, task: &Delivery, lease: &Lease) -> Result<Next> {
        if self.bus.head().await?.value.is_some_and(|head| !head.policy.agrees_with(&self.settings.policy)) {
            return Ok(Next::for_another_worker());
        }
        if lease.is_deadly() && !lease.has_new_task() {
            let finding =
                Code::WORKER_DIED.finding("each worker that has planned this branch has died, so it is given up");
            self.publish_failure(reference, finding).await?;
            return Ok(Next::GivenUp);
        }
        let Err(error) = self.plan_tip(reference, task).await else { return Ok(Next::Done) };
        if lease.failures() + 1 < MAX_TRIES {
            return Ok(Next::Retry);
        }
        warn!("giving up on a plan: {error:#}");
        if !error.is::<NoSuchRef>() {
            self.publish_failure(reference, Code::UNREACHABLE.finding(format!("{error:#}"))).await?;
        }
        Ok(Next::Done)
    }

    async fn publish_failure(&self, reference: &str, finding: Finding) -> Result<()> {
        let report = Report::new(Target::new(Target::GIT, reference), None, true, Vec::new(), vec![finding]);
        self.bus.publish_plan(&report).await
    }

    async fn plan_tip(&self, name: &str, task: &Delivery) -> Result<()> {
        let reference = Reference::full(name)?;
        let open = async || Mirror::open(&self.settings.config.git, self.settings.remote.clone(), Purpose::Unmerged);
        let mirror = self.unmerged.get_or_try_init(open).await?;
        let head = self.bus.head().await?.value.context("there is no head to trust yet")?;
        if !mirror.history().contains(&head.commit) {
            mirror.fetch(&self.settings.branch).await?;
        }
        let tip = mirror.fetch(&reference).await?;
        let (summary, review) = tokio::select! {
            planned = self.preview(mirror, &head, &reference, &tip) => planned?,
            newer = self.newer_tip(mirror, &reference, &tip, task) => {
                let summary = Summary { superseded_by: Some(newer?), ..Summary::new(tip.clone(), 0) };
                (summary, Review::default())
            }
        };
        info!(commit = tip.short(), counts = ?summary.counts, "planned {}", name.escape_debug());
        let plan = StoredPlan {
            summary: Summary { plan_of: Some(name.into()), ..summary },
            review: review.shortened(self.bus.max_report_bytes()),
        };
        self.bus.store_plan(&plan).await?;
        self.bus.publish_plan_summary(&plan.summary).await?;
        mirror.tidy().await.unwrap_or_else(|error| warn!("cannot pack the mirror of unmerged branches: {error:#}"));
        Ok(())
    }

    /// Waits until the ref is announced again and has moved, and returns its new tip.
    async fn newer_tip(&self, mirror: &Mirror, reference: &Reference, tip: &Commit, task: &Delivery) -> Result<Commit> {
        while !self.bus.is_replaced(task).await? {
            sleep(SUPERSESSION_CHECK).await;
        }
        loop {
            let newer = mirror.fetch(reference).await?;
            if newer != *tip {
                return Ok(newer);
            }
            sleep(SUPERSESSION_CHECK * 8).await;
        }
    }

    async fn preview(
        &self,
        mirror: &Mirror,
        head: &Head,
        reference: &Reference,
        tip: &Commit,
    ) -> Result<(Summary, Review)> {
        let trusted = self.cache.at(&head.commit).await?;
        let (base, desired_state) =
            branch_states(mirror, &head.commit, &trusted, tip, self.settings.schemas.clone()).await?;
        let targets: Vec<Target> = desired_state
            .affected_since(&base)
            .into_iter()
            .filter(|target| head.reconcilers.contains(&target.reconciler))
            .collect();
        let mut summary = Summary::new(tip.clone(), targets.len());
        // A worker may lack the credentials of a reconciler that it does not serve.
        let (ours, others): (Vec<_>, Vec<_>) = targets
            .into_iter()
            .partition(|target| target.is_catalog() || self.settings.reconcilers.contains(&target.reconciler));
        for target in others {
            summary.add_pending(target);
        }

        let trust = Trust::new(trusted);
        let worker = &self.settings.config.worker;
        let history = mirror.history();
        let run = Run {
            desired_state: &desired_state,
            commit: Some(tip),
            // Anyone can open a merge request from a fork, and a plan shows what is live.
            mode: if reference.is_branch() { Mode::Preview(&trust) } else { Mode::Check },
            brake: None,
            options: RunOptions { is_review: true, history: Some((&history, &head.commit)), ..RunOptions::default() },
            timeout: worker.run_timeout.0,
        };
        let report =
            async |target: Target| run.report_against(&base, &target).instrument(info_span!("plan", %target)).await;
        let mut reports = stream::iter(ours).map(report).buffer_unordered(worker.cluster_slots.get().into());
        let mut all = Vec::new();
        while let Some(report) = reports.next().await {
            *summary.counts.entry(report.status).or_default() += 1;
            let report = report.shortened(self.bus.max_report_bytes());
            self.bus.publish_plan(&report).await?;
            all.push(report);
        }
        summary.left_behind =
            desired_state.left_behind_since(&base, |target| head.reconcilers.contains(&target.reconciler));
        summary.left_behind.truncate(MAX_LEFT_BEHIND);
        let disrupting = Vec::from_iter(all.iter().filter(|report| report.replaces_pods).map(|it| it.target.clone()));
        let waves = desired_state.planned_waves(&disrupting, &self.settings.config.waves);
        let review = Review { waves, ..Review::of(all, summary.left_behind.clone()) };
        Ok((summary, review))
    }
}

/// The desired states of the merge base and of `tip`. A branch with no merge base is compared with the head.
async fn branch_states(
    mirror: &Mirror,
    head: &Commit,
    trusted: &DesiredState,
    tip: &Commit,
    schemas: Option<Arc<Schemas>>,
) -> Result<(DesiredState, DesiredState)> {
    let history = mirror.history();
    let head = head.clone();
    let trusted = trusted.clone();
    let tip = tip.clone();
    spawn_blocking(move || {
        let base = history.merge_base(&head, &tip)?.unwrap_or_else(|| head.clone());
        let own_before = trusted.moved(&history, Some(&head), &base)?;
        crate::template::as_unmerged(|| {
            let own_after = own_before.moved(&history, Some(&base), &tip)?;
            let [before, after] =
                [&own_before, &own_after].map(|state| state.under_rules_of(&trusted).judged_by(schemas.as_deref()));
            Ok((before, after.with_faults(own_after.hand_over_faults_since(&own_before))))
        })
    })
    .await?
}
