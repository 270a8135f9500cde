//! Shared by the unit tests.

use std::{sync::Arc, time::Duration};

use proptest::test_runner::{Config, RngSeed};

use crate::{
    catalog::{Edit, Entry, Field, Snapshot, View},
    clients::Clients,
    framework::{DesiredState, Mode, Run},
    model::Report,
    reconcilers,
};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> Config {
    let default = Config::default();
    let rng_seed = if default.rng_seed == RngSeed::Random { RngSeed::Fixed(7) } else { default.rng_seed };
    Config { cases, rng_seed, failure_persistence: None, ..default }
}

/// Writes `text` to a path below `data/`. Empty text removes the file.
pub fn edit(path: &str, text: &str) -> Edit {
    let path = format!("data/{path}").into();
    let entry = Entry::parse(&path, text.as_bytes());
    (path, entry)
}

/// With every reconciler. A later file replaces an earlier one of the same path.
pub fn desired_state(files: &[(&str, &str)]) -> DesiredState {
    let config = Default::default();
    let registry = reconcilers::registry(&Clients::new(&config).unwrap(), &config);
    DesiredState::empty(Arc::new(registry)).edited(files.iter().map(|(path, text)| edit(path, text)).collect())
}

/// Hands `read` the file that holds `text`, in a snapshot that also has `others`.
pub fn with_file<T>(text: &str, others: &[(&str, &str)], read: impl for<'a> FnOnce(&View<'a>, Field<'a>) -> T) -> T {
    let mut snapshot = Snapshot::default();
    snapshot.edit(others.iter().chain(&[("file.yml", text)]).map(|(path, text)| edit(path, text)).collect());
    let Some(Entry::Document(document)) = snapshot.get("data/file.yml") else { panic!("cannot read {text}") };
    read(&View::new(&snapshot), document.root())
}

/// What `trueup check` reports.
pub async fn check(desired_state: &DesiredState) -> Vec<Report> {
    let run = Run {
        desired_state,
        commit: None,
        mode: Mode::Check,
        brake: None,
        options: Default::default(),
        timeout: Duration::from_secs(60),
    };
    let mut reports = Vec::new();
    for target in desired_state.targets() {
        reports.push(run.report(target).await);
    }
    reports
}

/// Each report as `TARGET STATUS`, followed by `CODE@FILE:LINE` for each finding.
pub async fn verdicts(files: &[(&str, &str)]) -> Vec<String> {
    let verdict = |report: Report| {
        let findings = report.findings.iter().map(|finding| {
            format!(" {}@{}:{}", finding.code, &finding.file.as_ref().unwrap()["data/".len()..], finding.line.unwrap())
        });
        format!("{} {}{}", report.target.name, report.status, findings.collect::<String>())
    };
    check(&desired_state(files)).await.into_iter().map(verdict).collect()
}

pub const OCM_ENVIRONMENT: (&str, &str) = (
    "env.yml",
    "$schema: /openshift/openshift-cluster-manager-environment-1.yml
url: https://127.0.0.1:1
accessTokenUrl: https://127.0.0.1:1/token
accessTokenClientId: trueup
accessTokenClientSecret: {path: secret/ocm, field: client_secret}",
);
pub const OCM_ORGANIZATION: (&str, &str) =
    ("org.yml", "$schema: /openshift/openshift-cluster-manager-1.yml\norgId: acme\nenvironment: {$ref: /env.yml}");

/// A real nats-server with all streams, which stops when the first value is dropped.
pub async fn broker() -> (impl Sized, crate::bus::Bus) {
    let folder = tempfile::tempdir().unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut server = tokio::process::Command::new("nats-server");
    server.args(["--jetstream", "--addr", "127.0.0.1", "--port", &port, "--log", "log", "--store_dir", "."]);
    let server = server.current_dir(&folder).kill_on_drop(true).spawn().unwrap();
    let url = format!("nats://127.0.0.1:{port}").parse().unwrap();
    let bus = crate::bus::Bus::connect(&url, &Default::default(), crate::bus::Patience::Endless).await.unwrap();
    while bus.prepare(&[]).await.is_err() {}
    ((server, folder), bus)
}
