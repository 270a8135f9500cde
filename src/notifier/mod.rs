//! `trueup notify`, the reference bot. Any number may run; the one that holds the lease does the work.
//!
//! ```text
//! transitions ─▶ gathered for a few seconds ─▶ digest ─▶ Slack ─▶ what was said is stored ─▶ acknowledged
//! activity ────▶ Slack
//! summaries ───▶ commit statuses, and one comment on each merge request
//! ```

mod comment;
mod commit_status;
mod digest;
mod forge;
mod pipeline;
mod post;
mod slack;
mod text;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Result;
use secrecy::SecretString;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    bus::{Bus, Delivery, Queue, Subscription},
    clients::http::Http,
    config::{Config, Notify, Ui},
    model::CloudEvent,
    retry::Schedule,
};

/// No pull starts later than this after the first message, and a pull takes a second.
const GATHERING: Duration = Duration::from_secs(3);
const MAX_BATCH: usize = 5000;

pub struct Notifier {
    bus: Bus,
    settings: Notify,
    ui: Ui,
    /// Each of our comments starts with this, so that installations on one repository each keep their own.
    marker: String,
    /// How many messages were put off, since Slack or the forge did not take them.
    pub put_off: AtomicU64,
    /// How many messages were given up.
    pub dropped: AtomicU64,
    default_hook: Option<SecretString>,
    http: Http,
    draining: CancellationToken,
}

impl Notifier {
    pub fn new(bus: Bus, config: &Config, default_hook: Option<SecretString>, draining: CancellationToken) -> Self {
        let marker = format!("<!-- trueup {} -->", config.nats.prefix.replace('-', "_"));
        Self {
            bus,
            settings: config.notify.clone(),
            ui: config.ui.clone(),
            marker,
            put_off: 0.into(),
            dropped: 0.into(),
            default_hook,
            http: Http::default(),
            draining,
        }
    }

    /// Runs until the drain starts. Whatever goes wrong, it starts again from what the broker has stored.
    pub async fn run(&self) {
        let mut failures = 0;
        while !self.draining.is_cancelled() {
            match self.take_turn().await {
                Ok(()) => failures = 0,
                Err(error) => {
                    failures += 1;
                    warn!("{error:#}; trying again");
                }
            }
            self.draining.run_until_cancelled(sleep(Schedule::WATCH.delay(failures + 2))).await;
        }
    }

    async fn take_turn(&self) -> Result<()> {
        let Some(lease) = self.bus.notifier_lease().await? else { return Ok(()) };
        let work =
            async { tokio::try_join!(self.post_incidents(), self.post_activities(), self.set_commit_statuses()) };
        let outcome = lease.guard(None, Box::pin(work)).await;
        lease.release(0).await?;
        outcome.transpose()?;
        Ok(())
    }

    async fn put_off(&self, delivery: &Delivery, delay: Duration) -> Result<()> {
        self.put_off.fetch_add(1, Ordering::Relaxed);
        delivery.again_in(delay).await
    }

    fn count_dropped(&self) {
        self.dropped.fetch_add(1, Ordering::Relaxed);
    }

    async fn subscribe(&self, queue: Queue) -> Result<Subscription> {
        self.bus.prepare_consumers(std::slice::from_ref(&queue)).await?;
        info!("reading from the consumer {}", queue.consumer());
        Ok(self.bus.subscribe(queue))
    }

    /// Collects messages until a second passes with none. A message that cannot be decoded is dropped.
    async fn gather<T: serde::de::DeserializeOwned>(
        &self,
        subscription: &mut Subscription,
    ) -> Result<Vec<(Delivery, T)>> {
        let mut batch = Vec::new();
        let started = Instant::now();
        loop {
            let before = batch.len();
            subscription.pull(MAX_BATCH - before).await?;
            while let Some(delivery) = subscription.next().await? {
                match CloudEvent::data_of(delivery.payload()) {
                    Ok(data) => batch.push((delivery, data)),
                    Err(_) => {
                        warn!("passing over a message on {} that cannot be decoded", delivery.topic());
                        self.count_dropped();
                        delivery.done().await?;
                    }
                }
            }
            if batch.len() == before || batch.len() == MAX_BATCH || started.elapsed() > GATHERING {
                return Ok(batch);
            }
        }
    }
}
