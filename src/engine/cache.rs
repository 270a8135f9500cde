//! This process's own copy of the desired state: a mirror, and the desired states of the last few commits.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
};
use tracing::{Instrument, info_span};

use crate::{
    framework::{DesiredState, Registry},
    model::{Commit, Target},
    repo::{Mirror, Reference},
};

const KEPT: usize = 3;

pub struct DesiredStateCache {
    pub(super) mirror: Mirror,
    branch: Reference,
    pub(super) registry: Arc<Registry>,
    /// The newest first.
    recent: watch::Sender<VecDeque<(Commit, DesiredState)>>,
    loading: Mutex<()>,
}

impl DesiredStateCache {
    pub fn new(mirror: Mirror, branch: Reference, registry: Arc<Registry>) -> Self {
        Self { mirror, branch, registry, recent: watch::Sender::default(), loading: Mutex::new(()) }
    }

    /// Every reconciler that this build can work out targets for.
    pub(super) fn reconcilers(&self) -> impl Iterator<Item = &'static str> {
        self.registry.names().chain([Target::CATALOG])
    }

    pub(super) fn is_loaded(&self) -> bool {
        !self.recent.borrow().is_empty()
    }

    /// Fetches if the mirror lacks the commit, and reads only what differs from the last one.
    pub(super) async fn at(&self, commit: &Commit) -> Result<DesiredState> {
        if let Some(desired_state) = self.cached(commit) {
            return Ok(desired_state);
        }
        let _alone = self.loading.lock().await;
        if let Some(desired_state) = self.cached(commit) {
            return Ok(desired_state);
        }
        if !self.mirror.history().contains(commit) {
            self.mirror.fetch(&self.branch).await?;
            ensure!(
                self.mirror.history().contains(commit),
                "commit {commit} is no longer on branch {}",
                self.branch.name()
            );
        }
        let loaded = self.load(commit.clone()).instrument(info_span!("load")).await;
        match &loaded {
            Ok(desired_state) => self.recent.send_modify(|recent| {
                recent.push_front((commit.clone(), desired_state.clone()));
                recent.truncate(KEPT);
            }),
            Err(damage) => self.mirror.rebuild(damage).await,
        }
        loaded
    }

    /// Like [`Self::at`] without the fetch. `None` if a force push has taken the commit away.
    pub(super) async fn if_held(&self, commit: &Commit) -> Result<Option<DesiredState>> {
        let is_held = self.cached(commit).is_some() || self.mirror.history().contains(commit);
        Ok(if is_held { Some(self.at(commit).await?) } else { None })
    }

    pub(super) fn is_last_fetched(&self, commit: &Commit) -> bool {
        self.mirror.holds(&self.branch, commit)
    }

    /// False also if the mirror cannot tell.
    pub(super) async fn is_ancestor(&self, commit: &Commit, of: &Commit) -> bool {
        let (history, commit, of) = (self.mirror.history(), commit.clone(), of.clone());
        spawn_blocking(move || history.merge_base(&commit, &of).is_ok_and(|base| base == Some(commit)))
            .await
            .unwrap_or(false)
    }

    fn cached(&self, commit: &Commit) -> Option<DesiredState> {
        self.recent.borrow().iter().find(|(known, _)| known == commit).map(|(_, desired_state)| desired_state.clone())
    }

    async fn load(&self, commit: Commit) -> Result<DesiredState> {
        let (history, registry, last) =
            (self.mirror.history(), self.registry.clone(), self.recent.borrow().front().cloned());
        spawn_blocking(move || match last.filter(|(base, _)| history.contains(base)) {
            Some((base, desired_state)) => desired_state.moved(&history, Some(&base), &commit),
            None => DesiredState::empty(registry).moved(&history, None, &commit),
        })
        .await?
    }
}
