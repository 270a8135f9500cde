//! The reconcilers. Each has a folder of its own, and one line here.

mod machine_pools;
mod terraform;

use crate::{clients::Clients, reconcile::Registry};

pub fn registry(clients: &Clients) -> Registry {
    let mut registry = Registry::default();
    registry.add(machine_pools::MachinePools::new(clients));
    registry.add(terraform::Exclusions);
    registry
}
