//! `notify`: checks what it is given, and hands over to the notifier.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use axum::{Router, http::StatusCode, routing::get};
use secrecy::ExposeSecret;
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Exit, args, private_broker, signals::stop_signals};
use crate::{
    bus::{Bus, Patience},
    config::{self, Config},
    notifier::Notifier,
};

const HOOK: &str = "TRUEUP_SLACK_WEBHOOK_URL";

pub async fn run(broker: args::Broker, listen: Option<String>, config: &Config) -> Result<Exit> {
    let settings = &config.notify;
    let default_hook = config::secret_variable(HOOK);
    let draining = CancellationToken::new();
    let impatient = stop_signals(draining.clone(), false)?;
    ensure!(
        default_hook.is_some()
            || !settings.routes.is_empty()
            || settings.slack_bot.is_some()
            || settings.commit_status.is_some(),
        "there is nowhere to post; set {HOOK}, or [notify] in the settings"
    );
    let is_url = |hook: &secrecy::SecretString| {
        Url::parse(hook.expose_secret()).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
    };
    ensure!(default_hook.as_ref().is_none_or(is_url), "{HOOK} is not an http or https URL");
    for file in settings.routes.iter().map(|route| &route.webhook_url_file) {
        ensure!(is_url(&config::secret_file(file)?), "{} holds no http or https URL", file.display());
    }
    settings.slack_bot.iter().try_for_each(|bot| config::secret_file(&bot.token_file).map(drop))?;
    settings.commit_status.iter().try_for_each(|status| config::secret_file(&status.token_file).map(drop))?;

    let bus =
        Bus::connect(&private_broker::with_password(broker.nats.parse()?), &config.nats, Patience::Endless).await?;
    let notifier = std::sync::Arc::new(Notifier::new(bus.clone(), config, default_hook, draining.clone()));
    if let Some(address) = listen {
        let listener = TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
        let connected = bus.clone();
        let counted = notifier.clone();
        let metrics = async move || {
            let up = u8::from(connected.is_connected());
            let put_off = counted.put_off.load(Ordering::Relaxed);
            let dropped = counted.dropped.load(Ordering::Relaxed);
            format!(
                "# HELP trueup_notifier_up 1 while this notifier is connected to the broker.\n# TYPE trueup_notifier_up gauge\ntrueup_notifier_up {up}\n\
                 # HELP trueup_notifier_put_off_total Messages that Slack or the forge did not take.\n\
                 # TYPE trueup_notifier_put_off_total counter\ntrueup_notifier_put_off_total {put_off}\n\
                 # HELP trueup_notifier_dropped_total Messages that were given up.\n\
                 # TYPE trueup_notifier_dropped_total counter\ntrueup_notifier_dropped_total {dropped}\n"
            )
        };
        let readiness = async move || {
            if bus.is_connected() {
                (StatusCode::OK, "ready\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "not connected to the broker\n")
            }
        };
        tokio::spawn(crate::listener::serve(
            listener,
            Router::new()
                .route("/healthz", get("ok\n"))
                .route("/readyz", get(readiness))
                .route("/metrics", get(metrics)),
        ));
    }

    tokio::select! {
        () = notifier.run() => {}
        () = impatient => {}
        () = async { draining.cancelled().await; sleep(config.worker.drain_timeout.0).await } => {}
    }
    Ok(Exit::Fine)
}
