//! How soon each view of the status page answers, with 30,000 targets.

use std::time::Instant;

use crate::{
    generated,
    rig::{Rig, median, memory, print},
    support::{http, site::Site, until},
};

const TARGETS: usize = 30_000;

pub async fn views() {
    let site = Site { only: vec!["terraform-exclusions"], ..Site::new().await };
    let commit = generated::commit(&site, (1..TARGETS).map(generated::account));
    let rig = Rig::start(site, 1).await;
    let page = rig.served.site.page(&rig.served.broker.url()).await;
    until("the page to have read every target", async || {
        page.json("/targets?q=a29999").await.to_string().contains("\"target\":\"a29999\"")
    })
    .await;
    let target = "/target?reconciler=terraform-exclusions&name=a7";
    for view in ["/", "/targets", "/targets?q=a299", target, "/adoption", &format!("/commits/{commit}")] {
        let mut times = Vec::new();
        for _ in 0..21 {
            let started = Instant::now();
            let reply = http().get(format!("{}{view}", page.url)).send().await.unwrap();
            reply.error_for_status().unwrap().bytes().await.unwrap();
            times.push(started.elapsed());
        }
        let (took, peak) = (median(times), memory(page.process.id(), "VmHWM").unwrap());
        let limit = format!("at most 100 ms; the page's peak is {peak:.0} MiB");
        print(&format!("30,000 targets, {view:.32}"), format!("{took:.0} ms"), limit, took <= 100.0);
    }
}
