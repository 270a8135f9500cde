//! Workers with a live subscriber, and the printing of figures.

use std::time::{Duration, Instant};

use async_nats::Subscriber;
use futures::{StreamExt, future::join_all};
use serde_json::Value;

use crate::support::{
    bot::Bot,
    nats::Broker,
    site::{Served, Site},
};

pub struct Rig {
    pub served: Served,
    messages: Subscriber,
}

impl Rig {
    /// Returns once every target has reported, and no task is left.
    pub async fn start(site: Site, workers: usize) -> Self {
        let broker = Broker::start("").await;
        let bot = Bot::connect(&broker.url()).await;
        let mut summaries = bot.client.subscribe("trueup.summaries.*").await.unwrap();
        let workers = join_all((0..workers).map(|_| site.worker(&broker))).await;
        summaries.next().await.unwrap();
        bot.idle().await;
        let messages = bot.client.subscribe("trueup.results.>").await.unwrap();
        bot.client.flush().await.unwrap();
        Self { served: Served { workers, bot, broker, site }, messages }
    }

    /// Waits for the next result that `is_it`.
    pub async fn result(&mut self, is_it: impl Fn(&Value) -> bool) {
        let found = async {
            while !is_it(
                &serde_json::from_slice::<Value>(&self.messages.next().await.unwrap().payload).unwrap()["data"],
            ) {}
        };
        tokio::time::timeout(Duration::from_secs(120), found).await.expect("the result never came");
    }

    /// From the webhook to the report of `reconciler` at that commit.
    pub async fn time_push(&mut self, commit: &str, reconciler: &str) -> Duration {
        let started = Instant::now();
        self.served.workers[0].announce(commit).await;
        self.result(|report| report["commit"] == commit && report["reconciler"] == reconciler).await;
        started.elapsed()
    }

    /// Of the first worker.
    pub fn memory(&self, field: &str) -> f64 {
        memory(self.served.workers[0].process.id(), field).unwrap()
    }
}

/// `VmHWM` or `VmRSS`, in MiB. `None` once the process has ended.
pub fn memory(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.split_once(field)?.1.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// In milliseconds.
pub fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

pub fn print(work: &str, figure: String, baseline: String, holds: bool) {
    println!("{} {work:58} {figure:22} {baseline}", if holds { "holds " } else { "MISSES" });
}
