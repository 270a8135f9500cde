//! What the guard takes for a plan of 100 MB.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::{Map, Value, json};

use crate::{
    rig::{memory, print},
    support::site::Site,
};

pub async fn large_plan() {
    let site = Site::new().await;
    let attributes: Map<_, _> = (0..80).map(|number| (format!("attribute_{number}"), "some-value".into())).collect();
    let resource = |number: usize| {
        let change = json!({"actions": ["update"], "before": attributes, "after": attributes});
        json!({"address": format!("aws_s3_bucket.b{number}"), "type": "aws_s3_bucket", "name": format!("b{number}"), "change": change})
    };
    let resources: Value = (0..22_000).map(resource).collect();
    let plan = json!({"format_version": "1.2", "planned_values": {}, "resource_changes": resources}).to_string();
    let mut command = site.command(&["guard", site.file("plan.json", &plan).to_str().unwrap(), "--account", "main"]);

    let (started, mut peak) = (Instant::now(), 0.0);
    let mut guard = command.stdout(Stdio::null()).spawn().unwrap();
    while let Some(so_far) = memory(guard.id(), "VmHWM") {
        peak = so_far;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    assert!(guard.wait().unwrap().success());
    let took = started.elapsed().as_secs_f64();
    let work = format!("guard, a plan of {} MB", plan.len() / 1_000_000);
    print(&work, format!("{took:.1} s, {peak:.0} MiB"), "at most 3 s and 500 MiB".into(), took <= 3.0 && peak <= 500.0);
}
