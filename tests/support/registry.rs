//! A real container registry, which wants a password.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{
    http,
    process::{Process, free_port},
    site::Site,
    until,
};

const USER: &str = "robot";
const PASSWORD: &str = "marker-pull";
const PASSWORD_HASH: &str = "$2b$04$z/gaONawA63boanWnV2o1.qzKTTt.nh6rLzL8mYg8VblavuI.PA8q";

/// The `Authorization` that it takes.
pub fn login() -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")))
}

pub struct Registry {
    pub url: String,
    _process: Process,
    _folder: TempDir,
}

impl Registry {
    /// It stands for the example's `images.example.com`, and the example's saas file gets its credentials.
    pub async fn serving(site: &Site) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "version": "0.1", "http": {"addr": address}, "storage": {"inmemory": {}}, "log": {"level": "error"},
            "auth": {"htpasswd": {"realm": "test", "path": "users"}},
        });
        fs::write(folder.path().join("users"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let process = Process::start(
            Command::new("docker-registry").args(["serve", "config.yml"]).current_dir(&folder),
            &folder.path().join("registry.log"),
        );
        let url = format!("http://{address}");
        until("the registry", async || http().get(&url).send().await.is_ok()).await;
        site.also_configure(&format!("deploy.mirrors = {{'images.example.com' = '{url}'}}\n"));
        site.vault.write("shop/pull", json!({"user": USER, "token": PASSWORD})).await;
        let login = "authentication: {image: {path: secret/shop/pull, field: all}}\nimagePatterns:";
        site.repo.replace("services/shop/saas.yml", "imagePatterns:", login).commit();
        Self { url, _process: process, _folder: folder }
    }

    /// Has trueup ask at `url` instead.
    pub fn put_behind(&self, site: &Site, url: &str) {
        let settings = fs::read_to_string(site.folder.path().join("trueup.toml")).unwrap();
        site.configure(&settings.replace(&self.url, url));
    }

    /// Pushes a new image as `acme/shop:TAG`, and returns its digest.
    pub async fn build(&self, tag: &str) -> String {
        const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
        let send = async |request: reqwest::RequestBuilder| {
            request.basic_auth(USER, Some(PASSWORD)).send().await.unwrap().error_for_status().unwrap()
        };
        let config = json!({"author": uuid::Uuid::new_v4().to_string()}).to_string();
        let (digest, home) =
            (format!("sha256:{}", hex::encode(Sha256::digest(&config))), format!("{}/v2/acme/shop", self.url));
        let upload = send(http().post(format!("{home}/blobs/uploads/"))).await;
        send(
            http()
                .put(format!("{}&digest={digest}", upload.headers()["location"].to_str().unwrap()))
                .body(config.clone()),
        )
        .await;
        let described =
            json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": config.len()});
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": []});
        let pushed = send(
            http().put(format!("{home}/manifests/{tag}")).header("content-type", MANIFEST).body(manifest.to_string()),
        )
        .await;
        pushed.headers()["docker-content-digest"].to_str().unwrap().into()
    }
}
