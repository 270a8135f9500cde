//! The protocols of outside services, with no policy. Connections and logins are shared by all runs of a process.

pub mod amtool;
pub mod function;
pub mod http;
pub mod kube;
pub mod ocm;
pub mod prometheus;
pub mod rds;
pub mod registry;
mod token;
pub mod vault;

use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;

#[derive(Clone)]
pub struct Clients {
    pub vault: Arc<vault::Vault>,
    pub ocm: Arc<ocm::Ocm>,
    pub kube: Arc<kube::Kube>,
    pub prometheus: Arc<prometheus::Prometheus>,
    pub rds: Arc<rds::Rds>,
    pub functions: Arc<function::Functions>,
}

impl Clients {
    /// Checks the settings. Nothing is dialled until a run needs it.
    pub fn new(config: &Config) -> Result<Self> {
        let vault = Arc::new(vault::Vault::new(&config.vault, config.restrict.vault_prefixes.clone())?);
        let kube = Arc::new(kube::Kube::new(&config.kubernetes, vault.clone())?);
        Ok(Self {
            ocm: Arc::new(ocm::Ocm::new(vault.clone())),
            prometheus: Arc::new(prometheus::Prometheus::new(config.kubernetes.ca_file.as_deref(), vault.clone())?),
            rds: Arc::new(rds::Rds::new(vault.clone())),
            functions: Arc::new(function::Functions::new(&config.functions)?),
            kube,
            vault,
        })
    }
}
