//! What a push and a cold start cost, at 10,000 and at 100,000 files.

use std::{
    collections::HashMap,
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    generated::{self, File, Generator},
    rig::{Rig, median, print},
    support::site::Site,
};

const SAMPLES: usize = 21;

/// With `SCHEMAS` set to a checkout of qontract-schemas, `--schemas` is measured too. With `BASELINE` set to the binary
/// of another build, the two take turns.
pub async fn cold_check() {
    let folder = std::env::var("SCHEMAS").ok();
    let judged = folder.as_deref().map(|folder| (vec!["check", "--schemas", folder], "check --schemas"));
    let commands: Vec<_> = [(vec!["check"], "check")].into_iter().chain(judged).collect();
    let baseline = std::env::var("BASELINE").ok();
    let mut smaller = HashMap::new();
    for scale in [1, 10] {
        let site = Site { only: Vec::new(), ..Site::new().await };
        Generator::offline(scale).create(&site);
        site.repo.git(&["reset", "-q", "--hard"]);
        for (words, name) in &commands {
            let mut ours = Vec::new();
            let mut theirs = Vec::new();
            for _ in 0..5 {
                ours.push(time_check(&site, env!("CARGO_BIN_EXE_trueup"), words));
                theirs.extend(baseline.iter().map(|binary| time_check(&site, binary, words)));
            }
            let took = median(ours);
            let work = format!("cold {name}, {scale}0,000 files");
            if !theirs.is_empty() {
                let theirs = median(theirs);
                let baseline = format!("{:.2} of the other build ({theirs:.0} ms); at most 0.5", took / theirs);
                print(&work, format!("{took:.0} ms"), baseline, took <= 0.5 * theirs);
            }
            if let Some(small) = smaller.insert(name, took) {
                let baseline = format!("{:.1}x the smaller; linear is 10x, and 12.5x with its logarithm", took / small);
                print(&work, format!("{took:.0} ms"), baseline, took <= 12.5 * small);
            } else if baseline.is_none() {
                print(&work, format!("{took:.0} ms"), "set BASELINE to compare".into(), true);
            }
        }
    }
}

fn time_check(site: &Site, binary: &str, words: &[&str]) -> Duration {
    let started = Instant::now();
    let ran = Command::new(binary).args(words).current_dir(&site.repo.path).env_clear().output().unwrap();
    // The accounts and the example's files lack some of what the schemas require.
    assert!(ran.status.code().unwrap() <= i32::from(words.len() > 1));
    started.elapsed()
}

/// Every push works out the desired state of all reconcilers. Only the two that need no cluster have a worker.
pub async fn latency_and_memory() {
    for (scale, memory_limit) in [(1, 70.0), (10, 250.0)] {
        let (site, generator) = (Site::new().await, Generator::offline(scale));
        site.configure("namespaces.enabled = true\nresources.enabled = true\ndeploy.enabled = true\n");
        site.also_configure("access.enabled = true\nnamespace_policies.enabled = true\n");
        generator.create(&site);
        let mirror = site.folder.path().join("mirror").to_str().unwrap().to_owned();
        site.repo.git(&["clone", "-q", "--mirror", &site.repo.url(), &mirror]);
        let mut rig = Rig::start(site, 1).await;

        let changes: [(_, _, &dyn Fn(usize) -> File); 2] = [
            ("a pool", "machine-pools", &|round| generator.cluster(1, 10 + round)),
            ("a namespace", "terraform-exclusions", &|round| generator.namespace(1, 1 + round)),
        ];
        for (what, reconciler, change) in changes {
            let (took, fetch) = beside_a_fetch(&mut rig, &mirror, reconciler, change).await;
            let limit = 1.2;
            let baseline = format!("{:.2}x a bare git fetch ({fetch:.0} ms); at most {limit:.2}x", took / fetch);
            print(
                &format!("webhook to report, {what}, {scale}0,000 files"),
                format!("{took:.0} ms"),
                baseline,
                took / fetch <= limit,
            );
        }

        let mut resident = Vec::new();
        for round in 0..1000 {
            let commit = generated::commit(
                &rig.served.site,
                [generator.cluster(round % 100, 100 + round), generator.namespace(round, 100)],
            );
            rig.time_push(&commit, "machine-pools").await;
            resident.push(rig.memory("VmRSS"));
        }
        let (peak, early, late) = (rig.memory("VmHWM"), resident[99], resident[999]);
        let baseline = format!("at most {memory_limit} MiB; {early:.0} MiB after 100 pushes, {late:.0} after 1,000");
        print(
            &format!("a worker's peak memory, {scale}0,000 files"),
            format!("{peak:.0} MiB"),
            baseline,
            peak <= memory_limit && late <= 1.1 * early,
        );
    }
}

/// The medians of the push, and of a fetch of the same commit.
async fn beside_a_fetch(rig: &mut Rig, mirror: &str, reconciler: &str, change: impl Fn(usize) -> File) -> (f64, f64) {
    let (mut pushes, mut fetches): (Vec<Duration>, Vec<Duration>) = Default::default();
    for round in 0..SAMPLES {
        let (commit, started) = (generated::commit(&rig.served.site, [change(round)]), Instant::now());
        rig.served.site.repo.git(&["-C", mirror, "fetch", "-q"]);
        fetches.push(started.elapsed());
        pushes.push(rig.time_push(&commit, reconciler).await);
    }
    (median(pushes), median(fetches))
}
