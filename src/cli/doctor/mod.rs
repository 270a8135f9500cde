//! `doctor`: tries what the workers need, and changes nothing.

mod rights;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};

use super::{args, chosen, exit::Exit, private_broker};
use crate::{
    bus::{Bus, Patience},
    clients::kube::Kube,
    config::Config,
    framework::{DesiredState, Management, Mode, Registry, Run, RunOptions},
    model::{Code, Effect, Finding, Target},
    repo::{Mirror, Purpose},
    status::text::{self, Escaped},
    waves::listed,
};

/// These codes point at the installation and not at the data, though a retry would not mend them.
const INSTALLATION_FAULTS: [Code; 3] = [Code::NOT_ALLOWED, Code::NO_CREDENTIALS, Code::VAULT_NOT_FOUND];

/// Something that the workers need and do not have.
struct Problem {
    what: String,
    cure: String,
}

impl Problem {
    fn of_error(error: &anyhow::Error, cure: &str) -> Self {
        Self { what: format!("{error:#}"), cure: cure.into() }
    }
}

pub async fn run(arguments: args::Doctor, registry: Arc<Registry>, kube: &Kube, config: &Config) -> Result<Exit> {
    let reconcilers = chosen(&registry, &arguments.only)?;
    let mut is_well = true;
    if let Some(url) = &arguments.nats {
        let cure = "check NATS_URL and NATS_CA, and that the account is the workers' and has JetStream";
        let problem = check_broker(url, config).await.err().map(|error| Problem::of_error(&error, cure));
        is_well &= print_check("broker", problem.as_slice());
    }
    let desired_state = match load_repository(&arguments, registry, config).await {
        Ok(desired_state) => desired_state,
        Err(error) => {
            let cure =
                "check --repo and --branch. A private repository needs components/git-ssh, or GIT_CONFIG_* variables";
            print_check("git", &[Problem::of_error(&error, cure)]);
            return Ok(Exit::Failed);
        }
    };
    print_check("git", &[]);

    let is_on =
        |target: &&Target| reconcilers.contains(&target.reconciler) && desired_state.rules().is_on(&target.reconciler);
    let targets = Vec::from_iter(desired_state.targets().filter(is_on));
    let of_services = check_services(&desired_state, &targets, config).await;
    is_well &= print_check("Vault, and the services that the data name", &of_services);
    let of_rights = rights::check(kube, &desired_state, &targets).await?;
    is_well &= print_check("rights in the clusters", &of_rights);
    Ok(if is_well { Exit::Fine } else { Exit::Failed })
}

/// Prints the result of one check, and returns whether it has passed.
fn print_check(subject: &str, problems: &[Problem]) -> bool {
    let verdict = if problems.is_empty() { "ok" } else { "not ok" };
    text::print(&format!("{subject}: {verdict}\n"));
    for Problem { what, cure } in problems {
        text::print(&format!("  {}\n    cure: {}\n", Escaped(what), Escaped(cure)));
    }
    problems.is_empty()
}

async fn check_broker(url: &str, config: &Config) -> Result<()> {
    let bus = Bus::connect(&private_broker::with_password(url.parse()?), &config.nats, Patience::None).await?;
    bus.has_jetstream().await
}

async fn load_repository(arguments: &args::Doctor, registry: Arc<Registry>, config: &Config) -> Result<DesiredState> {
    let mirror = Mirror::open(&config.git, arguments.repo.parse()?, Purpose::Tracked)?;
    let tip = mirror.fetch(&arguments.branch).await?;
    let desired_state = DesiredState::empty(registry).moved(&mirror.history(), None, &tip)?;
    ensure!(desired_state.catalog().has_data_files(), "commit {} has no data files under data/", tip.short());
    Ok(desired_state)
}

/// Plans every target, since a plan reads all that a run reads. What is wrong with the data is for `check` to say.
async fn check_services(desired_state: &DesiredState, targets: &[&Target], config: &Config) -> Vec<Problem> {
    let run = Run {
        desired_state,
        commit: None,
        mode: Mode::Plan,
        brake: None,
        options: RunOptions { fetches_since: Some(tokio::time::Instant::now()), ..RunOptions::default() },
        timeout: config.worker.run_timeout.0,
    };
    let mut reports = stream::iter(targets).map(|target| run.report(target)).buffered(config.worker.slots.get().into());
    let is_problem = |finding: &Finding| {
        finding.effect == Effect::Fails || INSTALLATION_FAULTS.iter().any(|code| code.is_of(finding))
    };
    let mut by_message = BTreeMap::<String, (Finding, Vec<String>)>::new();
    while let Some(report) = reports.next().await {
        for finding in report.findings.into_iter().filter(is_problem) {
            let (_, affected) = by_message.entry(finding.message.clone()).or_insert((finding, Vec::new()));
            affected.push(report.target.to_string());
        }
    }
    let problem = |(finding, affected): (Finding, Vec<String>)| Problem {
        what: format!("{} (for {})", finding.message, listed(&affected)),
        cure: finding.help.as_deref().or(Code::cure_of(&finding.code)).unwrap_or_default().into(),
    };
    by_message.into_values().map(problem).collect()
}
