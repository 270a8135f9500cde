//! Settings: an optional TOML file, and the environment on top of it.

use std::{
    env, fs,
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

/// The file that `TRUEUP_CONFIG` names. Every setting has a default. Secrets are named by file, and never stand here.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub nats: Nats,
    pub git: Git,
    pub worker: Worker,
    pub plans: Plans,
    pub restrict: Restrict,
    pub vault: Vault,
    pub kubernetes: Kubernetes,
    pub secret_sync: SecretSync,
}

/// The broker. Its URL comes from `--nats` or `NATS_URL`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Nats {
    /// The first token of every subject, and in capitals the start of every stream's name.
    #[schemars(regex(pattern = "^[a-z0-9-]{1,32}$"))]
    pub prefix: String,
    /// How many servers keep a copy of each stream.
    #[schemars(range(min = 1, max = 5))]
    pub replicas: usize,
    /// How long results, summaries and dead letters are kept.
    pub retention: Span,
    /// A `.creds` file with a user's JWT and seed.
    pub credentials_file: Option<PathBuf>,
    /// A file with an NKey seed.
    pub nkey_file: Option<PathBuf>,
    /// The PEM certificate of a private CA. Setting it makes TLS required.
    pub ca_file: Option<PathBuf>,
    /// A PEM certificate for mutual TLS.
    pub cert_file: Option<PathBuf>,
    /// The key of `cert_file`.
    pub key_file: Option<PathBuf>,
}

impl Default for Nats {
    fn default() -> Self {
        Self {
            prefix: "trueup".into(),
            replicas: 1,
            retention: Span::seconds(7 * 24 * 3600),
            credentials_file: None,
            nkey_file: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

/// The tracked repository. Its URL comes from `--repo`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Git {
    /// How often each worker has the remote head compared, in case a webhook was lost.
    pub poll_interval: Span,
    /// How long one fetch may take.
    pub fetch_timeout: Span,
    /// Other URLs by which webhooks name the repository, such as its web host when it is fetched from an SSH host.
    pub aliases: Vec<String>,
    /// Where mirrors are kept. `TRUEUP_CACHE_DIR` overrides it. The default is `trueup` in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
}

impl Default for Git {
    fn default() -> Self {
        Self {
            poll_interval: Span::seconds(60),
            fetch_timeout: Span::seconds(300),
            aliases: Vec::new(),
            cache_dir: None,
        }
    }
}

impl Git {
    pub fn cache_dir(&self) -> PathBuf {
        let user_cache =
            || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
        let given = variable("TRUEUP_CACHE_DIR").map(PathBuf::from).or_else(|| self.cache_dir.clone());
        given.unwrap_or_else(|| user_cache().unwrap_or_else(env::temp_dir).join("trueup"))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    /// How many targets of each reconciler run at once for changes. `plan` and `apply` run this many in all.
    pub slots: NonZeroU16,
    /// How many more run at once for a resync.
    pub resync_slots: NonZeroU16,
    /// How many of the slots of either kind the targets of one cluster may take.
    pub cluster_slots: NonZeroU16,
    /// How often every target is run although nothing has changed in git.
    pub resync_interval: Span,
    /// How soon a target that waits for an input is looked at again.
    pub recheck_interval: Span,
    /// How long one run may take.
    pub run_timeout: Span,
    /// How long a summary waits for the targets of its push.
    pub summary_deadline: Span,
    /// How long running tasks get to finish after SIGTERM.
    pub drain_timeout: Span,
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            slots: const { NonZeroU16::new(16).unwrap() },
            resync_slots: const { NonZeroU16::new(8).unwrap() },
            cluster_slots: const { NonZeroU16::new(4).unwrap() },
            resync_interval: Span::seconds(600),
            recheck_interval: Span::seconds(30),
            run_timeout: Span::seconds(300),
            summary_deadline: Span::seconds(300),
            drain_timeout: Span::seconds(25),
        }
    }
}

/// The dry runs of unmerged branches and merge requests.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plans {
    pub enabled: bool,
    /// How many branches a worker plans at once. Each runs `worker.cluster_slots` targets at once.
    pub slots: NonZeroU16,
}

impl Default for Plans {
    fn default() -> Self {
        Self { enabled: true, slots: const { NonZeroU16::new(2).unwrap() } }
    }
}

