//! Secret sync against a real kube-apiserver and Vault.

mod credentials;
mod entries;
mod hand_over;
mod keys;
mod watches;

use serde_json::{Value, json};

use crate::support::{
    kube::{Kube, Namespace},
    site::Site,
};

pub const SHOP: &str = "services/shop/prod.yml";
const OUTPUT_SECRET: &str = "external-resources-output-8612ccd23282a03174d704d7276a53cc";

pub async fn shop() -> (Site, Namespace) {
    let namespace = Kube::shared().await.namespace().await;
    (Site::on(&namespace).await, namespace)
}

/// The status and finding codes of the only target.
async fn verdict(site: &Site, verb: &str) -> String {
    let ran = site.run(&[verb, "--json"]).await;
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("marker-"), "{}", ran.stdout);
    let [verdict] = &ran.verdicts()[..] else { panic!("{}{}", ran.stdout, ran.stderr) };
    verdict.split_once(' ').unwrap().1.into()
}

/// Adds lines to the example's vault-secret entry, or entries after it.
fn extend_entries(site: &Site, lines: &str) {
    site.repo.write(SHOP, site.repo.read(SHOP) + lines);
}

/// Hands the example's database to External Resources v2, whose workers run in the example's own namespace.
pub fn use_erv2(site: &Site) {
    let settings = "$schema: /external-resources/settings-1.yml\nvault_secrets_path: secret/outputs\n\
                    workers_cluster: {$ref: /clusters/prod.yml}\nworkers_namespace: {$ref: /services/shop/prod.yml}";
    let module = "{$schema: /external-resources/module-1.yml, provision_provider: aws, provider: rds}";
    site.repo.write("erv2/settings.yml", settings).write("erv2/rds.yml", module);
    site.repo.replace(SHOP, "identifier: orders\n", "identifier: orders\n    managed_by_erv2: true\n").commit();
}

/// Plays a module run, and returns what the Secret `database` should then hold.
pub async fn leave_outputs(namespace: &Namespace, password: &str) -> Value {
    namespace
        .create(
            "secrets",
            json!({"metadata": {"name": OUTPUT_SECRET}, "stringData": {"orders-rds__db_password": password}}),
        )
        .await;
    json!({"db.password": password})
}

fn mounting(secret: &str) -> Value {
    json!({"volumes": [{"name": "v", "secret": {"secretName": secret}}]})
}

/// The rules that the manual asks for.
pub fn least_rules() -> Value {
    json!([
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch", "create", "update", "delete"]},
        {"apiGroups": ["apps"], "resources": ["deployments", "statefulsets", "daemonsets"], "verbs": ["list", "patch"]},
        {"apiGroups": ["", "batch"], "resources": ["pods", "jobs", "cronjobs"], "verbs": ["list"]},
    ])
}
