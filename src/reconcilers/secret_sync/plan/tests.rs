use k8s_openapi::ByteString;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    framework::NotRunnable,
    k8s::ownership::Claimant,
    reconcilers::secret_sync::outputs,
    testing::{seeded, with_file},
};

const API: &str = "openshiftResources: [{provider: vault-secret, path: secret/api}]";
const ORDERS: &str = "managedExternalResources: true
externalResources: [{provider: aws, provisioner: {$ref: /main.yml}, resources: [{provider: rds, identifier: orders, managed_by_erv2: true}]}]";
const CLUSTER: &str = "$schema: /openshift/cluster-1.yml\nname: prod\nserverUrl: https://127.0.0.1:1\nautomationToken: {path: secret/t, field: t}";

fn read(namespace: &str, others: &[(&str, &str)]) -> Result<Desired, NotRunnable> {
    let base = [
        ("prod.yml", CLUSTER),
        ("main.yml", "{$schema: /aws/account-1.yml, name: main}"),
        ("rds.yml", "{$schema: /external-resources/module-1.yml, provision_provider: aws, provider: rds}"),
        (
            "erv2.yml",
            "{$schema: /external-resources/settings-1.yml, vault_secrets_path: secret/out, workers_cluster: {$ref: /prod.yml}, workers_namespace: {$ref: /file.yml}}",
        ),
    ];
    let file = format!("$schema: /openshift/namespace-1.yml\nname: shop\ncluster: {{$ref: /prod.yml}}\n{namespace}");
    with_file(&file, &[&base, others].concat(), |view, file| Desired::read(view, file, &Default::default()))
}

fn values(json: Value) -> Values {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn secret(metadata: Value) -> Secret {
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

fn planned(want: &Desired, seen: Seen, others: &[Secret]) -> Plan<Change> {
    let listed: Vec<_> = others.iter().chain(&seen.live).map(|secret| secret.metadata.clone()).collect();
    let claimant = Claimant { signature: marks::signature_of(&want.entries[0]), takes_over: false };
    let ownership =
        claimant.ownership(&Identity::core("Secret", ""), seen.live.as_ref().map(|live| &live.metadata), &[]);
    plan(
        want,
        &Observed {
            now: Timestamp::UNIX_EPOCH,
            leftovers: Leftovers { unwanted: unnamed(want, &listed), ..Leftovers::default() },
            listed,
            entries: vec![Ok(Seen { ownership, ..seen })],
            versions: Default::default(),
            workloads: Ok(Vec::new()),
        },
    )
}

fn said(plan: &Plan<Change>) -> Vec<String> {
    plan.actions().map(Action::to_string).chain(plan.findings.iter().map(|finding| finding.code.to_string())).collect()
}

fn from_vault(stored: Value, live: Option<Secret>) -> Seen {
    Seen { live, ownership: Ownership::Ours, stored: Some(values(stored)), fresh: None }
}

fn written(plan: &Plan<Change>) -> Option<Secret> {
    plan.steps().find_map(|step| match &step.change {
        Change::Secret(
            change::Change::Create { object, .. }
            | change::Change::Update { object, .. }
            | change::Change::Replace { object, .. },
        ) => serde_json::from_value(object.body.clone()).ok(),
        _ => None,
    })
}

#[test]
fn checksums_are_those_of_qontract_reconcile() {
    let tls = "openshiftResources: [{provider: vault-secret, path: kv1/cert, name: web-tls, type: kubernetes.io/tls, labels: {tier: web}, annotations: {owner: Zoë}}]";
    for (entry, stored, expected) in [
        (API, json!({"token": "heron-one"}), "d47921aa311ce8f9"),
        (tls, json!({"tls.crt": "line one\nline two\n", "tls.key": "otter-key"}), "cdbac8a094eb3bf2"),
        (
            ORDERS,
            json!({"db.host": "orders.internal", "db.password": "marten-pw", STAMP: "2026-03-02T08:15:00Z"}),
            "3418bf58880e0ed8",
        ),
    ] {
        let want = read(entry, &[]).unwrap();
        assert_eq!(&Wanted::new(&want.entries[0], &values(stored)).unwrap().checksum()[..16], expected);
    }
}

#[test]
fn a_write_drops_what_either_tool_set_before_and_keeps_what_others_added() {
    let copy = json!({"data": {"a": "Yg=="}, "metadata": {"labels": {"peers": "x"}}}).to_string();
    let live = secret(
        json!({"name": "api", "labels": {"peers": "x", "strangers": "x"}, "annotations": {"kubectl.kubernetes.io/last-applied-configuration": copy}}),
    );
    let labelled = read(&API.replace("api}", "api, labels: {ours: x}}"), &[]).unwrap();
    let first = written(&planned(&labelled, from_vault(json!({}), Some(live)), &[])).unwrap();
    assert_eq!(json!(first.metadata.labels), json!({"ours": "x", "strangers": "x"}));
    assert!(!json!(first).to_string().contains("Yg=="));

    let second = written(&planned(&read(API, &[]).unwrap(), from_vault(json!({}), Some(first)), &[])).unwrap();
    assert_eq!(json!(second.metadata.labels), json!({"strangers": "x"}));
}

#[test]
fn a_secret_of_someone_else_is_refused_and_one_of_nobody_is_adopted() {
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]);
    for (entry, metadata, expected) in [
        (API, json!({}), &["update Secret/api", "adopted"][..]),
        (API, json!({"ownerReferences": owner}), &["foreign-secret"]),
        (API, json!({"annotations": {"qontract.integration": "terraform_resources"}}), &["foreign-secret"]),
        (
            ORDERS,
            json!({"annotations": {"qontract.integration": "terraform_resources"}}),
            &["update Secret/orders-rds"],
        ),
    ] {
        assert_eq!(
            said(&planned(&read(entry, &[]).unwrap(), from_vault(json!({"a": "b"}), Some(secret(metadata))), &[])),
            expected
        );
    }
}

