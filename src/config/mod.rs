//! Settings: an optional TOML file, and the environment on top of it.

mod adoption;
mod engine;
mod notify;
mod policy;
mod services;
mod terraform;
mod toml_file;
mod values;
mod waves;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

pub use adoption::{ADOPTION_FILE, Adoption, AdoptionFile, Role};
use anyhow::{Context, Result, ensure};
pub use engine::{Git, Nats, Plans, Worker};
pub use notify::{CommitStatus, Forge, Notify, SlackBot, Ui};
pub use policy::{Access, Brake, Deploy, Restrict, RoleKind, Switch, TokenSync};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
pub use services::{Function, Kubernetes, SecretSync, Vault, VaultAuth};
pub use terraform::Terraform;
use url::Url;
pub use values::{Pattern, Span};
pub use waves::{WAVES_FILE, Waves, WavesFile};

/// The file that `TRUEUP_CONFIG` names. Every setting has a default. Secrets are named by file, and never stand here.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub nats: Nats,
    pub git: Git,
    pub worker: Worker,
    pub plans: Plans,
    pub brake: Brake,
    pub waves: Waves,
    /// The first rule that matches a target decides whether it is applied. These come before the repository's rules.
    /// Once there is any rule, a target that matches none is shadowed.
    pub adoption: Vec<Adoption>,
    pub notify: Notify,
    pub ui: Ui,
    pub restrict: Restrict,
    pub vault: Vault,
    pub kubernetes: Kubernetes,
    pub secret_sync: SecretSync,
    pub namespaces: Switch,
    pub resources: Switch,
    pub deploy: Deploy,
    pub access: Access,
    pub cluster_access: Switch,
    pub namespace_policies: Switch,
    pub token_sync: TokenSync,
    pub terraform: Terraform,
    /// The servers of Crossplane functions, by `functionRef.name`.
    pub functions: BTreeMap<String, Function>,
}

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let mut config = match file {
            Some(file) => Self::read(file).with_context(|| format!("bad settings in {}", file.display()))?,
            None => Self::default(),
        };
        if let Some(address) = variable("VAULT_ADDR") {
            config.vault.address = Some(address.parse().context("VAULT_ADDR is not a URL")?);
        }
        if let Some(limit) = variable("TRUEUP_MAX_DELETIONS") {
            config.brake.max_deletions =
                limit.trim().parse().context("TRUEUP_MAX_DELETIONS is not a whole number, 0 or more")?;
        }
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https");
        ensure!(
            config.vault.address.as_ref().is_none_or(is_http),
            "Vault's address must start with https:// or http://"
        );
        config.nats.ca_file = variable("NATS_CA").map(PathBuf::from).or(config.nats.ca_file);
        config.vault.namespace = variable("VAULT_NAMESPACE").or(config.vault.namespace);
        config.vault.ca_file = variable("VAULT_CACERT").map(PathBuf::from).or(config.vault.ca_file);
        Ok(config)
    }

    /// Turns on the reconcilers that `--only` names, if they are off by default.
    pub fn enable(&mut self, only: &[String]) {
        for (name, enabled) in [
            ("namespaces", &mut self.namespaces.enabled),
            ("resources", &mut self.resources.enabled),
            ("deploy", &mut self.deploy.enabled),
            ("access", &mut self.access.enabled),
            ("cluster-access", &mut self.cluster_access.enabled),
            ("namespace-policies", &mut self.namespace_policies.enabled),
            ("token-sync", &mut self.token_sync.enabled),
        ] {
            *enabled |= only.iter().any(|named| named == name);
        }
    }

    /// Returns the settings that decide what a run does, as text by which two workers can compare them.
    pub fn behaviour(&self) -> String {
        let Terraform { accounts, apply, outputs_path, modules, .. } = &self.terraform;
        let functions: Vec<_> = self.functions.iter().map(|(name, function)| (name, function.secrets)).collect();
        let terraform = (accounts, apply, outputs_path, modules.keys());
        let settings = (
            &self.restrict.hosts,
            &self.restrict.vault_prefixes,
            self.brake.max_deletions,
            self.deploy.validate_images,
            &self.secret_sync.reference_prefixes,
            terraform,
            functions,
        );
        let mut text = format!("{settings:?}");
        // The following settings count only where they are set, so that workers which lack them agree with the
        // defaults.
        if !self.waves.enabled {
            text += " without waves";
        }
        if self.access.role_kind == RoleKind::Role {
            text += " with roles";
        }
        if let Some(path) = &self.token_sync.vault_path {
            text += &format!(" {path}");
        }
        text
    }

    fn read(file: &Path) -> Result<Self> {
        let config: Self = toml_file::parse(&fs::read_to_string(file)?)?;
        let Nats { prefix, replicas, cert_file, key_file, .. } = &config.nats;
        let is_plain = prefix.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        ensure!(is_plain && (1..=32).contains(&prefix.len()), "nats.prefix must be 1 to 32 of a-z, 0-9 and -");
        ensure!((1..=5).contains(replicas), "nats.replicas must be from 1 to 5");
        ensure!(config.nats.max_bytes >= 1 << 20, "nats.max_bytes must be at least 1048576");
        ensure!(cert_file.is_some() == key_file.is_some(), "nats.cert_file and nats.key_file go together");
        config.terraform.check()?;
        for (name, function) in &config.functions {
            ensure!(
                function.insecure != function.tls_dir.is_some(),
                "functions.{name} needs either tls_dir or insecure = true"
            );
        }
        Ok(config)
    }
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// A secret from the environment, without the line break that it gets on its way through a file.
pub fn secret_variable(name: &str) -> Option<SecretString> {
    variable(name).map(|value| value.trim().into())
}

pub fn secret_file(path: &Path) -> Result<SecretString> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim().into())
}

/// Where data that has to outlive the process is kept.
pub fn state_folder() -> Option<PathBuf> {
    let user_state = match variable("XDG_STATE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir()?.join(".local/state"),
    };
    Some(user_state.join("trueup"))
}
