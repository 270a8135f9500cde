//! Shared by the unit tests.

use std::{sync::Arc, time::Duration};

use proptest::test_runner::{Config, RngSeed};

use crate::{
    catalog::{Edit, Entry, Field, Snapshot, View},
    clients::Clients,
    model::Report,
    reconcile::{Estate, Mode, Run},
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
pub fn estate(files: &[(&str, &str)]) -> Estate {
    let config = Default::default();
    let registry = reconcilers::registry(&Clients::new(&config).unwrap(), &config);
    Estate::empty(Arc::new(registry)).edited(files.iter().map(|(path, text)| edit(path, text)).collect())
}

/// Hands `read` the file that holds `text`, in a snapshot that also has `others`.
pub fn with_file<T>(text: &str, others: &[(&str, &str)], read: impl for<'a> FnOnce(&View<'a>, Field<'a>) -> T) -> T {
    let mut snapshot = Snapshot::default();
    snapshot.edit(others.iter().chain(&[("file.yml", text)]).map(|(path, text)| edit(path, text)).collect());
    let Some(Entry::Document(document)) = snapshot.get("data/file.yml") else { panic!("cannot read {text}") };
    read(&View::new(&snapshot), document.root())
}

/// What `trueup check` reports.
pub async fn check(estate: &Estate) -> Vec<Report> {
    let run = Run { estate, commit: None, mode: Mode::Check, brake: None, timeout: Duration::from_secs(60) };
    let mut reports = Vec::new();
    for target in estate.targets() {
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
    check(&estate(files)).await.into_iter().map(verdict).collect()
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