#[test]
fn only_what_is_provably_ours_is_pruned() {
    let marked = |name: &str, patch: Value| {
        let marks = json!({"qontract.integration": "openshift-vault-secrets", "qontract.integration_version": "1.9.3", "qontract.sha256sum": "x"});
        let mut metadata = json!({"name": name, "annotations": marks});
        for (pointer, value) in patch.as_object().unwrap() {
            *pointer.split(' ').fold(&mut metadata, |place, key| &mut place[key]) = value.clone();
        }
        secret(metadata)
    };
    let others = [
        marked("retired", json!({})),
        marked("future", json!({"annotations qontract.integration_version": "10.0.0"})),
        marked("unsummed", json!({"annotations qontract.sha256sum": ""})),
        marked("database", json!({"annotations qontract.integration": "external_resources"})),
        marked("copy", json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]})),
        marked("argo", json!({"labels": {"app.kubernetes.io/part-of": "argocd"}})),
    ];
    let leftovers = |namespace: &str, files| {
        said(&planned(&read(namespace, files).unwrap(), from_vault(json!({"a": "b"}), None), &others)).split_off(1)
    };
    assert_eq!(leftovers(API, &[]), ["delete Secret/retired"]);
    assert_eq!(
        leftovers(&format!("{API}\nmanagedResourceNames: [{{resource: Secret, resourceNames: [api]}}]"), &[]),
        [""; 0]
    );
    assert_eq!(leftovers(ORDERS, &[]), ["orphan"]);
    let disabled = format!("{CLUSTER}\ndisable: {{integrations: [openshift-vault-secrets]}}");
    assert_eq!(leftovers(&format!("{API}\n{ORDERS}"), &[("prod.yml", &disabled)]), [""; 0]);
}

#[test]
fn what_kubernetes_would_refuse_is_refused_by_key() {
    for (kind, stored, named) in [
        ("Opaque", json!({"certs/ca.pem": "x"}), "certs/ca.pem"),
        ("Opaque", json!({"a_qb64": "?"}), "a_qb64"),
        ("Opaque", json!({"a": "x", "a_qb64": "eA=="}), "two values"),
        ("Opaque", json!({"a": "x".repeat(1_100_000)}), "1 MiB"),
        ("kubernetes.io/tls", json!({"tls.crt": "x"}), "tls.key"),
        ("kubernetes.io/dockerconfigjson", json!({".dockerconfigjson": "x"}), ".dockerconfigjson"),
    ] {
        let want = read(&API.replace("api}", &format!("api, type: {kind}}}")), &[]).unwrap();
        let plan = planned(&want, from_vault(stored, None), &[]);
        assert!(said(&plan) == ["invalid-secret"] && plan.findings[0].message.contains(named), "{named}");
    }
}

#[test]
fn an_entry_with_a_fault_in_the_data_fails_alone() {
    let entries = "openshiftResources:
- {provider: vault-secret, path: secret/sound}
- {provider: vault-secret, path: secret/Not_A_Name}
- {provider: vault-secret, path: secret/a, labels: {tier: 1}}
- {provider: vault-secret, path: secret/b, labels: {tier: not allowed}}
- {provider: vault-secret, path: secret/orders-rds}
- {provider: resource, path: /route.yml}";
    let want = read(&format!("{entries}\n{ORDERS}"), &[]).unwrap();
    assert_eq!(want.entries.iter().map(|entry| &entry.name).collect::<Vec<_>>(), ["sound"]);
    let codes: Vec<_> = want.faults.iter().map(|fault| &fault.code).collect();
    assert_eq!(codes, ["invalid-secret", "invalid-data", "invalid-secret", "duplicate-name", "duplicate-name"]);
}

