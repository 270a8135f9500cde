//! trueup from outside, against real servers. `make tools` provides them, and a missing one fails the test.

mod adoption;
mod bounds;
mod brake;
mod brokers;
mod chaos;
mod commands;
mod comments;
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
mod on_call;
mod page;
mod plans;
mod promote;
mod pushes;
mod recipes;
mod resources;
mod resync;
mod rotation;
mod secret_sync;
mod services;
#[path = "../support/mod.rs"]
mod support;
mod templates;
mod terraform;
mod tutorial;
mod upgrade;
mod vault_login;
mod webhooks;
