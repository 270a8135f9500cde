//! Lets a change that replaces pods through in waves, so that a bad one stops at the first namespace that it breaks.
//!
//! All of it is pure. A target asks [`Waves`] before it replaces pods, and a job of the engine calls
//! [`Rollout::advance`] with what it has seen of each member.

mod cause;
mod member;
mod news;
mod order;
mod pods;
mod rollout;
mod staging;
#[cfg(test)]
mod tests;
mod wording;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    cause::{Basis, Cause},
    member::{Member, MemberState, Observation},
    news::{Turn, WaveNews, listed},
    order::{Phase, Rank, in_waves},
    pods::{Disruption, Pods},
    rollout::{Halt, NewChange, Rollout},
    staging::{Disrupted, Kept, LastChange, WaveState},
};
use crate::model::Target;

/// The changes of one app that are going out, or are halted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waves {
    pub app: String,
    pub rollouts: Vec<Rollout>,
    /// What bots have yet to be told.
    pub untold: Vec<WaveNews>,
}

impl Waves {
    /// The rollout that brings `cause` to `target`.
    pub fn of(&self, cause: &Cause, target: &Target) -> Option<&Rollout> {
        self.rollouts.iter().find(|rollout| rollout.cause.includes(cause) && rollout.member(target).is_some())
    }

    /// Whether a change has to go in waves. A change to one namespace does not, unless it would bring an earlier change
    /// along that is still going out.
    pub fn are_needed(&self, cause: &Cause, audience: &[Target]) -> bool {
        let has_several_namespaces =
            audience.iter().any(|target| target.namespace_path() != audience[0].namespace_path());
        has_several_namespaces || self.rollouts.iter().any(|rollout| rollout.is_overtaken_by(cause, audience))
    }

    /// Opens a rollout at its first wave. It takes the place of the rollouts that it overtakes.
    pub fn open(&mut self, change: NewChange, now: Timestamp) {
        let targets = Vec::from_iter(change.audience.iter().map(|(target, _)| target.clone()));
        let overtaken = self.rollouts.extract_if(.., |rollout| rollout.is_overtaken_by(&change.cause, &targets));
        let rollout = Rollout::open(&change, overtaken.collect(), now);
        self.rollouts.push(rollout);
    }

    /// A namespace that is failing has nothing to lose, so it waits for no wave.
    pub fn let_failing_in(&mut self, causes: &[Cause], target: &Target) {
        for rollout in &mut self.rollouts {
            let is_wanted = causes.iter().any(|cause| rollout.cause.includes(cause));
            if is_wanted && rollout.halt.is_none() {
                rollout.let_in_at_once(target);
            }
        }
    }

    /// Returns the `causes` that have not been let into `target`, each with its rollout.
    pub fn holding_back<'a>(&'a self, causes: &'a [Cause], target: &Target) -> Vec<(&'a Cause, &'a Rollout)> {
        let with_rollout = causes.iter().filter_map(|cause| Some((cause, self.of(cause, target)?)));
        with_rollout.filter(|(_, rollout)| !rollout.admits(target)).collect()
    }

    /// Lets the rest of every change through at once. Returns the namespaces that were still waiting.
    pub fn proceed(&mut self, by: &str) -> Vec<String> {
        let mut spared = Vec::new();
        for rollout in self.rollouts.iter_mut().filter(|rollout| rollout.proceeded_by.is_none()) {
            spared.extend(rollout.unreached().into_iter().map(String::from));
            self.untold.push(rollout.proceed(by));
        }
        spared.sort();
        spared.dedup();
        spared
    }
}