#[test]
fn a_target_is_skipped_or_rejected_whole_when_nothing_in_it_can_be_trusted() {
    let code = |outcome: Result<Desired, NotRunnable>| match outcome.unwrap_err() {
        NotRunnable::Disabled(_) => "skipped".to_owned(),
        NotRunnable::Faulty(faults) => faults[0].code.to_string(),
    };
    let disabled = format!("{CLUSTER}\ndisable: {{integrations: [external-resources]}}");
    assert_eq!(code(read(&format!("{API}\ndelete: true"), &[])), "skipped");
    assert_eq!(code(read(ORDERS, &[("prod.yml", &disabled)])), "skipped");
    assert_eq!(code(read(&format!("{API}\nclusterAdmin: true"), &[])), "no-credentials");
    assert_eq!(code(read(&format!("{API}\nsharedResources: [{{$ref: /moved.yml}}]"), &[])), "broken-ref");
}

#[test]
fn outputs_lose_their_prefix_and_plain_ones_among_them_are_left_out() {
    let want = read(ORDERS, &[]).unwrap();
    let Source::External(resource) = &want.entries[0].source else { unreachable!() };
    let outputs = |keys: &[&str], value: &[u8]| {
        let data = keys.iter().map(|key| (key.to_string(), ByteString(value.into()))).collect();
        let read = outputs::read(&data, resource, Some(&values(json!({"db.known": ""}))), &["secret/open".into()]);
        read.map(|read| (Vec::from_iter(read.values.0.into_keys()).join(" "), read.left_out.join(" ")))
            .map_err(|fault| fault.code)
    };
    assert_eq!(outputs(&["db_a_db_b", "dbx"], b""), Ok(("db.a_db_b dbx".into(), String::new())));
    assert_eq!(
        outputs(&["orders-rds__a__b", "x__c", "db_known", "internal"], b""),
        Ok(("a__b c db.known".into(), "internal".into()))
    );
    assert_eq!(outputs(&["x__a", "y__a"], b"").unwrap_err(), "invalid-output");
    assert_eq!(outputs(&["a"], b"\xff").unwrap_err(), "invalid-output");
    assert_eq!(outputs(&["a"], b"__vault__:secret/open/a").unwrap_err(), "invalid-output");
    for path in ["secret/opened", "secret/open/../payroll"] {
        let reference = format!("__vault__:{}", json!({"path": path, "field": "f"}));
        assert_eq!(outputs(&["a"], reference.as_bytes()).unwrap_err(), "forbidden-reference");
    }
}

#[test]
fn outputs_that_are_absent_or_older_never_touch_the_live_secret() {
    let want = read(ORDERS, &[]).unwrap();
    let live = written(&planned(&want, from_vault(json!({"a": "new", STAMP: "2026-03-02T00:00:00Z"}), None), &[]));
    assert_eq!(
        said(&planned(&want, Seen { stored: None, ..from_vault(json!({}), live.clone()) }, &[])),
        ["outputs-pending"]
    );
    assert_eq!(
        said(&planned(&want, from_vault(json!({"a": "old", STAMP: "2026-03-01T00:00:00Z"}), live), &[])),
        ["outputs-stale"]
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_written_secret_is_in_sync_and_no_value_shows_in_its_plan(
        rounds in prop::collection::vec((prop::collection::btree_map("[a-c]", "tulip.{0,4}", 1..3), "[a-c]", "Opaque|other"), 1..5),
    ) {
        let mut live = None;
        for (stored, label, kind) in rounds {
            let want = read(&API.replace("api}", &format!("api, type: {kind}, labels: {{{label}: x}}, annotations: {{qontract.update: x}}}}")), &[]).unwrap();
            let first = planned(&want, from_vault(json!(stored), live.clone()), &[]);
            let shown = format!("{:?} {:?}", first.actions().collect::<Vec<_>>(), first.findings);
            prop_assert!(!shown.contains("tulip") && !shown.contains("dHVs"));

            live = written(&first).or(live);
            prop_assert_eq!(json!(live.as_ref().unwrap().metadata.labels), json!({label: "x"}));
            prop_assert_eq!(said(&planned(&want, from_vault(json!(stored), live.clone()), &[])), [""; 0]);
        }
    }
}
