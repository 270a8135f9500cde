//! The order in which namespaces get a change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::Target;

/// Each wave of production takes this many times as many namespaces as have proved the change.
const GROWTH: usize = 4;

/// The `servicePhase` of a namespace's environment. One that has none counts as production.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Dev,
    Stage,
    Prod,
}

/// A namespace's place in the order. Equal ones go by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    group: usize,
    pub phase: Phase,
    /// How many namespaces come before it in the promotion chain.
    depth: usize,
}

impl Rank {
    /// The production clusters that the team's own order does not name.
    const LAST_GROUP: usize = u16::MAX as usize;

    /// `position` is the place of the namespace's cluster in the team's own order. Dev and stage come first, unless
    /// that order names their clusters.
    pub fn new(phase: Phase, position: Option<usize>, depth: usize) -> Self {
        let group = match (position, phase) {
            (Some(position), _) => (position + 1).min(Self::LAST_GROUP - 1),
            (None, Phase::Prod) => Self::LAST_GROUP,
            (None, _) => 0,
        };
        Self { group, phase, depth }
    }
}

/// Returns the namespaces of the next wave. `candidates` are in order, and `proven` counts the production namespaces
/// that have baked.
pub(super) fn next_wave<'a>(candidates: impl Iterator<Item = (&'a str, Rank)>, proven: usize) -> BTreeSet<&'a str> {
    let mut candidates = candidates.peekable();
    let Some(&(_, first)) = candidates.peek() else { return BTreeSet::new() };
    let room = if first.group == Rank::LAST_GROUP { (GROWTH * proven).max(1) } else { usize::MAX };
    let mut wave = BTreeSet::new();
    let is_like_first = |rank: &Rank| rank.group == first.group && rank.phase == first.phase;
    for (namespace, _) in candidates.take_while(|(_, rank)| is_like_first(rank)) {
        if wave.len() < room {
            wave.insert(namespace);
        }
    }
    wave
}

/// The waves that `targets` go in, if each turns out healthy.
pub fn in_waves(mut targets: Vec<(Target, Rank)>) -> Vec<Vec<Target>> {
    targets.sort_by(|(one, its), (other, theirs)| {
        (its, one.namespace_path(), one).cmp(&(theirs, other.namespace_path(), other))
    });
    let mut waves = Vec::new();
    let mut proven = 0;
    while let Some(&(_, rank)) = targets.first() {
        let next = next_wave(targets.iter().map(|(target, rank)| (target.namespace_path(), *rank)), proven);
        let namespaces = BTreeSet::from_iter(next.into_iter().map(String::from));
        if rank.phase == Phase::Prod {
            proven += namespaces.len();
        }
        let wave = targets.extract_if(.., |(target, _)| namespaces.contains(target.namespace_path()));
        waves.push(wave.map(|(target, _)| target).collect());
    }
    waves
}
