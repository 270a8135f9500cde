//! The commands, and the wiring that connects the other modules for them.

mod apply;
mod args;
mod control;
mod doctor;
mod exit;
mod explain;
mod findings;
mod guard;
mod holds;
mod init;
mod notify;
mod once;
mod order_outcome;
mod orders;
mod printer;
mod private_broker;
mod proceed;
mod rollback_choice;
mod rollback_refused;
mod schema;
mod serve;
mod signals;
mod source;
mod status;
mod wait;
mod who;

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use args::{Arguments, Command};
use clap::{CommandFactory, FromArgMatches};
use exit::Exit;
use once::Depth;
use smol_str::SmolStr;
use tracing::level_filters::LevelFilter;

use crate::{
    bus::{self, Bus, Patience},
    clients::Clients,
    config::{Adoption, Config, Role},
    framework::Registry,
    program, reconcilers,
    status::text,
    telemetry::Telemetry,
};

pub fn main() -> ExitCode {
    let matches = without_empty_variables(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let exit = run(arguments).unwrap_or_else(|error| {
        text::error(&error);
        if bus::is_outage(&error) { Exit::Failed } else { Exit::Usage }
    });
    exit.into()
}

/// Manifests and CI files often set a variable to nothing where they mean to leave it out.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |flag: &clap::Arg| flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command
        .mut_args(|flag| if is_empty(&flag) { flag.env(None) } else { flag })
        .mut_subcommands(without_empty_variables)
}

