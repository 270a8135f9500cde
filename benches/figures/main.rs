//! `make bench`: each figure beside its baseline from the same run. All servers are real and on loopback, but for OCM.

mod delivery;
mod drift;
mod fleet;
mod generated;
mod guard;
mod page;
mod pushes;
mod rig;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;
mod throughput;
mod waves;

#[tokio::main]
async fn main() {
    let parts: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    if is_wanted("check") {
        pushes::cold_check().await;
    }
    if is_wanted("pushes") {
        pushes::latency_and_memory().await;
    }
    if is_wanted("tasks") {
        throughput::idle_tasks().await;
    }
    if is_wanted("workers") {
        throughput::more_workers().await;
    }
    if is_wanted("guard") {
        guard::large_plan().await;
    }
    if is_wanted("drift") {
        drift::repair_and_resync().await;
    }
    if is_wanted("rotation") {
        delivery::rotation().await;
    }
    if is_wanted("deploy") {
        delivery::deploy().await;
    }
    if is_wanted("waves") {
        waves::cost().await;
    }
    if is_wanted("cost") {
        fleet::cost(100).await;
        fleet::cost(1000).await;
    }
    if is_wanted("fleet") {
        fleet::wide_push().await;
    }
    if is_wanted("wide") {
        fleet::push_beside_bare_writes().await;
    }
    if is_wanted("page") {
        page::views().await;
    }
}
