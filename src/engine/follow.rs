//! Follows the stored head, and loads each new one: for the watches, and so that the first task need not wait for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use smol_str::SmolStr;
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::{cache::DesiredStateCache, record::Recorder};
use crate::{bus::Head, framework::DesiredState, retry::Schedule};

const INTERVAL: Duration = Duration::from_secs(1);

/// The head, at most a second old. Only wake-ups go by it; a run reads the head for itself.
#[derive(Clone)]
pub struct Followed {
    pub desired_state: DesiredState,
    pub reconcilers: BTreeSet<SmolStr>,
}

pub struct HeadFollower {
    cache: Arc<DesiredStateCache>,
    recorder: Recorder,
    followed: watch::Sender<Option<Followed>>,
}

impl HeadFollower {
    pub fn new(cache: Arc<DesiredStateCache>, recorder: Recorder) -> Self {
        Self { cache, recorder, followed: watch::Sender::default() }
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Followed>> {
        self.followed.subscribe()
    }

    pub async fn run(&self) {
        let bus = &self.recorder.bus;
        let mut last = None;
        let mut epoch = None;
        let mut failures = 0;
        loop {
            // A failure of the broker, or of a first fetch, is reported where it is met.
            let head = bus.head().await.ok().and_then(|stored| stored.value);
            // A pause can only be put back by a worker that has seen it.
            bus.pauses().await.ok();
            if let Some(head) = &head {
                self.note_epoch(head, &mut epoch).await;
            }
            let head = head.filter(|head| head.policy.has_source_of(&self.recorder.settings.policy));
            let head = head.map(|head| (head.commit, head.reconcilers));
            if let Some((commit, reconcilers)) = head.filter(|head| last.as_ref() != Some(head)) {
                match self.cache.at(&commit).await {
                    Ok(desired_state) => {
                        self.followed.send_replace(Some(Followed { desired_state, reconcilers: reconcilers.clone() }));
                        last = Some((commit, reconcilers));
                        failures = 0;
                    }
                    Err(error) => {
                        failures += 1;
                        warn!("{error:#}");
                        sleep(Schedule::FAILURE.delay(failures)).await;
                    }
                }
            }
            sleep(if last.is_some() { INTERVAL } else { Schedule::REQUEST.delay(1) }).await;
        }
    }

    /// A new epoch means that the broker has lost its data. It becomes the known one only once that has been reported.
    async fn note_epoch(&self, head: &Head, known: &mut Option<String>) {
        let epoch = &head.generation.epoch;
        if known.as_ref() == Some(epoch) {
            return;
        }
        if known.is_none() || self.recorder.report_lost_state(head).await.is_ok() {
            *known = Some(epoch.clone());
        }
    }
}
