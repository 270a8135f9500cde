//! The reconcilers. Each has a folder of its own, and one line here.

mod deploy;
mod machine_pools;
mod namespaces;
mod objects;
mod resources;
mod secret_sync;
mod terraform;

pub use terraform::{TERRAFORM_RESOURCES, guard};

use crate::{clients::Clients, config::Config, framework::Registry};

pub fn registry(clients: &Clients, config: &Config) -> Registry {
    let mut registry = Registry::new(config);
    let checker = std::sync::Arc::new(deploy::Checker::new(clients, config));
    registry.add_if(config.deploy.enabled, deploy::Deployer(checker.clone()));
    registry.add(deploy::DeployValidation(checker));
    registry.add(machine_pools::MachinePools::new(clients));
    registry.add(deploy::RolloutStatus::new(clients));
    registry.add(secret_sync::SecretSync::new(clients, config));
    registry.add(terraform::Exclusions);
    registry.add_if(config.namespaces.enabled, namespaces::Namespaces::new(clients));
    registry.add_if(config.resources.enabled, resources::Resources::new(clients, config));
    registry.add_if(!config.terraform.modules.is_empty(), terraform::Resources::new(clients, config));
    registry
}
