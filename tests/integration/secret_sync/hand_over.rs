//! A module's outputs, on their way to Vault and the namespace.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{OUTPUT_SECRET, SHOP, extend_entries, leave_outputs, mounting, shop, use_erv2, verdict};
use crate::{
    messages::Collector,
    support::{
        bot::Bot,
        kube::ADMIN_TOKEN,
        nats::Broker,
        process::Signal,
        relay::Relay,
        site::{Served, api_values},
        until,
    },
    vault_login::app_role,
};

#[tokio::test]
async fn outputs_are_waited_for_and_then_wake_their_target_and_the_readers_of_their_entry() {
    let (site, namespace) = shop().await;
    site.also_configure("worker.recheck_interval = '1h'");
    use_erv2(&site);
    let reader = namespace.kube.namespace().await;
    let entry = format!("{{provider: vault-secret, path: secret/outputs/prod/{}/database}}", namespace.name);
    let file = format!(
        "{{$schema: /openshift/namespace-1.yml, name: {}, cluster: {{$ref: /clusters/prod.yml}}, openshiftResources: [{entry}]}}",
        reader.name
    );
    site.repo.write("reader.yml", file).commit();
    let Served { workers: _workers, mut bot, site: _site, broker: _broker } = site.served(1).await;
    bot.hears("results.secret-sync", json!({"status": "waiting"})).await;

    let values = leave_outputs(&namespace, "marker-password").await;
    namespace.comes_to_hold("database", &values).await;
    reader.comes_to_hold("database", &values).await;
    namespace.comes_to_hold(OUTPUT_SECRET, &json!(null)).await;
}

#[tokio::test]
async fn when_vault_refuses_the_write_the_output_secret_stays() {
    let (site, namespace) = shop().await;
    use_erv2(&site);
    site.also_configure(&app_role(&site, "1h").await);
    site.vault.allow(&[("secret/data/*", &["read"])]).await;
    let values = leave_outputs(&namespace, "marker-password").await;

    assert_eq!(verdict(&site, "apply").await, "failed unauthorized");
    assert!(namespace.values("database").await.is_null() && !namespace.values(OUTPUT_SECRET).await.is_null());
    assert_eq!(namespace.values("api").await, api_values());

    site.vault.allow(&[("secret/data/*", &["read"]), ("secret/data/outputs/*", &["read", "create", "update"])]).await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    assert_eq!([namespace.values("database").await, namespace.values(OUTPUT_SECRET).await], [values, json!(null)]);
}

#[tokio::test]
async fn a_reference_is_followed_only_to_a_path_that_is_declared_or_allowed() {
    let (site, namespace) = shop().await;
    use_erv2(&site);
    site.vault.write("cas/rds", json!({"pem": "marker-ca"})).await;
    leave_outputs(&namespace, r#"__vault__:{"path": "secret/cas/rds", "field": "pem"}"#).await;
    site.also_configure("secret_sync.reference_prefixes = ['secret/ca']\n");
    assert_eq!(verdict(&site, "plan").await, "rejected forbidden-reference");

    let undeclared = site.repo.read(SHOP);
    site.repo.replace(
        SHOP,
        "identifier: orders\n",
        "identifier: orders\n    ca_cert: {path: secret/cas/rds, field: pem}\n",
    );
    assert_eq!(verdict(&site, "plan").await, "planned");

    site.repo.write(SHOP, undeclared);
    site.configure(&format!(
        "kubernetes.ca_file = {:?}\nsecret_sync.reference_prefixes = ['secret/cas/']",
        namespace.kube.tls.ca
    ));
    assert_eq!(verdict(&site, "apply").await, "applied");
    assert_eq!(namespace.values("database").await, json!({"db.password": "marker-ca"}));
}

#[tokio::test]
async fn a_worker_killed_before_any_step_loses_no_output_and_no_restart() {
    let (site, namespace) = shop().await;
    let relays = [Relay::to(&site.vault.url).await, Relay::to(&namespace.kube.url).await];
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &relays[1].url);
    use_erv2(&site);
    leave_outputs(&namespace, "marker-first").await;
    verdict(&site, "apply").await;
    namespace.workload("deployments", "web", mounting("database")).await;
    let stored = format!("outputs/prod/{}/database", namespace.name);

    let steps = [
        ["POST", "/outputs/"],
        ["PUT", "secrets/database"],
        ["DELETE", OUTPUT_SECRET],
        ["PATCH", "deployments/web"],
        ["GET", "daemonsets"],
    ];
    for (round, step) in (1..).zip(steps) {
        let swallowed = || relays.iter().map(Relay::swallowed).sum::<usize>();
        relays.iter().for_each(|relay| relay.swallow(Some(step)));
        let (before, values) = (swallowed(), leave_outputs(&namespace, &format!("marker-{round}")).await);
        // A broker of its own, so that the successor need not wait for the dead worker's lease.
        let broker = Broker::start("").await;
        let doomed = site.spawn(|command| command.env("NATS_URL", broker.url()).env("VAULT_ADDR", &relays[0].url));
        until("the step", async || swallowed() > before).await;
        drop(doomed);

        relays.iter().for_each(|relay| relay.swallow(None));
        assert!(!verdict(&site, "apply").await.starts_with("failed"));
        assert_eq!(verdict(&site, "apply").await, "in-sync");
        assert_eq!(
            [namespace.values("database").await, namespace.values(OUTPUT_SECRET).await],
            [values.clone(), json!(null)],
            "{step:?}"
        );
        let entry = site.vault.read(&stored).await;
        assert_eq!(
            (&entry["data"]["db.password"], &entry["metadata"]["version"]),
            (&values["db.password"], &json!(round + 1)),
            "{step:?}"
        );
        assert_eq!(namespace.restarts("deployments/web").await, round, "{step:?}");
    }
}

