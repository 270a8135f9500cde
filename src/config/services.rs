//! How the managed services are reached.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Span;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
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
    /// How many entries a second are asked for their newest version, to notice a rotation. 0 turns that off.
    pub polls_per_second: u16,
}

impl Default for Vault {
    fn default() -> Self {
        Self { address: None, namespace: None, ca_file: None, auth: None, polls_per_second: 20 }
    }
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
    /// How many watches of single namespaces a worker keeps open, for tokens that may not watch a whole cluster. The
    /// other namespaces are polled.
    pub max_watches: u16,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { ca_file: None, request_timeout: Span::seconds(10), max_watches: 256 }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretSync {
    /// Vault folders that any module's `__vault__:` output may refer into, beside the paths that its resource declares.
    pub reference_prefixes: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Function {
    /// `HOST:PORT`.
    pub address: String,
    /// Holds the client's `tls.crt` and `tls.key`, and `ca.crt`.
    pub tls_dir: Option<PathBuf>,
    /// Use no TLS.
    #[serde(default)]
    pub insecure: bool,
    /// Of one call. The default is 30.
    pub timeout_seconds: Option<std::num::NonZeroU16>,
    /// Let it see Secrets, for merged data.
    #[serde(default)]
    pub secrets: bool,
}
