//! `notify`: checks what it is given, and hands over to the notifier.

use std::sync::{Arc, atomic::Ordering};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::StatusCode, routing::get};
use secrecy::{ExposeSecret, SecretString};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Exit, args, private_broker, signals::stop_signals};
use crate::{
    bus::{Bus, Patience},
    config::{self, Config, Notify},
    notifier::Notifier,
};

const HOOK: &str = "TRUEUP_SLACK_WEBHOOK_URL";

pub async fn run(broker: args::Broker, listen: Option<String>, config: &Config) -> Result<Exit> {
    let default_hook = config::secret_variable(HOOK);
    let draining = CancellationToken::new();
    let second_signal = stop_signals(draining.clone(), false)?;
    check_destinations(&config.notify, default_hook.as_ref())?;

    let url = private_broker::with_password(broker.nats.parse()?);
    let bus = Bus::connect(&url, &config.nats, Patience::Endless).await?;
    let notifier = Arc::new(Notifier::new(bus.clone(), config, default_hook, draining.clone()));
    if let Some(address) = listen {
        let listener = TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
        tokio::spawn(crate::listener::serve(listener, probes(bus, notifier.clone())));
    }

    let drain_timeout = async {
        draining.cancelled().await;
        sleep(config.worker.drain_timeout.0).await;
    };
    tokio::select! {
        () = notifier.run() => {}
        () = second_signal => {}
        () = drain_timeout => {}
    }
    Ok(Exit::Fine)
}

/// Checks that there is somewhere to post, and that each hook and token can be read.
fn check_destinations(settings: &Notify, default_hook: Option<&SecretString>) -> Result<()> {
    let has_slack = default_hook.is_some() || !settings.routes.is_empty() || settings.slack_bot.is_some();
    ensure!(
        has_slack || settings.commit_status.is_some(),
        "there is nowhere to post; set {HOOK}, or [notify] in the settings"
    );
    ensure!(default_hook.is_none_or(is_http_url), "{HOOK} is not an http or https URL");
    for route in &settings.routes {
        let file = &route.webhook_url_file;
        ensure!(is_http_url(&config::secret_file(file)?), "{} holds no http or https URL", file.display());
    }
    if let Some(bot) = &settings.slack_bot {
        config::secret_file(&bot.token_file)?;
    }
    if let Some(status) = &settings.commit_status {
        config::secret_file(&status.token_file)?;
    }
    Ok(())
}

fn is_http_url(hook: &SecretString) -> bool {
    Url::parse(hook.expose_secret()).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn probes(bus: Bus, notifier: Arc<Notifier>) -> Router {
    let metrics = {
        let bus = bus.clone();
        async move || metrics_text(&bus, &notifier)
    };
    let readiness = async move || {
        if bus.is_connected() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not connected to the broker\n")
        }
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).route("/metrics", get(metrics))
}

fn metrics_text(bus: &Bus, notifier: &Notifier) -> String {
    let up = u8::from(bus.is_connected());
    let put_off = notifier.put_off.load(Ordering::Relaxed);
    let dropped = notifier.dropped.load(Ordering::Relaxed);
    format!(
        "# HELP trueup_notifier_up 1 while this notifier is connected to the broker.\n\
         # TYPE trueup_notifier_up gauge\n\
         trueup_notifier_up {up}\n\
         # HELP trueup_notifier_put_off_total Messages that Slack or the forge did not take.\n\
         # TYPE trueup_notifier_put_off_total counter\n\
         trueup_notifier_put_off_total {put_off}\n\
         # HELP trueup_notifier_dropped_total Messages that were given up.\n\
         # TYPE trueup_notifier_dropped_total counter\n\
         trueup_notifier_dropped_total {dropped}\n"
    )
}
