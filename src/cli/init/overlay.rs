//! The files of an installation that may go into git. Pure.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cli::args::Init,
    clients::kube::names::{is_dns_label, is_dns_subdomain},
    repo::Remote,
};

macro_rules! shipped {
    ($($path:literal),* $(,)?) => {
        [$(($path, include_str!(concat!("../../../deploy/", $path)))),*]
    };
}

/// These files are copied, so that the overlay needs neither this repository nor a network.
const SHIPPED: [(&str, &str); 18] = shipped![
    "base/kustomization.yaml",
    "base/network-policy.yaml",
    "base/notifier.yaml",
    "base/trueup.toml",
    "base/worker.yaml",
    "components/git-ssh/kustomization.yaml",
    "components/ingress/ingress.yaml",
    "components/ingress/kustomization.yaml",
    "components/nats/client-tls.yaml",
    "components/nats/kustomization.yaml",
    "components/nats/nats.yaml",
    "components/nats/server.conf",
    "components/nats/tls.conf",
    "components/nats/users.conf",
    "components/openshift/kustomization.yaml",
    "managed-cluster/bindings.yaml",
    "managed-cluster/rbac.yaml",
    "managed-cluster/writers/rbac.yaml",
];
const VAULT_POLICY: &str = include_str!("../../../deploy/vault/policy.hcl");
const SHIPPED_WEBHOOK_HOST: &str = "hooks.trueup.example.com";

pub struct Overlay<'a> {
    arguments: &'a Init,
    pub uses_ssh: bool,
    pub has_slack: bool,
}

impl<'a> Overlay<'a> {
    /// Checks the arguments, so that each is safe to write into YAML.
    pub fn new(arguments: &'a Init, has_slack: bool) -> Result<Self> {
        Remote::from_data(&arguments.repo).context("--repo must be an https or ssh URL, with no password in it")?;
        let vault = &arguments.vault;
        ensure!(
            vault.has_host() && vault.username().is_empty() && vault.password().is_none(),
            "--vault must be a URL with no password in it"
        );
        ensure!(is_dns_label(&arguments.namespace), "--namespace is not a valid name");
        let is_of_image = |letter: char| letter.is_ascii_alphanumeric() || "._/:@-".contains(letter);
        ensure!(
            !arguments.image.is_empty() && arguments.image.chars().all(is_of_image),
            "--image is not the name of an image"
        );
        ensure!(arguments.webhook_host.as_deref().is_none_or(is_dns_subdomain), "--webhook-host is not a host's name");
        Ok(Self { arguments, uses_ssh: !arguments.repo.starts_with("https://"), has_slack })
    }

    /// Returns the path and the content of each file.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        let host = self.arguments.webhook_host.as_deref().unwrap_or(SHIPPED_WEBHOOK_HOST);
        let mut files = Vec::from(SHIPPED.map(|(path, content)| (path, content.replace(SHIPPED_WEBHOOK_HOST, host))));
        let namespace = json!(self.arguments.namespace);
        files.extend([
            ("kustomization.yaml", self.kustomization()),
            ("namespace.yaml", format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {namespace}\n")),
            ("vault-policy.hcl", VAULT_POLICY.into()),
        ]);
        files
    }

    fn kustomization(&self) -> String {
        let Init { repo, vault, image, namespace, webhook_host, openshift, .. } = self.arguments;
        let optional = [("openshift", *openshift), ("ingress", webhook_host.is_some()), ("git-ssh", self.uses_ssh)];
        let components: String =
            optional.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| format!("- components/{name}\n")).collect();
        let repository = json!(format!("REPOSITORY={repo}"));
        let vault = json!(format!("VAULT_ADDR={}", vault.as_str().trim_end_matches('/')));
        let namespace = json!(namespace);
        let image = json!(image);
        let mut text = format!(
            "apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: {namespace}

resources:
- namespace.yaml
- base

components:
- components/nats
{components}
images:
- {{name: trueup, newName: {image}}}

configMapGenerator:
- name: trueup-environment
  behavior: merge
  literals:
  - {repository}
  - {vault}

secretGenerator:
- {{name: trueup-worker, envs: [secrets/worker.env]}}
- {{name: trueup-notifier, envs: [secrets/notifier.env]}}
- {{name: trueup-nats, envs: [secrets/nats.env]}}
- {{name: trueup-nats-tls, files: [secrets/ca.crt, secrets/tls.crt, secrets/tls.key]}}
"
        );
        if self.uses_ssh {
            text += "- {name: trueup-git-ssh, files: [secrets/ssh-privatekey, secrets/known_hosts]}\n";
        }
        if !self.has_slack {
            text += "\n# The notifier has nowhere to post yet.\nreplicas:\n- {name: trueup-notifier, count: 0}\n";
        }
        text
    }
}
