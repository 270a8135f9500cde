//! The demo's servers, with a shell in which to follow the tutorial.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use serde_json::json;

use super::{
    kube::{ADMIN_TOKEN, Kube, Namespace},
    site::{Served, Site, WEBHOOK_SECRET, signature},
};

pub struct Sandbox {
    served: Served,
    clone: PathBuf,
    _shop: Namespace,
}

impl Sandbox {
    pub async fn start() -> Self {
        let shop = Kube::start().await.namespace().await;
        shop.kube.create("/api/v1/namespaces", json!({"metadata": {"name": "billing"}})).await;
        let served = Site { only: Vec::new(), ..Site::on(&shop).await }.served(1).await;
        let (site, body) = (&served.site, r#"{"ref": "refs/heads/main"}"#);

        // The hook stands for the forge's webhook.
        let hook = site.repo.path.join(".git/hooks/post-receive");
        let headers = json!({"X-GitHub-Event": "push", "X-Hub-Signature-256": signature(body, WEBHOOK_SECRET)});
        let request = format!("r.Request('{}/webhooks/github', b'{body}', {headers})", served.workers[0].url);
        fs::create_dir_all(hook.parent().unwrap()).unwrap();
        fs::write(&hook, format!("#!/usr/bin/env python3\nimport urllib.request as r\nr.urlopen({request})\n"))
            .unwrap();
        fs::set_permissions(hook, fs::Permissions::from_mode(0o755)).unwrap();
        let clone = site.folder.path().join("clone");
        site.repo.git(&["config", "receive.denyCurrentBranch", "ignore"]);
        let settings = ["-c", "user.name=you", "-c", "user.email=you@example.com"];
        site.repo.git(&[&["clone", "-q"], &settings[..], &[".", clone.to_str().unwrap()]].concat());

        let cluster = json!({"server": shop.kube.url, "certificate-authority": shop.kube.tls.ca});
        let kubeconfig = json!({
            "current-context": "prod", "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "you"}}],
            "clusters": [{"name": "prod", "cluster": cluster}], "users": [{"name": "you", "user": {"token": ADMIN_TOKEN}}],
        });
        site.file("kubeconfig", &kubeconfig.to_string());
        Self { served, clone, _shop: shop }
    }

    /// In a clone of the repository, with `trueup`, `vault` and `kubectl` pointed at the servers.
    pub fn shell(&self) -> Command {
        let (site, mut shell) = (&self.served.site, Command::new("bash"));
        let trueup = site.command(&["status"]);
        let programs = PathBuf::from(trueup.get_program()).parent().unwrap().to_owned();
        shell.env_clear().envs(trueup.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        shell.env("NATS_URL", self.served.broker.url()).env("KUBECONFIG", site.folder.path().join("kubeconfig"));
        shell.env("USER", "you").envs(std::env::var("TERM").map(|kind| ("TERM", kind))).current_dir(&self.clone);
        shell
    }
}
