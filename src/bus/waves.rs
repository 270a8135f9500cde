//! Where each app's changes have got to.

use anyhow::Result;

use super::{Bus, Job, Stored, names::of_waves as key};
use crate::waves::Waves;

pub(super) const PATTERN: &str = "waves.>";

impl Bus {
    pub async fn waves(&self, app: &str) -> Result<Stored<Waves>> {
        self.state().get_or_skip(&key(app)).await
    }

    /// Stores the waves if they are still at `revision`, and returns whether they were.
    pub async fn swap_waves(&self, revision: u64, waves: &Waves) -> Result<bool> {
        Ok(self.state().swap(&key(&waves.app), revision, waves).await?.is_some())
    }

    /// `change` is called again if someone else changes the waves at the same time.
    pub async fn change_waves<T>(&self, app: &str, change: impl Fn(&mut Waves) -> T) -> Result<T> {
        self.state().change(&key(app), change).await
    }

    /// Returns the waves of every app that has a change going out, sorted by app.
    pub async fn all_waves(&self) -> Result<Vec<Waves>> {
        let stored = self.state().entries::<Waves>(PATTERN).await?.into_iter().filter_map(|stored| stored.value);
        let mut all = Vec::from_iter(stored.filter(|waves| !waves.rollouts.is_empty()));
        all.sort_by(|one, other| one.app.cmp(&other.app));
        Ok(all)
    }

    pub async fn wake_waves(&self, app: &str) -> Result<()> {
        self.wake(&Job::Waves { app: app.into() }).await
    }
}
