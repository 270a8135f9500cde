//! The reconcilers. Each has a folder of its own, and one line here.

mod deploy;
mod machine_pools;
mod namespaces;

mod resources;
mod secret_sync;
mod terraform;

pub use terraform::{TERRAFORM_RESOURCES, guard};

use crate::{clients::Clients, config::Config, framework::Registry};

use crate::{framework::objects::Named, k8s::object::Identity};
use std::sync::Arc;

pub fn registry(clients: &Clients, config: &Config) -> Registry {
    let mut registry = Registry::new(config);
    let (terraform, renders) = (config.terraform.clone(), config.resources.enabled);
    let synced: Named = Arc::new(move |view, file| {
        Ok(secret_sync::secret_names(view, file, &terraform)?
            .iter()
            .map(|name| Identity::core("Secret", name))
            .collect())
    });
    let secrets = synced.clone();
    let provided: Named = Arc::new(move |view, file| {
        Ok([secrets(view, file)?, if renders { resources::object_names(view, file) } else { Vec::new() }].concat())
    });
    let checker = Arc::new(deploy::Checker::new(clients, config, provided));
    registry.add_if(config.deploy.enabled, deploy::Deployer(checker.clone()));
    registry.add(deploy::DeployValidation(checker));
    registry.add(machine_pools::MachinePools::new(clients));
    registry.add(deploy::RolloutStatus::new(clients, config));
    registry.add(secret_sync::SecretSync::new(clients, config));
    registry.add(terraform::Exclusions);
    registry.add_if(config.namespaces.enabled, namespaces::Namespaces::new(clients));
    registry.add_if(config.resources.enabled, resources::Resources::new(clients, synced));
    registry.add_if(!config.terraform.modules.is_empty(), terraform::Resources::new(clients, config));
    registry
}