/// What the data may name. An absent list allows everything.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Restrict {
    /// The hosts of clusters, OCM, service repositories and chart repositories, such as `*.example.com`.
    pub hosts: Option<Vec<Pattern>>,
    /// The Vault folders that may be read and written.
    pub vault_prefixes: Option<Vec<String>>,
}

impl Restrict {
    pub fn allows_host(&self, host: &str) -> bool {
        self.hosts.as_ref().is_none_or(|allowed| allowed.iter().any(|pattern| pattern.matches(&host.to_lowercase())))
    }
}

/// A glob, in which `*` also matches `/` and `.`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pattern(#[schemars(with = "String")] GlobMatcher);

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl TryFrom<String> for Pattern {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, globset::Error> {
        Ok(Self(Glob::new(&text)?.compile_matcher()))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Vault {
    /// `VAULT_ADDR` overrides it.
    #[schemars(with = "Option<String>")]
    pub address: Option<Url>,
    /// A Vault Enterprise namespace. `VAULT_NAMESPACE` overrides it.
    pub namespace: Option<String>,
    /// The PEM certificate of a private CA. `VAULT_CACERT` overrides it.
    pub ca_file: Option<PathBuf>,
    /// How to log in. Without it, `VAULT_TOKEN` is used.
    pub auth: Option<VaultAuth>,
}

/// Files are read anew at each login, so that they can be rotated.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "method", rename_all = "lowercase", deny_unknown_fields)]
pub enum VaultAuth {
    Token {
        token_file: PathBuf,
    },
    AppRole {
        role_id: String,
        secret_id_file: PathBuf,
        /// The default is `approle`.
        mount: Option<String>,
    },
    Kubernetes {
        role: String,
        /// The default is the token of the pod's service account.
        token_file: Option<PathBuf>,
        /// The default is `kubernetes`.
        mount: Option<String>,
    },
}

/// The managed clusters. Their addresses and tokens come from the data.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// PEM certificates of private CAs, trusted beside the system's.
    pub ca_file: Option<PathBuf>,
    /// How long one request may take.
    pub request_timeout: Span,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { ca_file: None, request_timeout: Span::seconds(10) }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretSync {
    /// Vault folders that any module's `__vault__:` output may refer into, beside the paths that its resource declares.
    pub reference_prefixes: Vec<String>,
}

/// A length of time, such as `90s`, `10m` or `1h 30m`: more than zero, and at most a year.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(#[schemars(with = "String")] pub Duration);

impl Span {
    const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Span {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let span =
            humantime::parse_duration(&text).map_err(|cause| anyhow!("{cause}; write it like `90s` or `10m`"))?;
        ensure!(
            !span.is_zero() && span <= Duration::from_secs(366 * 24 * 3600),
            "must be more than zero, and at most a year"
        );
        Ok(Self(span))
    }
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
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https");
        ensure!(
            config.vault.address.as_ref().is_none_or(is_http),
            "Vault's address must start with https:// or http://"
        );
        config.vault.namespace = variable("VAULT_NAMESPACE").or(config.vault.namespace);
        config.vault.ca_file = variable("VAULT_CACERT").map(PathBuf::from).or(config.vault.ca_file);
        Ok(config)
    }

    fn read(file: &Path) -> Result<Self> {
        let text = fs::read_to_string(file)?;
        // toml's own rendering quotes the line, which may hold a secret that was put here by mistake.
        let config: Self = toml::from_str(&text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            // Its message puts values in double quotes, and names in backticks.
            let message = match error.message().split_once('"').zip(error.message().rsplit_once('"')) {
                Some(((start, _), (_, end))) => format!("{start}(hidden){end}"),
                None => error.message().into(),
            };
            anyhow!("line {}: {message}", before.matches('\n').count() + 1)
        })?;
        let Nats { prefix, replicas, cert_file, key_file, .. } = &config.nats;
        let is_plain = prefix.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        ensure!(is_plain && (1..=32).contains(&prefix.len()), "nats.prefix must be 1 to 32 of a-z, 0-9 and -");
        ensure!((1..=5).contains(replicas), "nats.replicas must be from 1 to 5");
        ensure!(cert_file.is_some() == key_file.is_some(), "nats.cert_file and nats.key_file go together");
        Ok(config)
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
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
