//! `trueup serve`: every role, in every process. There is no leader; whatever must happen once is a task under a lease.
//!
//! ```text
//! webhook, subject, timer ─▶ dispatch task ─▶ head and ledger ─▶ a task per target ─▶ report ─▶ summary
//! ```

mod brake;
mod bulkhead;
mod confirmation;
mod dispatch;
mod estates;
mod fight;
mod forge;
mod gauges;
mod http;
mod ingest;
mod intake;
mod merge_request;
mod pause;
mod plans;
mod record;
mod resync;
mod summary;
mod target;
mod trouble;
mod upkeep;
mod watch;
mod worker;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Result;
pub use estates::Estates;
use secrecy::SecretString;
use smol_str::SmolStr;
use tokio::{
    net::TcpListener,
    sync::{Mutex, OnceCell, SetOnce},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use crate::{
    bus::{Bus, Lane, Policy, Queue},
    clients::kube::Kube,
    config::Config,
    model::Target,
    reconcile::Estate,
    repo::{Mirror, Reference, Remote},
    schema::Schemas,
    telemetry::Metrics,
};

pub struct Settings {
    pub config: Config,
    pub remote: Remote,
    pub branch: Reference,
    /// The reconcilers that this process runs.
    pub reconcilers: Vec<SmolStr>,
    pub policy: Policy,
    /// Any one of them is accepted.
    pub webhook_secrets: Vec<SecretString>,
    /// What unmerged branches are judged by.
    pub schemas: Option<Arc<Schemas>>,
}

pub struct Engine {
    settings: Settings,
    started: jiff::Timestamp,
    bus: Bus,
    estates: Estates,
    /// The head, at most a second old. Only watches go by it; a run reads the head for itself.
    followed: tokio::sync::watch::Sender<Option<Followed>>,
    /// Opened by the first plan.
    unmerged: OnceCell<Mirror>,
    kube: Arc<Kube>,
    bulkheads: bulkhead::Bulkheads,
    confirmation: Mutex<confirmation::Confirmation>,
    metrics: Metrics,
    /// When the failing targets were last counted.
    census: Mutex<Option<tokio::time::Instant>>,
    /// Whether the broker had all streams and consumers when it was last looked at.
    is_prepared: AtomicBool,
    /// Why this process cannot do anything with what it was given.
    unusable: SetOnce<String>,
    draining: CancellationToken,
}

#[derive(Clone)]
struct Followed {
    estate: Estate,
    reconcilers: BTreeSet<SmolStr>,
}

/// What becomes of a task.
enum Next {
    Done,
    Again(Duration),
    /// It was not run, so its count of failures stands.
    NotNow(Duration),
    /// Again, after a delay that grows with each failure in a row.
    Retry,
    /// The same, with the delay already chosen.
    RetryIn(Duration),
}

impl Engine {
    /// Works until `draining` is cancelled, then lets running tasks finish.
    pub async fn serve(
        settings: Settings,
        bus: Bus,
        estates: Estates,
        kube: Arc<Kube>,
        listener: TcpListener,
        draining: CancellationToken,
    ) -> Result<()> {
        let engine = Arc::new(Self {
            bulkheads: bulkhead::Bulkheads::new(settings.config.worker.cluster_slots.get().into()),
            followed: Default::default(),
            unmerged: OnceCell::new(),
            confirmation: Mutex::default(),
            metrics: Metrics::new()?,
            census: Mutex::default(),
            is_prepared: false.into(),
            unusable: SetOnce::new(),
            started: jiff::Timestamp::now(),
            settings,
            bus,
            estates,
            kube,
            draining,
        });
        let tasks = TaskTracker::new();
        for queue in engine.queues() {
            tasks.spawn(intake::run(engine.clone(), queue, tasks.clone()));
        }
        tasks.spawn(engine.clone().share_watches(tasks.clone()));
        tasks.close();

        let drained = async {
            engine.draining.cancelled().await;
            info!("draining");
            if tokio::time::timeout(engine.settings.config.worker.drain_timeout.0, tasks.wait()).await.is_err() {
                warn!("some tasks did not finish in time; other workers will take them over");
            }
        };
        tokio::select! {
            () = drained => Ok(()),
            reason = engine.unusable.wait() => Err(anyhow::anyhow!("{reason}")),
            () = engine.keep_broker_prepared() => Ok(()),
            () = engine.follow_head() => Ok(()),
            () = engine.keep_mirror_tidy() => Ok(()),
            served = http::serve(engine.clone(), listener) => served,
        }
    }

    /// Dispatch comes last, so that by the time it can run, it sees all of this worker's reconcilers as served.
    fn queues(&self) -> Vec<Queue> {
        let reconcilers = self.settings.reconcilers.iter().cloned().chain([Target::CATALOG.into()]);
        let targets =
            reconcilers.flat_map(|name| [Lane::Resync, Lane::Changes].map(|lane| Queue::Targets(lane, name.clone())));
        let plans = self.settings.config.plans.enabled.then_some(Queue::Plans);
        targets.chain(plans).chain([Queue::Events, Queue::Summaries, Queue::Resync, Queue::Dispatch]).collect()
    }
}
