//! This process's own copy of the desired state: a mirror, and the desired states of the last few commits.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::timeout,
};
use tracing::{Instrument, info_span};

use crate::{
    framework::{DesiredState, Registry},
    model::{Commit, Target},
    repo::{Mirror, Reference},
};

const KEPT: usize = 3;
const EARLIER_KEPT: usize = 8;
/// A fetch of the head that takes longer leaves the tasks to the workers that have it.
const FETCH_PATIENCE: Duration = Duration::from_secs(1);

pub struct DesiredStateCache {
    pub(super) mirror: Mirror,
    branch: Reference,
    pub(super) registry: Arc<Registry>,
    /// The desired states of the last few heads, the newest first.
    recent: watch::Sender<VecDeque<(Commit, DesiredState)>>,
    /// The desired states that targets are kept at while they wait for a wave, or are rolled back. The last used comes
    /// first.
    earlier: Mutex<VecDeque<(Commit, DesiredState)>>,
    loading: Mutex<()>,
    /// A fetch has taken longer than [`FETCH_PATIENCE`], and is still going on.
    is_stuck: watch::Sender<bool>,
}

impl DesiredStateCache {
    pub fn new(mirror: Mirror, branch: Reference, registry: Arc<Registry>) -> Self {
        Self {
            mirror,
            branch,
            registry,
            recent: watch::Sender::default(),
            earlier: Mutex::default(),
            loading: Mutex::new(()),
            is_stuck: watch::Sender::new(false),
        }
    }

    /// Every reconciler that this build can work out targets for.
    pub(super) fn reconcilers(&self) -> impl Iterator<Item = &'static str> {
        self.registry.names().chain([Target::CATALOG])
    }

    pub(super) fn is_loaded(&self) -> bool {
        !self.recent.borrow().is_empty()
    }

    /// Returns the desired state at `commit`. It fetches if the mirror lacks the commit, and reads only the files that
    /// differ from the last one.
    pub(super) async fn at(&self, commit: &Commit) -> Result<DesiredState> {
        if let Some(desired_state) = self.cached(commit) {
            return Ok(desired_state);
        }
        let _alone = self.loading.lock().await;
        if let Some(desired_state) = self.cached(commit) {
            return Ok(desired_state);
        }
        if !self.mirror.history().contains(commit) {
            Box::pin(self.fetch()).await?;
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

    async fn fetch(&self) -> Result<Commit> {
        struct UnstickOnDrop<'a>(&'a watch::Sender<bool>);

        impl Drop for UnstickOnDrop<'_> {
            fn drop(&mut self) {
                self.0.send_replace(false);
            }
        }

        let mut fetch = std::pin::pin!(self.mirror.fetch(&self.branch));
        if let Ok(tip) = timeout(FETCH_PATIENCE, &mut fetch).await {
            return tip;
        }
        self.is_stuck.send_replace(true);
        let _unstick = UnstickOnDrop(&self.is_stuck);
        fetch.await
    }

    /// Works like [`Self::at`], but returns `None` as soon as the fetch is stuck. The fetch goes on for the next
    /// caller.
    pub(super) async fn unless_stuck(self: &Arc<Self>, commit: &Commit) -> Result<Option<DesiredState>> {
        if let Some(desired_state) = self.cached(commit) {
            return Ok(Some(desired_state));
        }
        let cache = self.clone();
        let commit = commit.clone();
        let mut is_stuck = self.is_stuck.subscribe();
        tokio::select! {
            loaded = tokio::spawn(async move { cache.at(&commit).await }.in_current_span()) => loaded?.map(Some),
            _ = is_stuck.wait_for(|is_stuck| *is_stuck) => Ok(None),
        }
    }

    pub(super) async fn until_unstuck(&self) {
        self.is_stuck.subscribe().wait_for(|is_stuck| !is_stuck).await.ok();
    }

    /// The head that this process had before `commit`, if it still has both.
    pub(super) fn head_before(&self, commit: &Commit) -> Option<Commit> {
        let recent = self.recent.borrow();
        recent.iter().map(|(known, _)| known).skip_while(|known| *known != commit).nth(1).cloned()
    }

    /// Works like [`Self::at`] without the fetch. Returns `None` if a force push has taken the commit away.
    pub(super) async fn if_held(&self, commit: &Commit) -> Result<Option<DesiredState>> {
        let is_held = self.cached(commit).is_some() || self.mirror.history().contains(commit);
        if !is_held {
            return Ok(None);
        }
        Ok(Some(self.at(commit).await?))
    }

    /// Works like [`Self::if_held`], for a commit that is no longer the head and must not push the head out of the
    /// cache.
    pub(super) async fn earlier(&self, commit: &Commit) -> Result<Option<DesiredState>> {
        if let Some(desired_state) = self.cached(commit) {
            return Ok(Some(desired_state));
        }
        let mut earlier = self.earlier.lock().await;
        let known = earlier.iter().position(|(known, _)| known == commit).and_then(|position| earlier.remove(position));
        let desired_state = match known {
            Some((_, desired_state)) => desired_state,
            None if self.mirror.history().contains(commit) => self.load(commit.clone()).await?,
            None => return Ok(None),
        };
        earlier.push_front((commit.clone(), desired_state.clone()));
        earlier.truncate(EARLIER_KEPT);
        Ok(Some(desired_state))
    }

    pub(super) fn is_last_fetched(&self, commit: &Commit) -> bool {
        self.mirror.holds(&self.branch, commit)
    }

    /// The answer is also false if the mirror cannot tell.
    pub(super) async fn is_ancestor(&self, commit: &Commit, of: &Commit) -> bool {
        let history = self.mirror.history();
        let commit = commit.clone();
        let of = of.clone();
        spawn_blocking(move || history.merge_base(&commit, &of).is_ok_and(|base| base == Some(commit)))
            .await
            .unwrap_or(false)
    }

    fn cached(&self, commit: &Commit) -> Option<DesiredState> {
        self.recent.borrow().iter().find(|(known, _)| known == commit).map(|(_, desired_state)| desired_state.clone())
    }

    async fn load(&self, commit: Commit) -> Result<DesiredState> {
        let history = self.mirror.history();
        let registry = self.registry.clone();
        let last = self.recent.borrow().front().cloned();
        spawn_blocking(move || match last.filter(|(base, _)| history.contains(base)) {
            Some((base, desired_state)) => desired_state.moved(&history, Some(&base), &commit),
            None => {
                let loaded = DesiredState::empty(registry).moved(&history.reopened()?, None, &commit)?;
                Ok(loaded.indexed())
            }
        })
        .await?
    }
}
