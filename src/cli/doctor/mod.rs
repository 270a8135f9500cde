//! `doctor`: tries what the workers need, and changes nothing.

mod rights;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};

use super::{args, chosen, exit::Exit, private_broker};
use crate::{
    bus::{Bus, Patience},
    clients::kube::Kube,
    config::Config,
    framework::{DesiredState, Management, Mode, Occasion, Registry, Run},
    model::{Code, Effect, Finding, Target},
    repo::{Mirror, Purpose},
    status::text::{self, Inert},
    waves::listed,
};

/// Faults of the installation, though a retry would not mend them.
const LACKS: [Code; 3] = [Code::NOT_ALLOWED, Code::NO_CREDENTIALS, Code::VAULT_NOT_FOUND];

/// Something that the workers need and do not have.
struct Lack {
    what: String,
    cure: String,
}

pub async fn run(arguments: args::Doctor, registry: Arc<Registry>, kube: &Kube, config: &Config) -> Result<Exit> {
    let reconcilers = chosen(&registry, &arguments.only)?;
    let mut is_well = true;
    let mut tell = |subject: &str, lacks: Vec<Lack>| {
        is_well &= lacks.is_empty();
        let lines: String =
            lacks.iter().map(|it| format!("  {}\n    cure: {}\n", Inert(&it.what), Inert(&it.cure))).collect();
        text::print(&format!("{subject}: {}\n{lines}", if lacks.is_empty() { "ok" } else { "not ok" }));
    };

    if let Some(url) = &arguments.nats {
        let cure = "check NATS_URL and NATS_CA, and that the account is the workers' and has JetStream";
        tell("broker", lacks_of(broker(url, config).await.err(), cure));
    }
    let loaded = repository(&arguments, registry, config).await;
    let cure = "check --repo and --branch. A private repository needs components/git-ssh, or GIT_CONFIG_* variables";
    let desired_state = match loaded {
        Ok(desired_state) => desired_state,
        Err(error) => {
            tell("git", lacks_of(Some(error), cure));
            return Ok(Exit::Failed);
        }
    };
    tell("git", Vec::new());

    let is_on =
        |target: &&Target| reconcilers.contains(&target.reconciler) && desired_state.rules().is_on(&target.reconciler);
    let targets = Vec::from_iter(desired_state.targets().filter(is_on));
    tell("Vault, and the services that the data name", services(&desired_state, &targets, config).await);
    tell("rights in the clusters", rights::lacking(kube, &desired_state, &targets).await?);
    Ok(if is_well { Exit::Fine } else { Exit::Failed })
}

fn lacks_of(error: Option<anyhow::Error>, cure: &str) -> Vec<Lack> {
    Vec::from_iter(error.map(|error| Lack { what: format!("{error:#}"), cure: cure.into() }))
}

async fn broker(url: &str, config: &Config) -> Result<()> {
    let bus = Bus::connect(&private_broker::with_password(url.parse()?), &config.nats, Patience::None).await?;
    bus.has_jetstream().await
}

async fn repository(arguments: &args::Doctor, registry: Arc<Registry>, config: &Config) -> Result<DesiredState> {
    let mirror = Mirror::open(&config.git, arguments.repo.parse()?, Purpose::Tracked)?;
    let tip = mirror.fetch(&arguments.branch).await?;
    let desired_state = DesiredState::empty(registry).moved(&mirror.history(), None, &tip)?;
    let has_data = desired_state.catalog().has_data_files();
    has_data.then_some(desired_state).ok_or_else(|| anyhow!("commit {} has no data files under data/", tip.short()))
}

/// A plan reads all that a run reads. What is wrong with the data is for `check` to say.
async fn services(desired_state: &DesiredState, targets: &[&Target], config: &Config) -> Vec<Lack> {
    let run = Run {
        desired_state,
        commit: None,
        mode: Mode::Plan,
        brake: None,
        occasion: Occasion { fetches_since: Some(tokio::time::Instant::now()), ..Occasion::default() },
        timeout: config.worker.run_timeout.0,
    };
    let mut reports = stream::iter(targets).map(|target| run.report(target)).buffered(config.worker.slots.get().into());
    let is_lack = |finding: &Finding| finding.effect == Effect::Fails || LACKS.iter().any(|code| code.is_of(finding));
    let mut by_message = BTreeMap::<String, (Finding, Vec<String>)>::new();
    while let Some(report) = reports.next().await {
        for finding in report.findings.into_iter().filter(is_lack) {
            let (_, affected) = by_message.entry(finding.message.clone()).or_insert((finding, Vec::new()));
            affected.push(report.target.to_string());
        }
    }
    let lack = |(finding, affected): (Finding, Vec<String>)| Lack {
        what: format!("{} (for {})", finding.message, listed(&affected)),
        cure: finding.help.as_deref().or(Code::cure_of(&finding.code)).unwrap_or_default().into(),
    };
    by_message.into_values().map(lack).collect()
}
