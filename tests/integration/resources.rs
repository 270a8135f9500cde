//! `namespaces` and `resources` against a real kube-apiserver and Vault.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    deploy::{apply, config_map, gist, plan},
    manifests::token_with,
    support::{
        kube::{Kube, Namespace},
        site::{Site, api_values},
        until,
    },
};

fn declare(site: &Site, namespace: &Namespace, fields: Value) {
    let mut file = json!({"$schema": "/openshift/namespace-1.yml", "name": namespace.name, "cluster": {"$ref": "/clusters/prod.yml"},
        "managedResourceTypes": ["ConfigMap", "Secret"]});
    json_patch::merge(&mut file, &fields);
    site.repo.write("services/shop/prod.yml", file.to_string());
}

/// Writes each template to a file of its own, and gives the namespace an entry for each.
pub fn with_templates(site: &Site, namespace: &Namespace, templates: &[&str], mut fields: Value) {
    let entry = |(number, text): (usize, &&str)| {
        site.repo.write(&format!("../resources/{number}.j2"), text);
        json!({"provider": "resource-template", "path": format!("/{number}.j2")})
    };
    fields["openshiftResources"] = templates.iter().enumerate().map(entry).collect();
    declare(site, namespace, fields);
}

pub fn map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  k: \"{value}\"\n")
}

pub async fn resources() -> (Site, Namespace) {
    let namespace = Kube::shared().await.namespace().await;
    (Site { only: vec!["resources"], ..Site::on(&namespace).await }, namespace)
}

#[tokio::test]
async fn the_last_entry_of_a_provider_is_pruned_like_any_other() {
    let namespace = Kube::start().await.namespace().await;
    let site = Site { only: vec!["resources"], ..Site::on(&namespace).await };
    namespace.kube.define("route.openshift.io/v1", "Route", "Namespaced").await;
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "public"}});
    site.repo.write("../resources/route.yml", route.to_string()).write("../resources/map.yml", map("a", "1"));
    let entries =
        [json!({"provider": "resource", "path": "/map.yml"}), json!({"provider": "route", "path": "/route.yml"})];
    for (count, expected) in [(2, "create a, create public"), (1, "delete public"), (0, "delete a")] {
        declare(&site, &namespace, json!({"openshiftResources": entries[..count]}));
        assert_eq!(apply(&site, &[]).await, format!("applied: {expected}; "));
    }
}

#[tokio::test]
async fn one_push_brings_a_namespace_with_its_objects_and_only_an_approval_takes_it_away() {
    let namespace = Kube::shared().await.plan_namespace();
    let site = Site { only: vec!["namespaces", "resources", "secret-sync"], ..Site::on(&namespace).await };
    let whole = site.repo.read("services/shop/prod.yml");
    site.repo.write("services/shop/prod.yml", "").commit();
    let mut served = site.served(2).await;
    served.site.repo.write("../resources/map.yml", config_map("settings", json!({"k": "1"})).to_string());
    let whole =
        whole + "- {provider: resource, path: /map.yml}\nmanagedResourceTypes: [ConfigMap]\nlabels: {tier: web}\n";
    served.site.repo.write("services/shop/prod.yml", &whole);
    served.push().await;
    namespace.comes_to_hold("api", &api_values()).await;
    let holds =
        async |value: &str| namespace.get("configmaps/settings").await.is_some_and(|map| map["data"]["k"] == value);
    until("the ConfigMap", async || holds("1").await).await;

    let itself = format!("/api/v1/namespaces/{}", namespace.name);
    let metadata = async || namespace.kube.call(Method::GET, &itself, &Value::Null).await.unwrap()["metadata"].clone();
    namespace.patch("configmaps/settings", json!({"data": {"k": "by hand"}})).await;
    namespace.kube.call(Method::PATCH, &itself, &json!({"metadata": {"labels": {"tier": "db"}}})).await;
    until("both repairs", async || holds("1").await && metadata().await["labels"]["tier"] == "web").await;

    served.site.repo.write("../resources/map.yml", config_map("settings", json!({"k": "2"})).to_string());
    assert_eq!(served.push().await.1, json!({"applied": 1}));
    assert!(holds("2").await);

    served.site.repo.write("services/shop/prod.yml", whole + "delete: true\n");
    let (commit, summary) = served.push().await;
    assert_eq!((&summary["held"], &metadata().await["deletionTimestamp"]), (&json!(1), &Value::Null));
    served.command(&format!("approve {commit}")).await;
    until("the deletion", async || metadata().await["deletionTimestamp"].is_string()).await;
}

#[tokio::test]
async fn neither_writes_until_it_is_turned_on() {
    let namespace = Kube::shared().await.plan_namespace();
    let site = Site { only: Vec::new(), ..Site::on(&namespace).await };
    with_templates(&site, &namespace, &[&map("a", "1")], json!({}));
    let reconcilers = async || {
        let reports = site.run(&["apply", "--json", "--target", &format!("prod/{}", namespace.name)]).await.reports();
        reports
            .iter()
            .filter(|report| ["namespaces", "resources", "deploy"].iter().any(|name| report["reconciler"] == *name))
            .count()
    };
    assert_eq!(reconcilers().await, 0);
    site.also_configure("namespaces.enabled = true\nresources.enabled = true\n");
    assert_eq!((reconcilers().await, reconcilers().await), (2, 2));
    assert!(namespace.get("configmaps/a").await.is_some());
}

