//! The job that takes an app's changes from one wave to the next. It comes again for as long as one is going out.

mod observe;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use tracing::info;

use self::observe::Observer;
use super::{cache::DesiredStateCache, next::Next, settings::Settings};
use crate::{
    bus::{Bus, Hold, Lane, Pause, Selection, TargetState, Trigger},
    clients::kube::Kube,
    framework::PodReplacement,
    model::{Activity, ActivityKind, Target},
    waves::{MemberState, Observation, Rollout, Turn, WaveNews, Waves},
};

const SHORTEST_REST: Duration = Duration::from_millis(300);
const REST_PER_MEMBER: Duration = Duration::from_millis(20);
/// A halted change waits for a person.
const HALTED_REST: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;
const CLUSTER_DOWN: Observation = Observation::Unreachable { is_cluster_down: true };

pub struct WaveDriver {
    pub bus: Bus,
    pub kube: Arc<Kube>,
    pub cache: Arc<DesiredStateCache>,
    pub settings: Arc<Settings>,
}

/// The targets to wake once the waves are stored.
#[derive(Default)]
struct Wakes {
    urgent: Vec<Target>,
    /// These targets still wait, and only the words of their reports are out of date.
    outdated: Vec<Target>,
}

impl WaveDriver {
    pub async fn run(&self, app: &str) -> Result<Next> {
        let (stored, head, holds) = tokio::try_join!(self.bus.waves(app), self.bus.head(), self.bus.pauses())?;
        let Some(before) = stored.value else { return Ok(Next::Done) };
        if !before.untold.is_empty() {
            return self.publish_news(&before).await;
        }
        let head = head.value.context("there is no head")?;
        if !head.policy.agrees_with(&self.settings.policy) {
            return Ok(Next::for_another_worker());
        }
        let desired_state = self.cache.at(&head.commit).await?;
        let mut waves = Waves { rollouts: Vec::new(), ..before.clone() };
        let mut wakes = Wakes::default();
        let is_on = desired_state.wave_order(app, &self.settings.config.waves).is_some() && !head.policy.dry_run;
        let observer = Observer {
            kube: &self.kube,
            registry: &self.cache.registry,
            desired_state: &desired_state,
            head: &head,
            holds: &holds,
        };
        for mut rollout in before.rollouts.iter().cloned() {
            if !is_on {
                wakes.urgent.extend(waiting_targets(&rollout));
                continue;
            }
            let mut seen = self.observe(&observer, &rollout).await?;
            rollout.leave_to_newer(&before.rollouts, &mut seen);
            let is_mended = self.is_mended(&rollout).await?;
            let advance = rollout.advance(&seen, is_mended, Timestamp::now());
            let has_moved_on = !advance.let_in.is_empty() || advance.news.iter().any(|news| news.turn != Turn::Wave);
            wakes.urgent.extend(advance.let_in);
            wakes.urgent.extend(rollout.nudge(Timestamp::now()));
            if has_moved_on {
                wakes.outdated.extend(rollout.pending_targets());
            }
            waves.untold.extend(advance.news);
            if advance.is_over {
                wakes.outdated.extend(unreachable_targets(&rollout, &seen));
            } else {
                waves.rollouts.push(rollout);
            }
        }
        if waves != before && !self.bus.swap_waves(stored.revision, &waves).await? {
            return Ok(Next::Again(Duration::ZERO));
        }
        wakes.outdated.retain(|target| !wakes.urgent.contains(target));
        self.bus.wake_all(Lane::Changes, Trigger::Wave, wakes.urgent).await?;
        self.bus.wake_all(Lane::Resync, Trigger::Wave, wakes.outdated).await?;
        if !waves.untold.is_empty() {
            return self.publish_news(&waves).await;
        }
        let next_look = waves.rollouts.iter().map(time_to_next_look).min();
        Ok(next_look.map_or(Next::Done, Next::Again))
    }

    async fn observe(&self, observer: &Observer<'_>, rollout: &Rollout) -> Result<Vec<Observation>> {
        let targets = Vec::from_iter(rollout.members.iter().map(|member| member.target.clone()));
        let states = self.bus.states_of(&targets).await?;
        let reports = states.iter().flatten().filter_map(|state| state.report.as_ref());
        let down = BTreeSet::from_iter(reports.filter_map(observe::cluster_that_is_down));
        let mut each = Vec::new();
        for (target, state) in targets.iter().zip(&states) {
            // When a cluster is back, its namespaces must still go in order, so none is let in meanwhile.
            each.push(if self.cache.registry.cluster_of(target).is_some_and(|cluster| down.contains(cluster)) {
                std::future::ready(CLUSTER_DOWN).boxed()
            } else {
                observer.observe(rollout, target, state.as_ref()).boxed()
            });
        }
        let mut seen: Vec<_> = stream::iter(each).buffered(AT_ONCE).collect().await;
        self.share_outages(&targets, &mut seen);
        Ok(seen)
    }

