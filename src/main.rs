//! trueup reconciles an app-interface repository when it changes. `docs/architecture.md` has the map.

mod bus;
mod catalog;
mod cli;
mod clients;
mod config;
mod engine;
mod model;
mod notifier;
mod program;
mod python;
mod reconcile;
mod reconcilers;
mod repo;
mod retry;
mod telemetry;
#[cfg(test)]
mod testing;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
