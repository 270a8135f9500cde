//! Rollbacks and Jobs when the data change around them.

use serde_json::{Value, json};

use super::{SAAS, apply, config_map, job, publish, read_token_from_vault, writes::deploying};
use crate::support::{kube::Namespace, registry::Registry, repo::SERVICE_URL, shop::Shop, site::Served, until};

struct Scene {
    served: Served,
    namespace: Namespace,
    _registry: Registry,
}

/// Its ConfigMap holds the release's name and the secret parameter.
fn settings(release: &str) -> Value {
    json!([config_map("settings", json!({"release": release, "token": "${TOKEN_KEY}"}))])
}

impl Scene {
    /// With the releases `a` and then `b` healthy.
    async fn start() -> Self {
        let (site, namespace, _registry) = deploying().await;
        read_token_from_vault(&site, "secret/shop/api");
        site.repo.commit();
        publish(&site, settings("a"));
        let scene = Self { served: site.served(1).await, namespace, _registry };
        scene.comes_to_run("a", "marker-api-token").await;
        publish(&scene.served.site, settings("b"));
        let push = json!({"ref": "refs/heads/main", "repository": SERVICE_URL});
        scene.served.bot.say("events.git.push", &push.to_string()).await;
        scene.comes_to_run("b", "marker-api-token").await;
        scene
    }

    async fn live(&self) -> Value {
        self.namespace.get("configmaps/settings").await.unwrap_or_default()["data"].clone()
    }

    async fn comes_to_run(&self, release: &str, token: &str) {
        until(release, async || self.live().await == json!({"release": release, "token": token})).await;
        self.served.bot.idle().await;
        until("its health", async || self.served.command("status --all").await.stdout.contains(", healthy")).await;
    }

    async fn rotate(&self, token: &str) {
        self.served.site.vault.write("shop/api", json!({"token": token})).await;
        self.served.bot.say("events.vault.changed", r#"{"path": "secret/shop/api"}"#).await;
    }

    async fn roll_back(&self) -> (i32, String) {
        let ran = self.served.command(&format!("rollback prod/{}/web --reason test", self.namespace.name)).await;
        (ran.code, ran.stdout)
    }
}

#[tokio::test]
async fn a_second_rollback_does_not_bring_back_the_secret_that_the_first_has_undone() {
    let scene = Scene::start().await;
    scene.rotate("marker-wrong").await;
    scene.comes_to_run("b", "marker-wrong").await;
    for release in ["b", "a"] {
        assert_eq!(scene.roll_back().await.0, 0);
        assert_eq!(scene.live().await, json!({"release": release, "token": "marker-api-token"}));
    }
}

#[tokio::test]
async fn a_rollback_passes_the_fault_of_another_entry_and_outlasts_a_new_name() {
    let mut scene = Scene::start().await;
    let sound = scene.served.site.repo.read(SAAS);
    let faulty = "  - {name: other, namespace: {$ref: /services/shop/prod.yml}, ref: [main]}\n";
    scene.served.site.repo.write(SAAS, sound.clone() + faulty);
    assert_eq!(scene.served.push().await.1, json!({"rejected": 1}));
    let (code, said) = scene.roll_back().await;
    assert_eq!((code, &scene.live().await["release"]), (0, &json!("a")), "{said}");

    scene.served.site.repo.write(SAAS, sound.replace("    ref: main", "    name: renamed\n    ref: main"));
    scene.served.push().await;
    assert_eq!(scene.live().await["release"], "a");
}

#[tokio::test]
async fn a_rollback_to_a_secret_that_may_no_longer_be_read_is_refused() {
    let mut scene = Scene::start().await;
    scene.served.site.vault.write("moved/api", json!({"token": "marker-moved"})).await;
    let repo = &scene.served.site.repo;
    repo.write(SAAS, repo.read(SAAS).replace("[secret/shop]", "[secret/moved]").replace("shop/api", "moved/api"));
    scene.served.push().await;
    scene.comes_to_run("b", "marker-moved").await;
    let (code, said) = scene.roll_back().await;
    assert!(code == 1 && said.contains("nothing was rolled back"), "{said}");
}

#[tokio::test]
async fn a_paused_release_that_crashes_is_no_longer_on_record_as_healthy() {
    let shop = Shop::start(&["deploy"]).await;
    shop.served.command("pause --reason freeze").await;
    let crashing = json!({"name": "web", "image": "images.example.com/acme/shop:bad"});
    shop.prod.patch("deployments/web", json!({"spec": {"template": {"spec": {"containers": [crashing]}}}})).await;
    until("the record to say so", async || {
        shop.prod.run_pods().await;
        shop.prod.record().await["entries"]["web/default"][0]["healthy_at"].is_null()
    })
    .await;
}

#[tokio::test]
async fn a_job_is_neither_run_again_for_a_renamed_saas_file_nor_named_by_its_secret() {
    let (site, namespace, _registry) = deploying().await;
    read_token_from_vault(&site, "secret/shop/api");
    publish(&site, json!([config_map("a", json!({})), job("m-${TOKEN_KEY}")]));
    apply(&site, &[]).await;
    namespace.end_job("m-marker-api-token", true).await;
    apply(&site, &[]).await;
    assert!(!namespace.record().await.to_string().contains("marker-"));
    namespace.delete("jobs/m-marker-api-token?propagationPolicy=Background").await;
    site.repo.replace(SAAS, "name: web\n\n", "name: renamed\n\n");
    assert_eq!(apply(&site, &[]).await, "applied: update a; adopted");
}

#[tokio::test]
async fn a_migration_that_is_running_is_not_replaced() {
    let (site, namespace, registry) = deploying().await;
    registry.build("2").await;
    let hook = |tag: &str| {
        let mut hook = job("migrate");
        hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-upgrade"});
        hook["spec"]["template"]["spec"]["containers"][0]["image"] =
            format!("images.example.com/acme/shop:{tag}").into();
        json!([hook])
    };
    publish(&site, hook("1"));
    apply(&site, &[]).await;
    namespace
        .patch("jobs/migrate/status", json!({"status": {"active": 1, "ready": 1, "startTime": "2026-01-01T00:00:00Z"}}))
        .await;
    publish(&site, hook("2"));
    assert!(apply(&site, &[]).await.starts_with("waiting: ; "));
    namespace.patch("jobs/migrate/status", json!({"status": {"ready": 0}})).await;
    assert!(apply(&site, &[]).await.starts_with("applied: replace migrate"));
}
