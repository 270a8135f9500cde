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
    time::{Instant, sleep},
};

use crate::{
    bus::Bus,
    clients::kube::{Access, Kube, Stamp},
    reads::{Collection, Version},
    repo::{Mirror, Reference, Remote},
};

/// After this long without a question, an answer is dropped. None is given for longer than `LIFETIME`.
const IDLE: Duration = Duration::from_secs(30);
const LIFETIME: Duration = Duration::from_secs(300);

pub struct Survey {
    bus: Bus,
    kube: Arc<Kube>,
    /// By `apiVersion` and plural.
    lists: Shared<(Access, SmolStr, SmolStr), Listing>,
    branches: Shared<(Remote, Reference), Option<Option<Version>>>,
}

/// Each method answers as of some moment after the task with the sequence number `task` was stored, or gives `None`.
impl Survey {
    pub fn new(bus: Bus, kube: Arc<Kube>) -> Self {
        Self { bus, kube, lists: Shared::default(), branches: Shared::default() }
    }

    /// Each caller fetches at most one page. So a huge cluster with few targets costs little more than their runs would.
    pub async fn objects(&self, task: u64, access: &Access, of: &Collection, name: Option<&str>) -> Option<Version> {
        let Collection(_, api_version, plural, namespace) = of;
        let slot = self.lists.slot((access.clone(), api_version.clone(), plural.clone()));
        let mut answer = slot.lock().await;
        let listing = answer.for_task(task, &self.bus).await.ok()?;
        if let Progress::Open(start) = &listing.progress {
            match self.kube.stamps(access, api_version, plural, start).await {
                Ok((stamps, next)) => listing.add(&stamps, next),
                // The token may have rights in single namespaces only. Any other cause is for the runs to report.
                Err(_) => listing.progress = Progress::Failed,
            }
        }
        listing.version(namespace, name)
    }

    pub async fn branch(&self, task: u64, git: &Mirror, remote: &Remote, branch: &Reference) -> Option<Version> {
        let slot = self.branches.slot((remote.clone(), branch.clone()));
        let mut answer = slot.lock().await;
        let tip = answer.for_task(task, &self.bus).await.ok()?;
        if tip.is_none() {
            *tip = Some(git.tip_at(remote, branch).await.ok().map(Version::of));
        }
        tip.flatten()
    }

    /// Never ends.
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
    progress: Progress,
    /// By namespace, and by name or else for all of the namespace.
    versions: HashMap<(SmolStr, Option<SmolStr>), Version>,
}

enum Progress {
    /// With where the next page begins.
    Open(String),
    Whole,
    Failed,
}

impl Default for Progress {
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
        self.progress = if next.is_empty() { Progress::Whole } else { Progress::Open(next) };
    }

    fn version(&self, namespace: &str, name: Option<&str>) -> Option<Version> {
        let found = self.versions.get(&(namespace.into(), name.map(SmolStr::from)));
        matches!(self.progress, Progress::Whole).then(|| found.copied().unwrap_or_default())
    }
}

#[derive(Default)]
struct Answer<T> {
    /// When it was begun, and the last task that had been stored by then. That needs no agreement between clocks.
    begun: Option<(Instant, u64)>,
    value: T,
}

impl<T: Default> Answer<T> {
    /// Starts again if it is older than the task.
    async fn for_task(&mut self, task: u64, bus: &Bus) -> Result<&mut T> {
        if self.begun.is_none_or(|(at, last_task)| last_task < task || at.elapsed() > LIFETIME) {
            *self = Self { begun: Some((Instant::now(), bus.last_task_sequence().await?)), value: T::default() };
        }
        Ok(&mut self.value)
    }
}

type Slot<T> = Arc<Mutex<Answer<T>>>;

/// Each slot comes with when it was last asked for.
struct Shared<K, T>(std::sync::Mutex<HashMap<K, (Instant, Slot<T>)>>);

impl<K, T> Default for Shared<K, T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Eq + Hash, T: Default> Shared<K, T> {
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