#[tokio::test]
async fn a_bad_entry_fails_alone_and_stops_the_pruning() {
    let (site, namespace) = resources().await;
    site.vault.write("clusters/prod", json!({"token": token_with(&namespace, &["trueup-resources"]).await})).await;
    with_templates(&site, &namespace, &[&map("old", "1")], json!({}));
    assert_eq!(apply(&site, &[]).await, "applied: create old; ");
    let bad = [
        (map("a", "{{ nothing }}"), "template-error"),
        (map("a", "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}"), "template-error"),
        (map("a", "{{ query('/q') }}"), "unsupported-lookup"),
        (map("a", "1").replace("ConfigMap", "Service"), "unmanaged-kind"),
        (map("a\n  namespace: other", "1"), "wrong-namespace"),
        ("just text".into(), "render-error"),
    ];
    for (number, (template, code)) in bad.iter().enumerate() {
        with_templates(&site, &namespace, &[template, &map(&format!("good{number}"), "1")], json!({}));
        assert_eq!(apply(&site, &[]).await, format!("rejected: create good{number}; {code}"));
    }
    with_templates(&site, &namespace, &[&map("a", "\n{{ nothing }}").replace('\n', "\r\n")], json!({}));
    let fault = &site.run(&["check", "--json", "--only", "resources"]).await.reports()[0]["findings"][0];
    assert_eq!((&fault["file"], &fault["line"]), (&json!("resources/0.j2"), &json!(7)));
    assert!(namespace.get("configmaps/old").await.is_some());
}

#[tokio::test]
async fn no_disguise_gets_a_vault_value_into_a_report() {
    let (site, namespace) = resources().await;
    let secret = "vault('secret/shop/api', 'token') | upper";
    with_templates(&site, &namespace, &[&map("a", "1")], json!({}));
    apply(&site, &[]).await;
    for (template, expected) in [
        (map("a", &format!("{{{{ {secret} }}}}")), "applied: update a; "),
        (map("a", &format!("1\"\n  {{{{ {secret} }}}}: \"2")), "applied: update a; "),
        (map("a", &format!("1\"\n  {{{{ {secret} }}}} !: \"2")), "rejected: ; invalid-object"),
        (map("a", &format!("1\"\n{{{{ {secret} }}}}: \"2")), "rejected: ; invalid-object"),
        (map("a", &format!("{{% raise_error {secret} %}}")), "rejected: ; template-error"),
        (map("a", &format!("{{{{ vault('secret/' ~ {secret}, 'k') }}}}")), "rejected: ; vault-not-found"),
        (map("a", &format!("1\"\n  b: *{{{{ {secret} }}}} \"")), "rejected: ; render-error"),
        (map(&format!("{{{{ {secret} }}}}"), "1"), "rejected: ; render-error"), // With placeholders this one does not render, so there is no name to compare with.
        (
            map(
                &format!("{{{{ {secret} | reverse }}}}"),
                &format!("{{{{ 1 if ({secret})[:3] == 'MAR' else absent }}}}"),
            ),
            "rejected: ; render-error",
        ),
    ] {
        with_templates(&site, &namespace, &[&template], json!({}));
        assert_eq!(apply(&site, &[]).await, expected, "{template}");
    }

    site.repo.commit();
    with_templates(&site, &namespace, &[&map("a", "{{ vault('secret/absent', 'k') }}")], json!({}));
    assert_eq!(gist(&plan(&site, &["--since", "HEAD"]).await), "planned: update a; not-read");
}

#[tokio::test]
async fn an_object_too_large_for_last_applied_ends_as_it_is_declared() {
    let (site, namespace) = resources().await;
    let large = map("a", "{{ 'x' * 300000 }}");
    with_templates(&site, &namespace, &[&format!("{large}  old: x\n")], json!({}));
    assert_eq!(apply(&site, &[]).await, "applied: create a; ");
    with_templates(&site, &namespace, &[&large], json!({}));
    assert_eq!(
        (apply(&site, &[]).await, apply(&site, &[]).await),
        ("applied: update a; ".into(), "in-sync: ; ".into())
    );
    assert!(namespace.get("configmaps/a").await.unwrap()["data"]["old"].is_null());
}

#[tokio::test]
async fn a_certificate_must_be_for_the_routes_host() {
    let namespace = Kube::start().await.namespace().await;
    namespace.kube.define("route.openshift.io/v1", "Route", "Namespaced").await;
    let site = Site { only: vec!["resources"], ..Site::on(&namespace).await };
    let certificate = rcgen::generate_simple_self_signed(["*.shop.example.com".into()]).unwrap().cert.pem();
    site.vault.write("shop/tls", json!({"certificate": certificate, "key": "marker-key"})).await;
    let entry = json!({"provider": "route", "path": "/route.yml", "vault_tls_secret_path": "secret/shop/tls", "vault_tls_secret_version": 1});
    declare(&site, &namespace, json!({"openshiftResources": [entry]}));
    for (host, expected) in
        [("badshop.example.com", "rejected: ; invalid-object"), ("www.shop.example.com", "applied: create web; ")]
    {
        let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "web"}, "spec": {"host": host}});
        site.repo.write("../resources/route.yml", route.to_string());
        assert_eq!(apply(&site, &[]).await, expected);
    }
}
