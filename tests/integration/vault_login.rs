//! The ways in to Vault, and what a refusal looks like.

use serde_json::json;

use crate::support::{
    nats::Broker,
    ocm::CLIENT_SECRET,
    site::{Served, Site},
    until,
};

async fn verdict(site: &Site) -> String {
    site.run(&["plan", "--json", "--target", "prod"]).await.verdicts().remove(0)
}

/// Sets up the role `trueup`, and returns settings that log in with it.
pub async fn app_role(site: &Site, token_ttl: &str) -> String {
    site.vault.post("sys/auth/approle", json!({"type": "approle"})).await;
    site.vault.post("auth/approle/role/trueup", json!({"token_policies": "trueup", "token_max_ttl": token_ttl})).await;
    site.vault.post("auth/approle/role/trueup/role-id", json!({"role_id": "trueup"})).await;
    site.vault.post("auth/approle/role/trueup/custom-secret-id", json!({"secret_id": "marker-secret-id"})).await;
    let file = site.file("secret-id", "marker-secret-id\n");
    format!("[vault.auth]\nmethod = 'approle'\nrole_id = 'trueup'\nsecret_id_file = {file:?}\n")
}

#[tokio::test]
async fn an_app_role_reads_what_its_policy_allows_and_no_more() {
    let site = Site::new().await;
    site.configure(&app_role(&site, "1h").await);
    site.vault.allow(&[("secret/data/other", &["read"])]).await;
    assert_eq!(verdict(&site).await, "prod failed unauthorized");

    site.vault.allow(&[("secret/data/ocm", &["read"])]).await;
    assert_eq!(verdict(&site).await, "prod in-sync");

    site.file("secret-id", "wrong");
    assert_eq!(verdict(&site).await, "prod failed unauthorized");
}

#[tokio::test]
async fn revoked_tokens_of_vault_and_ocm_are_replaced_without_a_failure() {
    let site = Site::new().await;
    site.configure(&app_role(&site, "1h").await);
    site.vault.allow(&[("secret/data/ocm", &["read"])]).await;
    let Served { workers, mut bot, site, broker: _broker } = site.served(1).await;

    site.vault.post("sys/leases/revoke-prefix/auth/approle", json!({"sync": true})).await;
    site.ocm.world().token_series += 1;
    workers[0].announce(&site.repo.resize(4)).await;
    until("the resize", async || site.ocm.replicas() == 4).await;
    assert!(bot.matching("errors", json!({})).await.is_empty());
}

#[tokio::test]
async fn the_engine_version_comes_from_the_mount_and_only_kv_is_read() {
    let site = Site::new().await;
    site.vault.post("sys/mounts/old", json!({"type": "kv", "options": {"version": "1"}})).await;
    site.vault.post("old/a%20b%3Fc", json!({"client_secret": CLIENT_SECRET})).await;
    site.vault.write("ocm", json!({"client_secret": "a newer, wrong one"})).await;
    site.vault.post("cubbyhole/ocm", json!({"client_secret": CLIENT_SECRET})).await;
    let original = site.repo.read("ocm/environment.yml");
    for (reference, expected) in [
        ("old/a b?c\n  version: 9", "prod in-sync"),
        ("secret/ocm\n  version: 1", "prod in-sync"),
        ("secret/ocm", "prod failed unauthorized"),
        ("secret/absent", "prod failed unauthorized"),
        ("cubbyhole/ocm", "prod failed unauthorized"),
        ("old/../cubbyhole/ocm", "prod failed unauthorized"),
    ] {
        site.repo.write("ocm/environment.yml", original.replace("secret/ocm", reference));
        assert_eq!(verdict(&site).await, expected, "{reference}");
    }

    site.vault.post("sys/seal", json!({})).await;
    site.repo.write("ocm/environment.yml", original);
    let said = site.run(&["plan"]).await.stdout;
    assert!(said.contains("Vault cannot be reached: it is sealed or down"), "{said}");
}

#[tokio::test]
async fn an_idle_worker_keeps_a_plain_token_alive_under_the_shipped_policy() {
    let site = Site::new().await;
    site.vault.post("sys/policies/acl/trueup", json!({"policy": include_str!("../../deploy/vault/policy.hcl")})).await;
    let broker = Broker::start("").await;
    let wanted = json!({"policies": ["trueup"], "no_default_policy": true, "period": "20s"});
    let token = site.vault.post("auth/token/create", wanted).await["auth"]["client_token"].take();
    let _worker =
        site.spawn(|command| command.env("NATS_URL", broker.url()).env("VAULT_TOKEN", token.as_str().unwrap()));
    until("a renewal after the token's first end", async || {
        let found = &site.vault.post("auth/token/lookup", json!({"token": token})).await["data"];
        found["last_renewal_time"].as_u64() > found["creation_time"].as_u64().map(|created| created + 20)
    })
    .await;
}
