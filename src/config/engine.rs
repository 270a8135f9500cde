//! The broker, the tracked repository, and the pace of the work.

use std::{env, num::NonZeroU16, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Span, variable};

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
    /// How much all streams and buckets together may hold on each server. The server reserves it.
    #[schemars(range(min = 1048576))]
    pub max_bytes: i64,
    /// A `.creds` file with a user's JWT and seed.
    pub credentials_file: Option<PathBuf>,
    /// A file with an NKey seed.
    pub nkey_file: Option<PathBuf>,
    /// The PEM certificate of a private CA. Setting it makes TLS required. `NATS_CA` overrides it.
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
            max_bytes: 2 << 30,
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
        if let Some(folder) = variable("TRUEUP_CACHE_DIR") {
            return folder.into();
        }
        if let Some(folder) = &self.cache_dir {
            return folder.clone();
        }
        let user_cache = match variable("XDG_CACHE_HOME") {
            Some(folder) => PathBuf::from(folder),
            None => env::home_dir().map_or_else(env::temp_dir, |home| home.join(".cache")),
        };
        user_cache.join("trueup")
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
    /// How often every target is checked although no event has woken it.
    pub resync_interval: Span,
    /// How long a resync may leave out the run of a target whose inputs have not changed.
    pub full_check_interval: Span,
    /// How soon a target that waits for an input is looked at again.
    pub recheck_interval: Span,
    /// How long one run may take.
    pub run_timeout: Span,
    /// How long a summary waits for the targets of its push.
    pub summary_deadline: Span,
    /// How long running tasks get to finish after SIGTERM.
    pub drain_timeout: Span,
    /// How long a target may fail before that counts as trouble.
    pub failure_grace: Span,
    /// How long a target may wait for an input before that counts as trouble.
    pub waiting_grace: Span,
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            slots: const { NonZeroU16::new(16).unwrap() },
            resync_slots: const { NonZeroU16::new(8).unwrap() },
            cluster_slots: const { NonZeroU16::new(4).unwrap() },
            resync_interval: Span::seconds(600),
            full_check_interval: Span::seconds(6 * 3600),
            recheck_interval: Span::seconds(30),
            run_timeout: Span::seconds(300),
            summary_deadline: Span::seconds(300),
            drain_timeout: Span::seconds(25),
            failure_grace: Span::seconds(20),
            waiting_grace: Span::seconds(1800),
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
    /// A checkout of qontract-schemas, by which each plan also judges the files, as `--schemas` does.
    pub schemas: Option<PathBuf>,
}

impl Default for Plans {
    fn default() -> Self {
        Self { enabled: true, slots: const { NonZeroU16::new(2).unwrap() }, schemas: None }
    }
}
