//! trueup reconciles an app-interface repository when it changes. `docs/architecture.md` has the map.

mod appdata;
mod bus;
mod catalog;
mod cli;
mod clients;
mod config;
mod engine;
mod framework;
mod jsonpath;
mod k8s;
mod listener;
mod model;
mod notifier;
mod program;
mod python;
mod reads;
mod reconcilers;
mod redact;
mod repo;
mod retry;
mod schema;
mod slots;
mod status;
mod telemetry;
mod template;
#[cfg(test)]
mod testing;
mod ui;
mod waves;
mod yaml;

/// With glibc's allocator, the heap grows by what each push leaves fragmented.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
