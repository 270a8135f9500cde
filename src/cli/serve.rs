//! `serve`: checks what it is given, and hands over to the engine.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    Exit, args, chosen,
    private_broker::{self, PrivateBroker},
    signals::stop_signals,
};
use crate::{
    bus::{BrokerUrl, Bus, Patience, Policy},
    clients::Clients,
    config::{self, ADOPTION_FILE, Config, Role},
    engine::{self, DesiredStateCache, Settings},
    framework::Registry,
    model::digest,
    repo::{Mirror, Purpose, Remote},
    schema::Schemas,
};

pub async fn run(arguments: args::Serve, registry: Arc<Registry>, clients: Clients, config: &Config) -> Result<Exit> {
    let args::Serve { repo, branch, nats, listen, only, dry_run } = arguments;
    // By default, what a load has freed would count against the pod's memory for a second more.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    let draining = CancellationToken::new();
    let second_signal = stop_signals(draining.clone(), nats.is_none())?;
    let reconcilers = chosen(&registry, &only)?;
    let adoption =
        if config.adoption.is_empty() { String::new() } else { digest(serde_json::to_vec(&config.adoption)?) };

    let schemas = config.plans.schemas.as_deref().map(Schemas::load).transpose()?.map(Arc::new);
    let remote: Remote = repo.parse()?;
    let source = format!("{} {}", remote.identity(), branch.name());
    let turned_on = Vec::from_iter(registry.names().filter(|name| registry.rules().is_on(name)));
    let behaviour = digest(format!("{} {turned_on:?}", config.behaviour()));
    let policy = Policy { dry_run, adoption, source: Some(digest(&source)), settings: Some(behaviour) };
    let mirror = Mirror::open(&config.git, remote.clone(), Purpose::Tracked)?;
    let listener = TcpListener::bind(&listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; choose another --listen"))?;
    let secrets = ["TRUEUP_WEBHOOK_SECRET", "TRUEUP_WEBHOOK_SECRET_PREVIOUS"].map(config::secret_variable);
    let webhook_secrets: Vec<_> = secrets.into_iter().flatten().collect();
    if webhook_secrets.is_empty() {
        warn!("webhooks will be refused, because TRUEUP_WEBHOOK_SECRET is not set");
    }

    let (url, mut private): (BrokerUrl, _) = match nats {
        Some(url) => (private_broker::with_password(url.parse()?), None),
        None => {
            if config.adoption.iter().all(|rule| rule.mode == Role::Repository) {
                info!(
                    "with a private broker, trueup shadows: it reports what it would do, and changes nothing. \
                     To apply, add an adoption rule to the settings, or to {ADOPTION_FILE} in the repository:\n\n\
                     [[adoption]]\ntarget = \"my-cluster\"\nmode = \"apply\"\n"
                );
            }
            PrivateBroker::start_or_join(&source).await?
        }
    };
    let work = async {
        let bus = Bus::connect(&url, &config.nats, Patience::Endless).await?;
        info!(repo = %remote, branch = branch.name(), broker = %url, listen = %listener.local_addr()?, dry_run, "serving");
        let cache = DesiredStateCache::new(mirror, branch.clone(), registry);
        let settings =
            Settings { config: config.clone(), remote, branch, reconcilers, policy, webhook_secrets, schemas };
        Box::pin(engine::serve(settings, bus, cache, clients, listener, draining)).await
    };
    let private_broker_exit = async { Some(private.as_mut()?.exited().await) };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = second_signal => Ok(()),
        Some(exit) = private_broker_exit => Err(anyhow!("the private nats-server has stopped: {exit}")),
    };
    if let Some(broker) = private {
        broker.stop().await;
    }
    outcome.map(|()| Exit::Fine)
}
