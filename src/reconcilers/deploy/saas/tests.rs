use serde_json::json;

use super::*;
use crate::testing::{verdicts, with_file};

const WORLD: [(&str, &str); 6] = [
    (
        "prod.yml",
        "{$schema: /openshift/cluster-1.yml, name: prod, serverUrl: 'https://127.0.0.1:1', automationToken: {path: a/b, field: c}}",
    ),
    (
        "env.yml",
        "{$schema: /app-sre/environment-1.yml, name: live, labels: {type: stage}, parameters: {A: env, B: '{{{ kept }}}'}}",
    ),
    (
        "one.yml",
        "{$schema: /openshift/namespace-1.yml, name: one, cluster: {$ref: /prod.yml}, environment: {$ref: /env.yml}}",
    ),
    ("app.yml", "{$schema: /app-sre/app-1.yml, name: shop, codeComponents: [{url: 'https://example.com/shop'}]}"),
    ("two.yml", "{$schema: /openshift/namespace-1.yml, name: two, cluster: {$ref: /prod.yml}}"),
    (
        "lost.yml",
        "{$schema: /openshift/namespace-1.yml, name: lost, cluster: {$ref: /prod.yml}, environment: {$ref: /gone.yml}}",
    ),
];

fn saas(template: &str, entries: &str) -> String {
    format!(
        "$schema: /app-sre/saas-file-2.yml\nname: shop\nallowedSecretParameterPaths: [secret/one]\nresourceTemplates:\n\
         - <<: {{url: 'https://example.com/shop', path: /t.yml}}\n  {template}\n  targets: [{entries}]"
    )
}

async fn verdicts_of(template: &str, entries: &str) -> Vec<String> {
    let mut all = verdicts(&[&WORLD[..], &[("saas.yml", &saas(template, entries))]].concat()).await;
    // Those of rollout-status follow, one for each namespace.
    all.truncate(all.len() - all.iter().filter(|verdict| verdict.starts_with("prod/")).count() / 2);
    all
}

fn parameter(text: &str) -> Result<serde_json::Value, Finding> {
    let entry = json!({"ref": "main", "namespace": {"$ref": "/one.yml"}, "parameters": {"A": text}});
    let mut deploy =
        with_file(&saas("", &entry.to_string()), &WORLD, |view, file| Deploy::read(view, file, "prod/one/shop"))
            .unwrap();
    let parameters = &deploy.entries.first().ok_or_else(|| deploy.faults.remove(0))?.parameters;
    let plain = std::collections::HashMap::<_, _>::from_iter(super::parameters::plain(parameters));
    assert_eq!(plain[&"B".to_owned()], "{{{ kept }}}", "only an entry's own parameters are templates");
    Ok(plain[&"A".to_owned()].clone())
}

#[tokio::test]
async fn a_selector_passes_over_a_namespace_that_it_cannot_judge() {
    let entry = "{ref: main, provider: dynamic, namespaceSelector: {jsonPathSelectors: {include: ['namespace[*]'], exclude: ['namespace[?@.environment.labels.type=stage]']}}}";
    assert_eq!(verdicts_of("", entry).await, ["prod/two/shop in-sync"]);
}

#[tokio::test]
async fn an_entry_that_lands_nowhere_is_reported_and_stops_only_the_targets_that_it_may_be_for() {
    let sound = "{ref: main, namespace: {$ref: /one.yml}}";
    assert_eq!(
        verdicts_of("", &format!("{sound}, {{ref: main, namespace: {{$ref: /gone.yml}}}}")).await,
        ["data/saas.yml rejected broken-ref@saas.yml:7", "prod/one/shop in-sync"]
    );
    assert_eq!(
        verdicts_of("", &format!("{sound}, {{$ref: /gone.yml}}")).await,
        ["data/saas.yml rejected broken-ref@saas.yml:7", "prod/one/shop rejected broken-ref@saas.yml:7"]
    );
    assert_eq!(
        verdicts_of("", "{ref: main, provider: dynamic, namespace: {$ref: /one.yml}}").await,
        ["prod/one/shop rejected invalid-data@saas.yml:7"]
    );
}

#[tokio::test]
async fn sources_and_secret_paths_stay_in_bounds() {
    for (template, code) in [
        ("url: 'ext::sh -c id'", "invalid-data"),
        ("url: /srv/git/shop", "invalid-data"),
        ("path: /a/../../b", "invalid-data"),
        ("secretParameters: [{name: A, secret: {path: secret/one/../two, field: f}}]", "secret-path-not-allowed"),
        ("secretParameters: [{name: A, secret: {path: secret/one-b, field: f}}]", "secret-path-not-allowed"),
    ] {
        assert_eq!(
            verdicts_of(template, "{ref: main, namespace: {$ref: /one.yml}}").await,
            [format!("prod/one/shop rejected {code}@saas.yml:6")]
        );
    }
}

#[test]
fn jinja_sees_the_namespace_and_cannot_blow_up() {
    assert_eq!(
        parameter("*.{{{ resource.namespace.cluster.name | upper }}}{{ x }}{{{ '*' }}}").unwrap(),
        "*.PROD{{ x }}*"
    );
    assert_eq!(parameter("{{% if resource.namespace.environment.labels.type == 'stage' %}}{{{ resource.namespace.path.split('.')[0] }}}{{% endif %}}").unwrap(), "/one");
    assert_eq!(
        parameter("{{% for n in range(2) %}}{{{ 'abc' | truncate(n + 1, end='', leeway=0) }}}{{% endfor %}}").unwrap(),
        "aab"
    );
    let large = format!("{{{{{{ 'a'{} }}}}}}", "|replace('a', 'aaaaaaaaaa')".repeat(4));
    assert_eq!(parameter(&large).unwrap(), "a".repeat(10_000));
    assert!(parameter(&large.repeat(7)).unwrap_err().message.ends_with("longer than the limit of 64 KiB"));
    let swelling = format!("{{{{{{ 'a'{} }}}}}}", "|replace('a', 'aaaaaaaaaa')".repeat(12));
    for text in [
        "{{{ resource.namespace.secret }}}",
        "{{{ 'a' * 99999999 }}}",
        "{{% for a in range(9999) %}}{{% for b in range(9999) %}}{{% endfor %}}{{% endfor %}}",
        &swelling,
    ] {
        assert_eq!(parameter(text).expect_err(text).code, "render-error");
    }
}

#[test]
fn every_forbidden_secret_is_named_and_parameters_cannot_fill_the_memory() {
    let faults = |template: &str, entries: usize| {
        let file = saas(template, &"{ref: main, namespace: {$ref: /one.yml}},".repeat(entries));
        match with_file(&file, &WORLD, |view, file| Deploy::read(view, file, "prod/one/shop")) {
            Err(NotRunnable::Faulty(faults)) => faults,
            other => panic!("{:?}", other.map(|deploy| deploy.faults)),
        }
    };
    let secrets =
        "secretParameters: [{name: A, secret: {path: a/a, field: f}}, {name: B, secret: {path: b/b, field: f}}]";
    assert_eq!(faults(secrets, 2).len(), 2);
    assert!(
        faults(&format!("parameters: {{BIG: {}}}", "x".repeat(1 << 20)), 700)[0].message.contains("limit of 8 MiB")
    );
}
