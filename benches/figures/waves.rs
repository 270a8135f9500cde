//! What waves cost: the time between two of them, and a change to one namespace.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use crate::{
    rig::{median, print},
    support::{
        fleet::{self, Fleet, SAAS},
        site::Served,
        until,
    },
};

const BAKE: Duration = Duration::from_secs(1);

pub async fn cost() {
    let without = {
        let (mut served, _servers) = at_rest("enabled = false").await;
        one_namespace(&mut served).await
    };
    let (mut served, (fleet, _registry)) = at_rest("bake = '1s'").await;
    let with = one_namespace(&mut served).await;
    let baseline = format!("{:.2}x the same with waves off ({without:.0} ms)", with / without);
    print("a parameter of one namespace, push to summary", format!("{with:.0} ms"), baseline, with <= 1.1 * without);

    let mut gaps = Vec::new();
    for round in 1..=5 {
        Fleet::set_parameter(&served.site, &round.to_string());
        let commit = served.push().await.0;
        until("the last wave", async || {
            let ended = served.bot.matching("waves.till", json!({"turn": "ended"})).await;
            ended.iter().any(|heard| heard.data()["change"]["commit"] == commit)
        })
        .await;
        let mut time = async |position: usize, status: &str| {
            let subject = format!("results.deploy.prod.{}", fleet.namespaces[position].name);
            let heard = served.bot.hears(&subject, json!({"commit": commit, "status": status})).await;
            heard.event["time"].as_str().unwrap().parse::<Timestamp>().unwrap()
        };
        for wave in 0..2 {
            let (healthy, written) = (time(wave, "in-sync").await, time(wave + 1, "applied").await);
            gaps.push(written.duration_since(healthy).unsigned_abs().saturating_sub(BAKE));
        }
    }
    let gap = median(gaps);
    print(
        "from a wave's bake to the next wave written",
        format!("{gap:.0} ms"),
        "under 1000 ms".to_owned(),
        gap < 1000.0,
    );
}

async fn at_rest(waves: &str) -> (Served, (Fleet, crate::support::registry::Registry)) {
    let (site, fleet, registry) = fleet::site(waves).await;
    let served = site.served(1).await;
    until("its pods", async || is_healthy(&served).await).await;
    (served, (fleet, registry))
}

async fn is_healthy(served: &Served) -> bool {
    served.command("status --all").await.stdout.matches(", healthy").count() == 4
}

async fn one_namespace(served: &mut Served) -> f64 {
    let mut times = Vec::new();
    for round in 0..21 {
        Fleet::set_parameter(&served.site, "0");
        served.site.repo.replace(SAAS, r#"3.yml"}"#, &format!(r#"3.yml"}},"parameters":{{"MODE":"own{round}"}}"#));
        let (commit, started) = (served.site.repo.commit(), Instant::now());
        served.workers[0].announce(&commit).await;
        served.bot.summary(&commit).await;
        times.push(started.elapsed());
        until("its pods", async || is_healthy(served).await).await;
    }
    median(times)
}
