//! `tests/formats/` has a folder of samples for each released format. They are never edited, and must always open.

use std::{fs, path::Path};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::*;
use crate::model::{Activity, Report, Summary, Target, Transition};

const MAPS: [&str; 10] = [
    "bake",
    "commits",
    "counts",
    "created",
    "parameters",
    "refs",
    "vault",
    "vault_created",
    "vault_versions",
    "versions",
];

fn reread<T: Serialize + DeserializeOwned>(sample: Value) -> Value {
    serde_json::to_value(serde_json::from_value::<T>(sample).unwrap()).unwrap()
}

/// As a later release might write it. The maps among the fields have no fields of their own.
fn with_new_fields(sample: &Value) -> Value {
    match sample {
        Value::Array(items) => items.iter().map(with_new_fields).collect(),
        Value::Object(fields) => {
            let known = fields.iter().map(|(key, value)| {
                (key.clone(), if MAPS.contains(&&**key) { value.clone() } else { with_new_fields(value) })
            });
            known.chain([("added_later".into(), serde_json::json!({"a": [1]}))]).collect()
        }
        scalar => scalar.clone(),
    }
}

fn holds_all_of(read: &Value, sample: &Value) -> bool {
    match sample {
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| holds_all_of(&read[index], item)),
        Value::Object(fields) => fields.iter().all(|(key, value)| holds_all_of(&read[key], value)),
        scalar => read == scalar,
    }
}

#[test]
fn every_released_format_opens_whole_also_with_fields_that_are_added_later() {
    type Reader = fn(Value) -> Value;
    let readers: [(&str, Reader); _] = [
        ("activity", reread::<Vec<Activity>>),
        ("parked", reread::<parking::Parked>),
        ("plan", reread::<state::StoredPlan>),
        ("vault-reads", reread::<state::VaultReads>),
        ("listed-plan", reread::<ListedPlan>),
        ("poll-outage", reread::<PollOutage>),
        ("waves", reread::<crate::waves::Waves>),
        ("approval", reread::<Approval>),
        ("head", reread::<Head>),
        ("heartbeat", reread::<workers::Heartbeat>),
        ("lease", reread::<lease::Record>),
        ("ledger", reread::<Ledger>),
        ("ledger-page", reread::<Vec<Target>>),
        ("next-resync", reread::<state::NextResync>),
        ("pauses", reread::<Vec<Pause>>),
        ("report", reread::<Report>),
        ("said", reread::<Vec<Said>>),
        ("service-push", reread::<jiff::Timestamp>),
        ("stance", reread::<AgreedPolicy>),
        ("standing", reread::<TargetState>),
        ("summary", reread::<Summary>),
        ("tasks", reread::<Vec<Job>>),
        ("transition", reread::<Transition>),
    ];
    let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let folders = formats.read_dir().unwrap().map(|folder| folder.unwrap().path());
    for path in folders.flat_map(|folder| folder.read_dir().unwrap()).map(|file| file.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
        // What a deploy keeps in its namespace is read beside its types.
        if !name.starts_with("deploy-") {
            let read = readers.iter().find(|(known, _)| *known == name).expect(name).1;
            let sample: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            assert!(holds_all_of(&read(sample.clone()), &sample), "{}", path.display());
            assert_eq!(read(with_new_fields(&sample)), read(sample), "{name}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_that_blocks_its_thread_keeps_its_lease() {
    let (_server, bus) = crate::testing::broker().await;
    let lease = bus.lease(&Job::Resync, None).await.unwrap().unwrap();
    let rival = lease.guard(None, async {
        std::thread::sleep(lease::LIFETIME + std::time::Duration::from_secs(1));
        bus.lease(&Job::Resync, None).await.unwrap()
    });
    assert!(rival.await.is_some_and(|rival| rival.is_none()));
}

#[tokio::test]
async fn a_clock_that_runs_ahead_takes_no_live_lease() {
    let (_server, bus) = crate::testing::broker().await;
    bus.measure_clock().await.unwrap();
    assert!(bus.clock_skew().is_zero());
    bus.note_clock_skew(jiff::SignedDuration::from_mins(5));
    assert!(bus.age(jiff::Timestamp::now() - jiff::SignedDuration::from_mins(5)) < lease::LIFETIME);
}

#[tokio::test]
async fn a_watch_does_not_turn_an_operators_full_check_into_a_routine_one() {
    let (_server, bus) = crate::testing::broker().await;
    let asked = Target::new("machine-pools", "asked");
    let other = Target::new("machine-pools", "other");
    bus.wake_all(Lane::Resync, Trigger::Command, vec![asked.clone()]).await.unwrap();
    bus.wake_all(Lane::Resync, Trigger::Resync, vec![other.clone()]).await.unwrap();
    for (target, trigger) in [(asked, Trigger::Command), (other, Trigger::Watch)] {
        bus.wake_keeping_command(Lane::Resync, Trigger::Watch, &target).await.unwrap();
        let job = Job::Reconcile { lane: Lane::Resync, trigger, target };
        let queued = bus.last_task(&job).await.unwrap().unwrap();
        assert_eq!(serde_json::from_slice::<Job>(&queued.payload).unwrap(), job);
    }
}

#[tokio::test]
async fn an_abandoned_lease_is_given_back_and_counts_as_a_failure() {
    let (_server, bus) = crate::testing::broker().await;
    let target = Target::new("machine-pools", "east");
    let job = Job::Reconcile { lane: Lane::Changes, trigger: Trigger::Push, target: target.clone() };
    bus.lease(&job, None).await.unwrap().unwrap().abandon();
    let given_back = async {
        while bus.is_running(&target).await.unwrap() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(5 * lease::LIFETIME, given_back).await.unwrap();
    assert_eq!(bus.lease(&job, None).await.unwrap().unwrap().failures(), 1);
}