#[tokio::test]
async fn an_output_secret_that_changed_after_it_was_read_is_not_deleted() {
    let (site, namespace) = shop().await;
    let relay = Relay::to(&namespace.kube.url).await;
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &relay.url);
    use_erv2(&site);
    leave_outputs(&namespace, "marker-first").await;

    relay.swallow(Some(["DELETE", OUTPUT_SECRET]));
    let next_module_run = async {
        until("the delete", async || relay.swallowed() > 0).await;
        namespace
            .patch(
                &format!("secrets/{OUTPUT_SECRET}"),
                json!({"stringData": {"orders-rds__db_password": "marker-second"}}),
            )
            .await;
        relay.let_through();
    };
    assert_eq!(tokio::join!(verdict(&site, "apply"), next_module_run).0, "failed conflict");
    assert_eq!(verdict(&site, "apply").await, "applied");
    assert_eq!(namespace.values("database").await, json!({"db.password": "marker-second"}));
}

#[tokio::test]
async fn no_value_reaches_a_log_a_span_a_report_or_a_stream() {
    let (site, namespace) = shop().await;
    use_erv2(&site);
    site.repo.replace(
        SHOP,
        "identifier: orders\n",
        "identifier: orders\n    output_format: {provider: generic-secret, data: {pin: '{{ db.password | abs }}'}}\n",
    );
    let refused = format!(
        "- {{provider: vault-secret, path: secret/shop/api, name: refused, annotations: {{a: {}}}}}\n",
        "x".repeat(300_000)
    );
    extend_entries(&site, &format!("{refused}- {{provider: vault-secret, path: secret/shop/bad}}\n"));
    site.repo.commit();
    site.vault.write("shop/bad", json!({"key_qb64": "marker-not-base64"})).await;
    leave_outputs(&namespace, "marker-password").await;
    let copy = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{\"data\": \"marker-copy\"}"}}, "stringData": {"token": "marker-edited"}});

    let (collector, broker) = (Collector::start().await, Broker::start("").await);
    let settings =
        [("NATS_URL", &*broker.url()), ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url), ("RUST_LOG", "trace")];
    let mut worker = site.spawn(|command| command.envs(settings)).ready().await;
    namespace.comes_to_hold("api", &api_values()).await;
    namespace.patch("secrets/api", copy).await;
    namespace.comes_to_hold("api", &api_values()).await;
    let report = Bot::connect(&broker.url()).await.hears("errors", json!({})).await;
    assert_eq!(report.data()["findings"].as_array().unwrap().len(), 3, "{report:?}");
    worker.process.signal(Signal::TERM);
    worker.process.exit().await;

    let printed = site.run(&["plan"]).await.stdout + &site.run(&["status", "--nats", &broker.url()]).await.stdout;
    let outputs =
        [worker.process.log().into_bytes(), collector.received(), broker.stored_bytes(), printed.into_bytes()];
    for output in outputs.iter().map(|bytes| String::from_utf8_lossy(bytes)) {
        assert!(output.contains("secret-sync"));
        // Every planted value starts so, the credentials too.
        assert!(
            ADMIN_TOKEN.starts_with("marker-")
                && !output.contains("marker-")
                && !output.contains(&BASE64_STANDARD.encode("marker"))
        );
    }
}