    /// A member that waits makes no requests, so only a look at another member's pods shows that its cluster is down.
    fn share_outages(&self, targets: &[Target], seen: &mut [Observation]) {
        let registry = &self.cache.registry;
        let unanswered = targets.iter().zip(&*seen).filter(|(_, seen)| **seen == CLUSTER_DOWN);
        let down = BTreeSet::from_iter(unanswered.filter_map(|(target, _)| registry.cluster_of(target)));
        for (target, seen) in targets.iter().zip(seen) {
            let is_pending = matches!(seen, Observation::Unseen | Observation::Waiting);
            if is_pending && registry.cluster_of(target).is_some_and(|cluster| down.contains(cluster)) {
                *seen = CLUSTER_DOWN;
            }
        }
    }

    /// Whether the namespace that has halted the change is well again, and has had another change or a rerun for that.
    async fn is_mended(&self, rollout: &Rollout) -> Result<bool> {
        let Some(halt) = &rollout.halt else { return Ok(false) };
        let is_well = rollout.member(&halt.failed).is_some_and(|member| member.standing == MemberState::Healthy);
        if !is_well {
            return Ok(false);
        }
        let has_changed = |state: &TargetState| {
            let Some(report) = &state.report else { return false };
            // The halt may have been noticed only after the other change.
            let since = if rollout.member(&report.target).is_some() { halt.at } else { rollout.opened };
            state.last_change().map(|change| change.at).max(report.facts.rerun_at) > Some(since)
        };
        Ok(self.bus.neighbours(&halt.failed).await?.iter().any(has_changed))
    }

    /// Publishes the untold news, and then clears it. A crash before the end repeats a message, and loses none.
    async fn publish_news(&self, waves: &Waves) -> Result<Next> {
        for news in &waves.untold {
            info!(app = waves.app, wave = news.wave, "{}: {:?}", news.change.to_string().escape_debug(), news.turn);
            self.bus.publish_wave(news).await?;
            let is_its_halted_rollout = |rollout: &&Rollout| rollout.opened == news.opened && rollout.halt.is_some();
            if news.turn == Turn::Halted
                && let Some(rollout) = waves.rollouts.iter().find(is_its_halted_rollout)
            {
                self.handle_halt(rollout, news).await?;
            }
        }
        self.bus.change_waves(&waves.app, |stored| stored.untold.retain(|news| !waves.untold.contains(news))).await?;
        Ok(Next::Again(Duration::ZERO))
    }

    /// Records the halt, and rolls a change that has failed back if the settings ask for that.
    async fn handle_halt(&self, rollout: &Rollout, news: &WaveNews) -> Result<()> {
        let release = rollout.release_command();
        let has_failed = release.is_none();
        let rolls_back = has_failed && self.settings.config.waves.roll_back;
        let activity = Activity {
            target: news.failed.as_deref().map(globset::escape),
            reason: Some(rollout.summary()),
            targets: rollout.unreached().into_iter().take(Activity::MAX_NAMED).map(String::from).collect(),
            undo: (has_failed && !rolls_back).then(|| rollout.undo_command()),
            release,
            owner: Some(rollout.owner.clone()),
            cluster: news.failed.as_ref().and_then(|failed| failed.split('/').next()).map(String::from),
            ..Activity::new(ActivityKind::Halt, "trueup")
        };
        self.bus.record_activity(&activity).await?;
        if rolls_back { self.roll_back(rollout).await } else { Ok(()) }
    }

    async fn roll_back(&self, rollout: &Rollout) -> Result<()> {
        for member in rollout.members.iter().filter(|member| member.standing != MemberState::RolledBack) {
            let Some(state) = self.bus.target_state(&member.target).await? else { continue };
            let Some((report, change)) = state.report.as_ref().zip(state.last_change()) else { continue };
            let is_judged = self.cache.registry.replaces_pods(&member.target.reconciler) == PodReplacement::Judged;
            // A deploy goes back by its own record. Any other target has to be told what to undo.
            let undo = if is_judged { None } else { Some(&change.undo) };
            if !rollout.has_brought(&member.target, change) || undo.is_some_and(|undo| undo.is_empty()) {
                continue;
            }
            let selection = Selection::exactly(&member.target);
            let order =
                Pause::new(Hold::Rollback, selection, "trueup".into(), rollout.summary()).rolling_back(report, undo);
            self.bus.add_pause(&order).await?;
            self.bus.wake_all(Lane::Changes, Trigger::Command, vec![member.target.clone()]).await?;
        }
        Ok(())
    }
}

/// `seen` has one observation for each member, in their order.
fn unreachable_targets(rollout: &Rollout, seen: &[Observation]) -> Vec<Target> {
    let unreachable =
        rollout.members.iter().zip(seen).filter(|(_, seen)| matches!(seen, Observation::Unreachable { .. }));
    unreachable.map(|(member, _)| member.target.clone()).collect()
}

fn waiting_targets(rollout: &Rollout) -> impl Iterator<Item = Target> {
    rollout.members.iter().filter(|member| member.standing == MemberState::Waiting).map(|member| member.target.clone())
}

/// The end of a bake is met exactly.
fn time_to_next_look(rollout: &Rollout) -> Duration {
    let members = u32::try_from(rollout.members.len()).unwrap_or(u32::MAX);
    let shortest = if rollout.halt.is_some() { HALTED_REST } else { SHORTEST_REST };
    let rest = shortest.max(REST_PER_MEMBER * members);
    let until_baked = rollout.due().and_then(|due| Timestamp::now().duration_until(due).try_into().ok());
    until_baked.map_or(rest, |left| rest.min(left))
}
