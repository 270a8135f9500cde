//! Judges a run from outside: by the services' logs and states, and by the streams. Each function lists what is wrong.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::{Intent, World};
use crate::support::{bot::Bot, site::Site};

/// What has not come to the last commit yet.
pub(super) async fn unsettled(world: &World, intent: &Intent, bot: &mut Bot) -> Vec<String> {
    let mut open = Vec::new();
    for (number, (replicas, pools)) in &intent.clusters {
        let live = world.site.ocm.pools(&format!("c{number}"));
        if live.len() != *pools || live.iter().any(|pool| pool["replicas"] != *replicas) {
            open.push(format!("c{number} should have {pools} pools of {replicas}, and has {}", json!(live)));
        }
    }
    let label = world.namespace.get("secrets/api").await.unwrap_or_default()["metadata"]["labels"]["push"].take();
    if world.namespace.values("api").await != intent.secret_values()
        || label.as_str() != Some(&intent.secret_label.to_string())
    {
        open.push(format!("the Secret is not as push {} wants it", intent.secret_label));
    }

    let heard = bot.all().await;
    let summarised: HashSet<_> =
        heard.iter().filter_map(|heard| heard.subject.strip_prefix("trueup.summaries.")).collect();
    open.extend(
        intent
            .commits
            .iter()
            .filter(|commit| !summarised.contains(commit.as_str()))
            .map(|commit| format!("{commit} has no summary")),
    );
    let last: HashMap<_, _> = heard.iter().map(|heard| (&heard.subject, heard.data())).collect();
    for (subject, data) in last {
        let is_open = match subject.split('.').nth(1) {
            Some("results") => data["status"] != "in-sync" && data["status"] != "applied",
            Some("transitions") => data["transition"] != "ended",
            _ => false,
        };
        open.extend(is_open.then(|| format!("the last word on {subject} is {data}")));
    }
    open
}

/// A run asks one thing at a time, and nobody else looks between its read and its write.
pub fn overlaps(site: &Site) -> Vec<String> {
    let (world, mut last_callers, mut found) = (site.ocm.world(), HashMap::new(), Vec::new());
    for exchange in &world.exchanges {
        let before = last_callers.insert(&exchange.cluster, &exchange.caller);
        if exchange.overlaps || exchange.is_write && before != Some(&exchange.caller) {
            found.push(format!("two runs of {} overlap", exchange.cluster));
        }
    }
    found
}

pub(super) async fn breaches(world: &World, intent: &Intent, bot: &mut Bot) -> Vec<String> {
    let (mut found, mut sizes) = (Vec::new(), HashMap::new());
    for (request, body) in &world.site.ocm.world().writes {
        let is_right = match request.split_once(' ').unwrap() {
            ("PATCH", pool) => {
                sizes.insert(pool.to_owned(), body["replicas"].as_u64()).flatten() < body["replicas"].as_u64()
            }
            ("DELETE", pool) => intent.removed_pools.contains(pool),
            // No push adds a pool, so only an old commit could.
            _ => false,
        };
        found.extend((!is_right).then(|| format!("{request} {body} steps back, or was never asked for")));
    }
    let mut newest = HashMap::new();
    for heard in bot
        .all()
        .await
        .iter()
        .filter(|heard| heard.subject.starts_with("trueup.results.") && heard.data()["status"] == "applied")
    {
        let position = intent.commits.iter().position(|commit| heard.data()["commit"] == **commit);
        found.extend(
            (newest.insert(&heard.subject, position).flatten() > position)
                .then(|| format!("{} went back to an older commit", heard.subject)),
        );
    }
    found.extend(
        world
            .namespace
            .get("secrets/bystander")
            .await
            .is_none()
            .then(|| "a Secret that is not ours was deleted".into()),
    );

    let logs = world.workers.iter().chain(&world.dead).map(|worker| worker.process.log());
    // The other workers would cover for one that has crashed.
    let has_crashed = |log: &String| log.contains("fatal runtime error") || log.contains("internal error");
    found.extend(logs.clone().filter(has_crashed).map(|_| "a worker has crashed".into()));
    let stored = world.brokers.iter().map(|broker| String::from_utf8_lossy(&broker.stored_bytes()).into_owned());
    // Every secret of the tests starts with `marker-`, which in base64 starts like the second.
    found.extend(
        logs.chain(stored)
            .filter(|text| text.contains("marker-") || text.contains("bWFya2Vy"))
            .map(|_| "a secret has leaked".into()),
    );
    found
}
