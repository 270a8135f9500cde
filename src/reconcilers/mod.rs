//! The reconcilers. Each has a folder of its own, and one line here.

mod deploy;
mod machine_pools;
mod secret_sync;
mod terraform;

pub use terraform::{TERRAFORM_RESOURCES, guard};

use crate::{clients::Clients, config::Config, framework::Registry};

pub fn registry(clients: &Clients, config: &Config) -> Registry {
    let mut registry = Registry::new(config);
    registry.add(deploy::DeployValidation::new(clients, config));
    registry.add(machine_pools::MachinePools::new(clients));
    registry.add(deploy::RolloutStatus::new(clients));
    registry.add(secret_sync::SecretSync::new(clients, config));
    registry.add(terraform::Exclusions);
    if config.terraform.modules.is_empty() {
        registry.add_dormant(TERRAFORM_RESOURCES);
    } else {
        registry.add(terraform::Resources::new(clients, config));
    }
    registry
}
