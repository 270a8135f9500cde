//! Every stream, bucket and consumer, with the reason for each setting that matters.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use async_nats::jetstream::{
    consumer::{AckPolicy, DeliverPolicy, pull},
    stream::{Config, DiscardPolicy, RetentionPolicy},
};
use futures::TryStreamExt;
use smol_str::SmolStr;

use super::{
    Bus, Lane, Queue,
    bucket::Bucket,
    lease,
    names::{DEAD_LETTERS, EVENTS, RESULTS, TASKS},
};

/// A reconciler that no worker has served for this long stops getting tasks.
const UNSERVED_AFTER: Duration = Duration::from_secs(3600);

/// A task that is worked on says so every two seconds. One that comes again too early finds its lease taken.
const TASK_ACK_WAIT: Duration = Duration::from_secs(5);

impl Bus {
    /// Creates what is missing, in the order given. It is safe to repeat, and to run in several processes at once.
    pub async fn prepare(&self, queues: &[Queue]) -> Result<()> {
        for config in self.streams() {
            let name = config.name.clone();
            self.prepare_stream(config).await.with_context(|| format!("cannot set up the stream {name}"))?;
        }
        self.prepare_consumers(queues).await
    }

    pub async fn prepare_consumers(&self, queues: &[Queue]) -> Result<()> {
        for queue in queues {
            let (deliver_policy, inactive_threshold) = match queue {
                // A first start tells what is wrong now, and not all that has been.
                Queue::Transitions => (DeliverPolicy::LastPerSubject, Duration::ZERO),
                Queue::FinishedSummaries | Queue::Activities => (DeliverPolicy::New, Duration::ZERO),
                _ => (DeliverPolicy::All, UNSERVED_AFTER),
            };
            let config = pull::Config {
                deliver_policy,
                durable_name: Some(queue.consumer()),
                filter_subject: self.names.subject(queue.filter()),
                ack_policy: AckPolicy::Explicit,
                ack_wait: if queue.stream() == TASKS { TASK_ACK_WAIT } else { lease::LIFETIME },
                max_deliver: -1,
                // Delayed tasks count as pending, so with a limit the failing targets would starve the healthy ones.
                max_ack_pending: -1,
                inactive_threshold,
                ..pull::Config::default()
            };
            let stream = self.jetstream.get_stream_no_info(self.names.store(queue.stream())).await?;
            let consumer = queue.consumer();
            stream
                .get_or_create_consumer(&consumer, config)
                .await
                .with_context(|| format!("cannot set up the consumer {consumer}"))?;
        }
        Ok(())
    }

    /// Returns the reconcilers of `known` that some worker takes tasks for.
    pub async fn served<'a>(&self, known: impl Iterator<Item = &'a str>) -> Result<BTreeSet<SmolStr>> {
        let tasks = self.jetstream.get_stream_no_info(self.names.store(TASKS)).await?;
        let consumers: Vec<String> =
            tasks.consumer_names().try_collect().await.context("cannot list the task consumers")?;
        let is_served = |name: &SmolStr| consumers.contains(&Queue::Targets(Lane::Changes, name.clone()).consumer());
        Ok(known.map(SmolStr::new).filter(is_served).collect())
    }

    /// Replicas, retention and sizes are only ever raised, so that one worker with default settings cannot cost data.
    async fn prepare_stream(&self, wanted: Config) -> Result<()> {
        let stream = self.jetstream.get_or_create_stream(wanted.clone()).await?;
        let found = stream.cached_info().config.clone();
        let used = stream.cached_info().state.bytes.cast_signed();
        // The server would cut a stream that has had no size down to its new one.
        let least_bytes =
            if found.max_bytes <= 0 && wanted.discard == DiscardPolicy::New { 2 * used } else { found.max_bytes };
        let missing = wanted.subjects.iter().filter(|subject| !found.subjects.contains(subject));
        let raised = Config {
            num_replicas: found.num_replicas.max(wanted.num_replicas),
            max_age: if found.max_age.is_zero() { found.max_age } else { found.max_age.max(wanted.max_age) },
            subjects: found.subjects.iter().chain(missing).cloned().collect(),
            max_bytes: wanted.max_bytes.max(least_bytes),
            discard: wanted.discard,
            ..found.clone()
        };
        if raised != found {
            self.jetstream.update_stream(raised).await?;
        }
        Ok(())
    }

    fn streams(&self) -> Vec<Config> {
        let retention = self.settings.retention.0;
        let share = |percent: i64| self.settings.max_bytes / 100 * percent;
        let stream = |name: &str, percent, families: &[&str]| Config {
            max_bytes: share(percent),
            name: self.names.store(name),
            subjects: families.iter().map(|family| self.names.subject(format_args!("{family}.>"))).collect(),
            num_replicas: self.settings.replicas,
            ..Config::default()
        };
        // A bucket is made as a plain stream, since the client cannot create one on server 2.9. Direct gets stay off,
        // because they can be stale.
        let bucket = |bucket: Bucket<'_>, percent| Config {
            max_bytes: share(percent),
            name: bucket.stream_name(),
            subjects: vec![bucket.subject(">")],
            num_replicas: self.settings.replicas,
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            duplicate_window: retention.min(Duration::from_secs(5)),
            allow_rollup: true,
            deny_delete: true,
            ..Config::default()
        };
        vec![
            Config {
                retention: RetentionPolicy::WorkQueue,
                max_age: retention,
                discard: DiscardPolicy::New,
                ..stream(EVENTS, 3, &["events"])
            },
            // A new task replaces its target's old one, so bursts merge. A full stream drops no other target's.
            Config {
                retention: RetentionPolicy::WorkQueue,
                max_messages_per_subject: 1,
                discard: DiscardPolicy::New,
                ..stream(TASKS, 6, &["tasks"])
            },
            Config {
                max_age: retention,
                ..stream(
                    RESULTS,
                    50,
                    &["results", "errors", "summaries", "plans", "transitions", "promotions", "activity", "waves"],
                )
            },
            Config { max_age: retention, max_messages: 1000, ..stream(DEAD_LETTERS, 1, &["dead-letters"]) },
            // Leases have no age limit, because expiry that races a write has let replicas diverge.
            bucket(self.leases(), 3),
            bucket(self.state(), 2),
            bucket(self.target_states(), 20),
            // This bucket is made here, so that the notifier needs no right to create streams.
            bucket(self.notes(), 2),
            Config { max_age: retention, ..bucket(self.ledgers(), 12) },
            Config { max_age: Duration::from_secs(60), ..bucket(self.heartbeats(), 1) },
        ]
    }
}
