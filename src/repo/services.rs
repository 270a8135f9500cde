//! The repositories of services. Each is mirrored once, and shared by all targets that deploy from it.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, anyhow};
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use super::{History, Mirror, NoSuchRef, Purpose, Reference, Remote, SpareToken, mirror::GitFailed};
use crate::{
    config,
    model::Commit,
    reads::{self, Source, Version},
    slots,
};

/// An open mirror holds files open. One that is closed stays on disk.
const MAX_IDLE_MIRRORS: usize = 64;

const MAX_REMEMBERED_REFS: usize = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unreachable(String),
}

struct Fetched {
    outcome: Result<Commit, FetchError>,
    /// Whoever asked before this moment can share the outcome.
    serves_until: Instant,
    /// The name of the spare token. A failure says nothing about a fetch with another.
    token: Option<String>,
}

struct Service {
    mirror: Mirror,
    last: Mutex<HashMap<Reference, Fetched>>,
}

impl Service {
    async fn tip(
        &self,
        remote: &Remote,
        reference: &Reference,
        asked: Instant,
        since: Option<Instant>,
        spare: Option<SpareToken<'_>>,
    ) -> Result<Commit, FetchError> {
        let token = spare.as_ref().map(|spare| spare.name.clone());
        let mut last = self.last.lock().await;
        if let Some(commit) = reference.commit()
            && self.mirror.holds(reference, &commit)
        {
            return Ok(commit);
        }
        let mut tip_before = None;
        if let Some(fetched) = last.get(reference) {
            let is_recent_enough = since.is_some_and(|since| since <= fetched.serves_until);
            if is_recent_enough
                && let Ok(tip) = &fetched.outcome
                && self.mirror.holds(reference, tip)
            {
                return Ok(tip.clone());
            }
            if asked <= fetched.serves_until && fetched.token == token {
                return fetched.outcome.clone();
            }
            tip_before = fetched.outcome.clone().ok();
        }

        let started = Instant::now();
        let outcome = self.fetch(reference, spare).await.map_err(|error| {
            if error.is::<NoSuchRef>() {
                FetchError::NotFound(format!("{remote} has no `{}`", reference.name()))
            } else {
                FetchError::Unreachable(format!("{error:#}"))
            }
        });
        let is_down = matches!(outcome, Err(FetchError::Unreachable(_)));
        let serves_until = if is_down { Instant::now() } else { started };
        last.insert(reference.clone(), Fetched { outcome: outcome.clone(), serves_until, token });
        if last.len() > MAX_REMEMBERED_REFS {
            last.retain(|known, _| known == reference);
        }
        // The first fetch of a mirror leaves nothing to tidy.
        let has_grown = match (&outcome, tip_before) {
            (Ok(tip), Some(before)) => *tip != before,
            (Ok(_), None) => last.len() > 1,
            (Err(_), _) => false,
        };
        if has_grown && let Err(error) = self.mirror.tidy().await {
            warn!("cannot pack the mirror of {remote}: {error:#}");
        }
        outcome
    }

    /// Git's own credentials come first, so that what they cover never depends on the spare token.
    async fn fetch(&self, reference: &Reference, spare: Option<SpareToken<'_>>) -> Result<Commit> {
        let failure = match self.mirror.fetch(reference).await {
            Err(error) if error.is::<GitFailed>() => error,
            outcome => return outcome,
        };
        let Some(spare) = spare else { return Err(failure) };
        let token = spare.read.await.map_err(|why| anyhow!("{failure:#}; {why}"))?;
        let fetched = self.mirror.fetch_with(reference, Some(&token)).await;
        fetched.map_err(|error| error.context(format!("even with {}", spare.name)))
    }
}

/// A commit of a service's repository, whose mirror stays ours for as long as this lives.
pub struct Checkout {
    pub commit: Commit,
    pub history: History,
    service: Arc<Service>,
}

impl Checkout {
    /// Throws the mirror away, since its files cannot be read. The next checkout fetches anew.
    pub async fn discard(&self, damage: &anyhow::Error) {
        let mut last = self.service.last.lock().await;
        last.clear();
        self.service.mirror.rebuild(damage).await;
    }
}

pub struct Services {
    settings: config::Git,
    purpose: Purpose,
    open: Mutex<HashMap<Remote, Arc<Service>>>,
}

impl Services {
    pub fn new(settings: &config::Git) -> Self {
        Self { settings: settings.clone(), purpose: Purpose::Service, open: Mutex::default() }
    }

    /// These mirrors are for repositories that only unmerged data names. They share no copy with the others.
    pub fn without_credentials(settings: &config::Git) -> Self {
        Self { purpose: Purpose::Anonymous, ..Self::new(settings) }
    }

    /// These mirrors are for finding out which commit descends from which. Their checkouts have no files.
    pub fn without_files(settings: &config::Git) -> Self {
        Self { purpose: Purpose::CommitsOnly, ..Self::new(settings) }
    }

    /// A branch is as it was at some moment after `since`, or else after this call. Callers share a fetch where that
    /// allows.
    /// If it stood at `settled` when it was last fetched, it is taken to be there still.
    pub async fn checkout(
        &self,
        remote: &Remote,
        reference: &Reference,
        since: Option<Instant>,
        settled: Option<&Commit>,
        spare: Option<SpareToken<'_>>,
    ) -> Result<Checkout, FetchError> {
        let asked = Instant::now();
        let service = self.service(remote).await.map_err(|error| FetchError::Unreachable(format!("{error:#}")))?;
        // The mirror is asked before the lock is taken, since a fetch that hangs would hold the lock.
        let commit = match reference.commit().or(settled.cloned()) {
            Some(held) if service.mirror.holds(reference, &held) => held,
            _ => slots::waiting_for(remote.identity(), service.tip(remote, reference, asked, since, spare)).await?,
        };
        if reference.is_branch() {
            reads::note(Source::Branch(remote.identity().into(), reference.name().into()), Version::of(&commit));
        }
        Ok(Checkout { commit, history: service.mirror.history(), service: service.clone() })
    }

    async fn service(&self, remote: &Remote) -> Result<Arc<Service>> {
        let mut open = self.open.lock().await;
        if let Some(service) = open.get(remote) {
            return Ok(service.clone());
        }
        if open.len() >= MAX_IDLE_MIRRORS {
            open.retain(|_, service| Arc::strong_count(service) > 1);
        }
        let mirror = Mirror::open(&self.settings, remote.clone(), self.purpose)?;
        Ok(open.entry(remote.clone()).or_insert(Arc::new(Service { mirror, last: Mutex::default() })).clone())
    }
}
