//! trueup from outside, against real servers. `make tools` provides them, and a missing one fails the test.

mod adoption;
mod bounds;
mod brake;
mod brokers;
mod chaos;
mod commands;
mod control;
mod defaults;
mod deploy;
mod faults;
mod fleet;
mod layers;
mod machine_pools;
mod manifests;
mod messages;
mod notify;
mod plans;
mod pushes;
mod secret_sync;
mod services;
#[path = "../support/mod.rs"]
mod support;
mod terraform;
mod tutorial;
mod vault_login;
mod webhooks;
