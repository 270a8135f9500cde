//! A real Vault, in memory, with KV v2 at `secret/`.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    http,
    process::{Process, free_port},
    until,
};

pub const ROOT_TOKEN: &str = "marker-vault-root-token";

pub struct Vault {
    pub url: String,
    process: Process,
    _folder: TempDir,
}

impl Vault {
    pub async fn start() -> Self {
        let (address, folder) = (format!("127.0.0.1:{}", free_port()), TempDir::new().unwrap());
        let mut command = Command::new("vault");
        command.args([
            "server",
            "-dev",
            "-dev-no-store-token",
            "-dev-root-token-id",
            ROOT_TOKEN,
            "-dev-listen-address",
            &address,
        ]);
        let process = Process::start(command.env("CHECKPOINT_DISABLE", "1"), &folder.path().join("vault.log"));
        let vault = Self { url: format!("http://{address}"), process, _folder: folder };
        until("Vault", async || vault.call(Method::GET, "secret/config", json!({})).await.is_some()).await;
        vault
    }

    /// `None` unless the call succeeds.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        let request = http().request(method, format!("{}/v1/{path}", self.url)).bearer_auth(ROOT_TOKEN).json(&body);
        Some(request.send().await.ok()?.error_for_status().ok()?.json().await.unwrap_or_default())
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body).await.unwrap_or_else(|| panic!("Vault refused POST {path}"))
    }

    pub async fn unseal(&self) {
        let log = self.process.log();
        let key = log.lines().find_map(|line| line.strip_prefix("Unseal Key: ")).unwrap();
        self.post("sys/unseal", json!({"key": key})).await;
    }

    /// Adds a version to the entry at `secret/PATH`.
    pub async fn write(&self, path: &str, values: Value) {
        self.post(&format!("secret/data/{path}"), json!({"data": values})).await;
    }

    /// The newest version of the entry at `secret/PATH`, as `data` and `metadata`; or null.
    pub async fn read(&self, path: &str) -> Value {
        self.call(Method::GET, &format!("secret/data/{path}"), json!({})).await.unwrap_or_default()["data"].clone()
    }

    /// Creates the policy `trueup`, which grants the capabilities on each path.
    pub async fn allow(&self, grants: &[(&str, &[&str])]) {
        let rules: String =
            grants.iter().map(|(path, can)| format!("path {path:?} {{ capabilities = {can:?} }}\n")).collect();
        self.post("sys/policies/acl/trueup", json!({"policy": rules})).await;
    }
}
