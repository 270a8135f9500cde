//! The example's service, deployed by trueup to a cluster whose controllers run.

use serde_json::{Value, json};

use super::{
    kube::{Kube, Namespace},
    process::Process,
    registry::Registry,
    repo::SERVICE_URL,
    site::{Ran, Served, Site},
};

pub const SAAS: &str = "services/shop/saas.yml";

pub struct Shop {
    pub served: Served,
    pub prod: Namespace,
    _registry: Registry,
    _controllers: Process,
}

/// Commits a template whose Deployment runs the image with this tag, and which has `more` objects.
pub fn release(site: &Site, tag: &str, more: &[Value]) -> String {
    let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": format!("images.example.com/acme/shop:{tag}")}]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    site.service
        .write("template.yml", json!({"kind": "Template", "objects": ([&[web], more].concat())}).to_string())
        .commit()
}

impl Shop {
    /// With the tag `1` healthy. The registry also has `2` and `bad`.
    pub async fn start(only: &[&'static str]) -> Self {
        Self::served_by(only, async |site| site.served(1).await).await
    }

    pub async fn served_by(only: &[&'static str], serve: impl AsyncFnOnce(Site) -> Served) -> Self {
        let prod = Kube::start().await.namespace().await;
        let (controllers, site) = (prod.kube.controllers(), Site { only: only.into(), ..Site::on(&prod).await });
        let registry = Registry::serving(&site).await;
        for tag in ["1", "2", "bad"] {
            registry.build(tag).await;
        }
        site.repo.replace(SAAS, "Deployment, Secret]", "Deployment, Secret, Job]").commit();
        let first = release(&site, "1", &[]);
        let served = serve(site).await;
        prod.comes_to_run(&first).await;
        Self { served, prod, _registry: registry, _controllers: controllers }
    }

    pub fn target(&self) -> String {
        format!("prod/{}/web", self.prod.name)
    }

    /// For a command that waits for a rollout.
    pub async fn command_while_pods_start(&self, line: &str) -> Ran {
        let kubelet = async {
            loop {
                self.prod.run_pods().await;
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        };
        tokio::select! { ran = self.served.command(line) => ran, never = kubelet => never }
    }

    pub async fn push(&self, tag: &str, more: &[Value]) -> String {
        let commit = release(&self.served.site, tag, more);
        self.served
            .bot
            .say("events.git.push", &json!({"ref": "refs/heads/main", "repository": SERVICE_URL}).to_string())
            .await;
        commit
    }

    /// Adds a namespace that follows `main`. Production is pinned to what it runs, and subscribes to it.
    pub async fn add_stage(&mut self) -> Namespace {
        let (stage, Site { repo, service, .. }) = (self.prod.kube.namespace().await, &self.served.site);
        let file = json!({"$schema": "/openshift/namespace-1.yml", "name": stage.name, "cluster": {"$ref": "/clusters/prod.yml"}});
        repo.write("services/shop/stage.yml", file.to_string());
        repo.replace(
            SAAS,
            "    ref: main\n",
            &format!("    ref: {}\n    promotion: {{auto: true, subscribe: [staged]}}\n", service.head()),
        );
        repo.write(
            SAAS,
            repo.read(SAAS)
                + "  - {namespace: {$ref: /services/shop/stage.yml}, ref: main, promotion: {publish: [staged]}}\n",
        );
        let running = service.head();
        self.served.push().await;
        stage.comes_to_run(&running).await;
        stage
    }
}