fn run(Arguments { command, config, log_format }: Arguments) -> Result<Exit> {
    // The process that renders templates must start no threads or exporters, and read no settings.
    if matches!(command, Command::RenderTemplates) {
        return render_templates();
    }
    let _telemetry = Telemetry::start(log_format, default_log_level(&command))?;
    let config = load_config(config.as_deref(), &command)?;
    // A certificate that is absent on this machine must not matter to a command that reaches no managed service.
    let clients = if reaches_services(&command) { Clients::new(&config)? } else { Clients::new(&Config::default())? };
    let mut registry = reconcilers::registry(&clients, &config);
    registry.keeps_resources = needs_resource_files(&command, &config);
    registry.includes_off = reviews_whole_change(&command);
    let registry = Arc::new(registry);
    // A misspelt name in a `shadow` rule would leave its targets to a later rule.
    if let Some(glob) = Adoption::unmatched(&config.adoption, &registry.all_names()) {
        bail!("the adoption rule for `{glob}` matches no reconciler");
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(async {
        match command {
            Command::Check { source, selection, review } => {
                once::run(Depth::Check(review), source, selection, registry, &clients.kube, &config).await
            }
            Command::Plan { source, selection, review, trust } => {
                once::run(Depth::Plan { review, trust }, source, selection, registry, &clients.kube, &config).await
            }
            Command::Apply { source, selection, terms } => {
                once::run(Depth::Apply(terms), source, selection, registry, &clients.kube, &config).await
            }
            Command::Init(arguments) => init::run(&arguments),
            Command::Doctor(arguments) => Box::pin(doctor::run(arguments, registry, &clients.kube, &config)).await,
            Command::Who(arguments) => who::run(&arguments, &config),
            Command::Guard(arguments) => guard::run(arguments, &clients, &config).await,
            Command::Serve(arguments) => serve::run(arguments, registry, clients, &config).await,
            Command::Status(arguments) => status::run(arguments, &registry, &config).await,
            Command::Notify { broker, listen } => notify::run(broker, listen, &config).await,
            Command::Explain(arguments) => explain::run(arguments, &config).await,
            Command::Wait(arguments) => wait::run(arguments, &config).await,
            Command::Retry(arguments) => control::retry(arguments, &registry, &config).await,
            Command::Ui { broker, listen } => ui(broker, listen, &config).await,
            Command::Exempt(arguments) => holds::exempt(arguments, &registry, &config).await,
            Command::Rollback(arguments) => orders::rollback(arguments, &config).await,
            Command::Proceed(arguments) => proceed::run(arguments, &config).await,
            Command::Rerun(arguments) => orders::rerun(arguments, &config).await,
            Command::Dismiss(arguments) => control::dismiss(arguments, &registry, &config).await,
            Command::Pause(arguments) => holds::pause(arguments, &registry, &config).await,
            Command::Resume(arguments) => holds::resume(arguments, &registry, &config).await,
            Command::Approve(arguments) => control::approve(arguments, &config).await,
            Command::Completions { shell } => print_completions(shell),
            Command::Findings { code } => findings::print(code.as_deref()),
            Command::Schema { name } => schema::print(name),
            Command::RenderTemplates => render_templates(),
        }
    });
    runtime.block_on(program::wind_down());
    // The shutdown drops the runs that are left, and with them their working folders.
    runtime.shutdown_timeout(Duration::from_secs(1));
    exit
}

fn default_log_level(command: &Command) -> LevelFilter {
    match command {
        Command::Serve(_) | Command::Notify { .. } | Command::Ui { .. } => LevelFilter::INFO,
        _ => LevelFilter::WARN,
    }
}

fn load_config(file: Option<&Path>, command: &Command) -> Result<Config> {
    let mut config = Config::load(file)?;
    config.enable(command.only());
    // Whoever tries trueup out most likely has another tool managing the same clusters, so it shadows by default.
    let has_private_broker = matches!(command, Command::Serve(serve) if serve.nats.is_none());
    if has_private_broker && config.adoption.is_empty() {
        config.adoption.push(Adoption { reconciler: None, target: None, saas_file: None, mode: Role::Repository });
    }
    Ok(config)
}

fn reaches_services(command: &Command) -> bool {
    matches!(
        command,
        Command::Plan { .. } | Command::Apply { .. } | Command::Serve(_) | Command::Guard(_) | Command::Doctor(_)
    )
}

/// The resource files are kept for the schemas to judge. They are also kept when a second revision is read, since that
/// may turn on a reconciler that the reviewed one does not.
fn needs_resource_files(command: &Command, config: &Config) -> bool {
    match command {
        Command::Check { source, review, .. } => review.schemas.is_some() || source.since.is_some(),
        Command::Plan { source, review, trust, .. } => {
            review.schemas.is_some() || source.since.is_some() || trust.is_some()
        }
        Command::Serve(_) => config.plans.schemas.is_some(),
        _ => false,
    }
}

/// Whether the command judges all that has changed since a revision, and not only a selection of it.
fn reviews_whole_change(command: &Command) -> bool {
    match command {
        Command::Check { source, selection, .. } | Command::Plan { source, selection, .. } => {
            source.since.is_some() && selection.is_everything()
        }
        _ => false,
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "trueup", &mut script);
    text::print(&String::from_utf8(script)?);
    Ok(Exit::Fine)
}

fn render_templates() -> Result<Exit> {
    crate::template::serve_renderings().context("only trueup itself can use this command")?;
    Ok(Exit::Fine)
}

async fn ui(broker: args::Broker, listen: String, config: &Config) -> Result<Exit> {
    let stopped = tokio_util::sync::CancellationToken::new();
    tokio::spawn(signals::stop_signals(stopped.clone(), false)?);
    let listener = tokio::net::TcpListener::bind(&listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; choose another --listen"))?;
    let bus =
        Bus::connect(&private_broker::with_password(broker.nats.parse()?), &config.nats, Patience::Endless).await?;
    tracing::info!("the page is at http://{}", listener.local_addr()?);
    stopped.run_until_cancelled(crate::ui::serve(bus, config.ui.clone(), listener)).await.transpose()?;
    Ok(Exit::Fine)
}

/// Connects for a command that reads or changes what the workers have stored.
async fn connect(broker: &args::Broker, config: &Config) -> Result<Bus> {
    let bus = Bus::connect(&private_broker::with_password(broker.nats.parse()?), &config.nats, Patience::None).await?;
    let prefix = &config.nats.prefix;
    let never_used = || format!("nothing is stored; has `trueup serve` run on this broker with the prefix `{prefix}`?");
    bus.head().await.with_context(never_used)?;
    Ok(bus)
}

/// The reconcilers that `--only` names, or all of them.
fn chosen(registry: &Registry, only: &[String]) -> Result<Vec<SmolStr>> {
    let known: Vec<&str> = registry.names().collect();
    for name in only {
        let is_known = known.contains(&name.as_str()) || name == crate::model::Target::CATALOG;
        ensure!(
            is_known,
            "there is no reconciler `{name}`, or the settings do not enable it; choose from {}",
            known.join(", ")
        );
    }
    let is_chosen = |name: &&str| only.is_empty() || only.iter().any(|one| one == name);
    Ok(known.into_iter().filter(is_chosen).map(SmolStr::new).collect())
}
