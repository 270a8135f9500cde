//! The reconcilers. Each has a folder of its own, and one line here.

mod access;
mod deploy;
mod machine_pools;
mod namespace_policies;
mod namespaces;
mod resources;
mod secret_sync;
mod terraform;
mod token_sync;

use std::sync::Arc;

pub use access::who;
pub use terraform::{TERRAFORM_RESOURCES, guard};

use crate::{
    clients::Clients,
    config::Config,
    framework::{
        Registry,
        objects::{Declared, Neighbours, ObjectKeeper, SetReconciler},
    },
};

pub fn registry(clients: &Clients, config: &Config) -> Registry {
    let synced = || -> Declared {
        let terraform = config.terraform.clone();
        Box::new(move |view, file| secret_sync::claim(view, file, &terraform))
    };
    let renderer = Arc::new(deploy::Renderer::new(clients, config));
    let neighbours = Arc::new(Neighbours {
        declared: vec![("secret-sync", synced()), ("resources", Box::new(resources::claim))],
        rendered: Arc::new(deploy::SaasClaims { kube: clients.kube.clone(), renderer: renderer.clone() }),
    });
    let checker = Arc::new(deploy::Checker::new(clients, config, renderer, neighbours.clone()));
    let resources = resources::Resources { vault: clients.vault.clone(), synced: synced() };

    let mut registry = Registry::new(config);
    registry.add_optional(config.deploy.enabled, deploy::Deployer(checker.clone()));
    registry.add(deploy::DeployValidation(checker));
    registry.add(machine_pools::MachinePools::new(clients));
    registry.add(deploy::RolloutStatus { kube: clients.kube.clone() });
    registry.add(secret_sync::SecretSync::new(clients, config, neighbours.clone()));
    registry.add(terraform::Exclusions);
    registry.add_optional(config.namespaces.enabled, namespaces::Namespaces::new(clients));
    let keeper = ObjectKeeper { kube: clients.kube.clone(), neighbours };
    registry.add_optional(config.resources.enabled, SetReconciler { set: resources, keeper: keeper.clone() });
    let role_kind = config.access.role_kind;
    let access = |extent| access::Access { keeper: keeper.clone(), extent, role_kind };
    registry.add_optional(config.access.enabled, access(access::BindingScope::Namespace));
    registry.add_optional(config.cluster_access.enabled, access(access::BindingScope::Cluster));
    registry.add_optional(config.namespace_policies.enabled, namespace_policies::Policies(keeper.clone()));
    let vault_path = config.token_sync.vault_path.clone();
    let tokens = token_sync::TokenSync { keeper, vault: clients.vault.clone(), vault_path, synced: synced() };
    registry.add_optional(config.token_sync.enabled, tokens);
    registry.add_if(!config.terraform.modules.is_empty(), terraform::Resources::new(clients, config));
    registry
}
