//! The present versions of what runs have read. One list of a whole cluster, or one question to a repository, answers for
//! all the targets of a resync. Nothing here comes from a watch, so an event that was missed hides nothing.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, PoisonError},
    time::Duration,
};

use anyhow::Result;
use smol_str::SmolStr;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use crate::{
    clients::kube::{Access, Kube, Stamp},
    reads::{Collection, Version},
    repo::{Mirror, Reference, Remote},
};

/// After this long without a question, an answer is dropped.
const IDLE: Duration = Duration::from_secs(30);
/// A git server that takes longer is left to the runs, which report it.
const GIT_PATIENCE: Duration = Duration::from_secs(10);

pub struct LiveVersions {
    kube: Arc<Kube>,
    /// The lists of whole clusters, by access, `apiVersion` and plural.
    lists: AnswerCache<(Access, SmolStr, SmolStr), Listing>,
    branches: AnswerCache<(Remote, Reference), Option<Option<Version>>>,
}

/// Each method gives `None` if it cannot tell. One that takes `since` answers as of some later moment.
impl LiveVersions {
    pub fn new(kube: Arc<Kube>) -> Self {
        Self { kube, lists: AnswerCache::default(), branches: AnswerCache::default() }
    }

    /// Each caller fetches at most one page. So a huge cluster with few targets costs little more than their runs would.
    pub async fn objects(
        &self,
        since: Instant,
        access: &Access,
        of: &Collection,
        name: Option<&str>,
    ) -> Option<Version> {
        let Collection(_, api_version, plural, namespace) = of;
        let slot = self.lists.slot((access.clone(), api_version.clone(), plural.clone()));
        let mut answer = slot.lock().await;
        let listing = answer.begun_after(since);
        if let Paging::Open(start) = &listing.paging {
            match self.kube.stamps(access, api_version, plural, start).await {
                Ok((stamps, next)) => listing.add(&stamps, next),
                // The token may have rights in single namespaces only. Any other cause is for the runs to report.
                Err(_) => listing.paging = Paging::Failed,
            }
        }
        listing.version(namespace, name)
    }

    pub async fn kinds(&self, access: &Access) -> Option<Version> {
        Some(self.kube.discovery(access, |_| true).await.ok()?.version)
    }

    pub async fn branch(&self, since: Instant, git: &Mirror, remote: &Remote, branch: &Reference) -> Option<Version> {
        let slot = self.branches.slot((remote.clone(), branch.clone()));
        let mut answer = slot.lock().await;
        let tip = answer.begun_after(since);
        if tip.is_none() {
            let asked = timeout(GIT_PATIENCE, git.tip_at(remote, branch)).await;
            *tip = Some(asked.ok().and_then(Result::ok).map(Version::of));
        }
        tip.flatten()
    }

    /// Drops the answers that nobody asks for any more. It never returns.
    pub async fn keep_forgetting(&self) {
        loop {
            sleep(IDLE).await;
            self.lists.forget_idle();
            self.branches.forget_idle();
        }
    }
}

#[derive(Default)]
struct Listing {
    paging: Paging,
    /// The versions by namespace and name. The entry without a name stands for all objects of the namespace.
    versions: HashMap<(SmolStr, Option<SmolStr>), Version>,
}

enum Paging {
    /// More pages follow. The text is the continue token of the next one.
    Open(String),
    Whole,
    Failed,
}

impl Default for Paging {
    fn default() -> Self {
        Self::Open(String::new())
    }
}

impl Listing {
    fn add(&mut self, stamps: &[Stamp], next: String) {
        for stamp in stamps {
            let version = stamp.version();
            let all = self.versions.entry((stamp.namespace.clone(), None)).or_default();
            *all = all.with(version);
            self.versions.insert((stamp.namespace.clone(), Some(stamp.name.clone())), version);
        }
        self.paging = if next.is_empty() { Paging::Whole } else { Paging::Open(next) };
    }

    fn version(&self, namespace: &str, name: Option<&str>) -> Option<Version> {
        if !matches!(self.paging, Paging::Whole) {
            return None;
        }
        let found = self.versions.get(&(namespace.into(), name.map(SmolStr::from)));
        Some(found.copied().unwrap_or_default())
    }
}

#[derive(Default)]
struct Answer<T> {
    begun: Option<Instant>,
    value: T,
}

impl<T: Default> Answer<T> {
    /// Returns the value, which is reset first if its read began before `since`.
    fn begun_after(&mut self, since: Instant) -> &mut T {
        if self.begun.is_none_or(|begun| begun < since) {
            *self = Self { begun: Some(Instant::now()), value: T::default() };
        }
        &mut self.value
    }
}

type Slot<T> = Arc<Mutex<Answer<T>>>;

/// Each slot comes with when it was last asked for.
struct AnswerCache<K, T>(std::sync::Mutex<HashMap<K, (Instant, Slot<T>)>>);

impl<K, T> Default for AnswerCache<K, T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Eq + Hash, T: Default> AnswerCache<K, T> {
    fn slot(&self, key: K) -> Slot<T> {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (asked, slot) = slots.entry(key).or_insert_with(|| (Instant::now(), Slot::default()));
        *asked = Instant::now();
        slot.clone()
    }

    fn forget_idle(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, (asked, _)| asked.elapsed() < IDLE);
    }
}
