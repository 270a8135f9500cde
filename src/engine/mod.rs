//! `trueup serve`: every role, in every process. There is no leader; whatever must happen once is a task under a lease.
//!
//! ```text
//! http ─▶ ingest ─▶ dispatch ─┐
//! watch, resync ──────────────┴▶ pull ─▶ worker ─▶ run ─▶ record ─▶ summary
//! ```

mod cache;
mod confirmation;
mod dispatch;
mod follow;
mod gauges;
mod http;
mod ingest;
mod line;
mod maintenance;
mod next;
mod preview;
mod probe;
mod pull;
mod record;
mod resync;
mod rotation;
mod run;
mod settings;
mod summary;
mod watch;
mod waves;
mod worker;

use std::sync::Arc;

use anyhow::{Result, anyhow};
pub use cache::DesiredStateCache;
use confirmation::Confirmation;
use dispatch::Dispatcher;
use follow::HeadFollower;
use gauges::Gauges;
use ingest::Ingest;
use maintenance::Maintenance;
use preview::Previewer;
use record::Recorder;
use resync::Resyncer;
pub use run::PauseFence;
use run::TargetRunner;
pub use settings::Settings;
use summary::Summariser;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};
use watch::Watcher;
use worker::Worker;

use crate::{
    bus::Bus,
    clients::{Clients, kube::Kube},
    telemetry::Metrics,
};

/// Works until `draining` is cancelled, then lets running tasks finish.
pub async fn serve(
    settings: Settings,
    bus: Bus,
    cache: DesiredStateCache,
    clients: Clients,
    listener: TcpListener,
    draining: CancellationToken,
) -> Result<()> {
    let settings = Arc::new(settings);
    let cache = Arc::new(cache);
    let metrics = Arc::new(Metrics::new()?);
    let recorder = Recorder { bus: bus.clone(), settings: settings.clone(), registry: cache.registry.clone() };
    let confirmation = Arc::new(Confirmation::new(bus.clone(), cache.clone(), draining.clone()));
    let follower = HeadFollower::new(cache.clone(), recorder.clone());
    let maintenance = Arc::new(Maintenance::new(bus.clone(), settings.clone(), confirmation.clone()));
    let ingest = Ingest { bus: bus.clone(), settings: settings.clone(), followed: follower.subscribe() };
    let worker = Arc::new(Worker {
        ingest: ingest.clone(),
        dispatcher: Dispatcher::new(cache.clone(), recorder.clone()),
        runner: TargetRunner::new(cache.clone(), recorder.clone(), confirmation.clone(), metrics.clone(), &clients),
        summariser: Summariser { bus: bus.clone(), settings: settings.clone(), cache: cache.clone() },
        previewer: Previewer::new(bus.clone(), settings.clone(), cache.clone()),
        resyncer: Resyncer { bus: bus.clone(), recorder, cache: cache.clone() },
        driver: waves::WaveDriver {
            bus: bus.clone(),
            kube: clients.kube.clone(),
            cache: cache.clone(),
            settings: settings.clone(),
        },
        prober: probe::Prober { bus: bus.clone(), draining: draining.clone() },
        bus: bus.clone(),
        metrics: metrics.clone(),
        draining: draining.clone(),
    });
    let watcher = Watcher::new(bus.clone(), settings.clone(), clients.kube, draining.clone());
    let poller = rotation::Poller { bus: bus.clone(), vault: clients.vault.clone(), settings: settings.clone() };
    let reads_vault = settings.reconcilers.iter().any(|name| cache.registry.follows_vault(name));
    let routes = http::Routes {
        gauges: Arc::new(Gauges::new(bus, cache.clone(), metrics)),
        maintenance: maintenance.clone(),
        cache: cache.clone(),
        draining: draining.clone(),
        ingest,
        confirmation,
    };

    let tasks = TaskTracker::new();
    for queue in settings.queues() {
        let puller = pull::Puller::new(worker.clone(), maintenance.clone(), cache.clone(), queue, &settings.config);
        tasks.spawn(puller.run(tasks.clone()));
    }
    tasks.spawn(watcher.run(follower.subscribe(), tasks.clone()));
    tasks.close();

    let drained = async {
        draining.cancelled().await;
        info!("draining");
        if tokio::time::timeout(settings.config.worker.drain_timeout.0, tasks.wait()).await.is_err() {
            warn!("some tasks did not finish in time; other workers will take them over");
        }
    };
    tokio::select! {
        () = drained => Ok(()),
        reason = worker.dispatcher.unusable.wait() => Err(anyhow!("{reason}")),
        () = maintenance.keep_broker_prepared() => Ok(()),
        () = maintenance.keep_mirror_tidy(&cache.mirror) => Ok(()),
        () = follower.run() => Ok(()),
        () = worker.runner.keep_tidy() => Ok(()),
        () = maintenance.keep_showing_presence() => Ok(()),
        () = poller.run(), if reads_vault && settings.config.vault.polls_per_second > 0 => Ok(()),
        () = clients.vault.keep_token_alive() => Ok(()),
        () = routes.serve(listener) => Ok(()),
    }
}
