//! Reaching the broker: its URL, credentials and TLS.

use std::{collections::BTreeSet, fmt, io, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr, jetstream};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use tokio::sync::Notify;
use tracing::{debug, info, warn};

use super::{Bus, Names};
use crate::{config, retry::Schedule};

/// One server, or several with commas between them. A URL may hold `user:password@` or `token@`.
#[derive(Clone)]
pub struct BrokerUrl(Vec<ServerAddr>);

impl FromStr for BrokerUrl {
    type Err = anyhow::Error;

    fn from_str(given: &str) -> Result<Self> {
        let servers: Result<_, _> = given.split(',').map(|url| url.trim().parse()).collect();
        servers.map(Self).map_err(|_| anyhow!("the broker's URL must look like nats://HOST:4222 or tls://HOST:4222"))
    }
}

impl BrokerUrl {
    pub fn has_credentials(&self) -> bool {
        self.0.iter().any(|server| server.username().is_some())
    }
}

/// The name under which the broker knows this client. A token has none, and is a secret.
fn account(url: &BrokerUrl, settings: &config::Nats) -> Option<String> {
    let user = url.0.iter().find_map(|server| server.password().and(server.username()));
    let file = [&settings.credentials_file, &settings.nkey_file, &settings.cert_file].into_iter().flatten().next();
    user.map(decoded).or_else(|| Some(file?.file_name()?.to_string_lossy().into()))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().map(|server| format!("{}://{}:{}", server.scheme(), server.host(), server.port()));
        f.write_str(&shown.collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// A broker that is down is an error.
    None,
    /// A broker that is down is waited for. Wrong credentials or certificates are still an error.
    Endless,
}

/// Whether `error` says that the broker is down, as opposed to a setting being wrong.
pub fn is_outage(error: &anyhow::Error) -> bool {
    use ConnectErrorKind::{Dns, Io, TimedOut};
    // A refused certificate comes as an I/O error.
    let is_bad_handshake = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::InvalidData);
    !is_bad_handshake
        && error.downcast_ref::<ConnectError>().is_some_and(|error| matches!(error.kind(), Dns | Io | TimedOut))
}

impl Bus {
    pub async fn has_jetstream(&self) -> Result<()> {
        // The client's own type for this answer needs fields that server 2.9 does not send.
        let answer: serde_json::Value =
            self.jetstream.request("INFO", b"").await.context("JetStream does not answer")?;
        anyhow::ensure!(
            answer["error"].is_null(),
            "JetStream refuses this account: {}",
            answer["error"]["description"]
        );
        Ok(())
    }

    /// Once connected, the client reconnects for ever.
    pub async fn connect(url: &BrokerUrl, settings: &config::Nats, patience: Patience) -> Result<Self> {
        let doubt = Arc::new(Notify::new());
        let options = async || options(url, settings, doubt.clone()).await;
        let first_try =
            options().await?.connect(&url.0).await.with_context(|| format!("cannot connect to the broker at {url}"));
        let client = match first_try {
            Err(error) if patience == Patience::Endless && is_outage(&error) => {
                warn!("{error}: {}; trying until it answers", error.root_cause());
                options().await?.retry_on_initial_connect().connect(&url.0).await?
            }
            outcome => outcome?,
        };
        Ok(Self {
            jetstream: jetstream::new(client),
            names: Names::new(&settings.prefix),
            settings: Arc::new(settings.clone()),
            account: account(url, settings).map(Arc::from),
            doubt,
            created: Arc::default(),
            seen_pauses: Arc::default(),
            undecodable: Arc::default(),
            health: Arc::default(),
        })
    }
}

async fn options(url: &BrokerUrl, settings: &config::Nats, doubt: Arc<Notify>) -> Result<ConnectOptions> {
    // The client tries again for ever, so each cause is said once.
    let said = std::sync::Mutex::new(BTreeSet::new());
    let mut options = ConnectOptions::new()
        .name("trueup")
        .ping_interval(Duration::from_secs(10))
        .reconnect_delay_callback(|attempt| match attempt {
            0 | 1 => Duration::ZERO,
            _ => Schedule::REQUEST.delay(attempt as u32 - 1),
        })
        .event_callback(move |event| {
            let mut said = said.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            match event {
                Event::Connected => {
                    info!("connected to the broker");
                    said.clear();
                    doubt.notify_one();
                }
                Event::Disconnected => warn!("lost the connection to the broker"),
                Event::ServerError(error) => warn!("the broker says: {error}"),
                Event::ClientError(error) if said.insert(error.to_string()) => {
                    warn!("cannot connect to the broker: {error}")
                }
                other => debug!("broker: {other}"),
            }
            async {}
        });

    match url.0.iter().find_map(|server| Some((server.username()?, server.password()))) {
        Some((user, Some(password))) => options = options.user_and_password(decoded(user), decoded(password)),
        Some((token, None)) => options = options.token(decoded(token)),
        None => {}
    }
    if let Some(file) = &settings.credentials_file {
        options = options
            .credentials_file(file)
            .await
            .with_context(|| format!("cannot read credentials from {}", file.display()))?;
    }
    if let Some(file) = &settings.nkey_file {
        options = options.nkey(config::secret_file(file)?.expose_secret().into());
    }
    for file in [&settings.ca_file, &settings.cert_file, &settings.key_file].into_iter().flatten() {
        std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    if let Some(file) = &settings.ca_file {
        options = options.add_root_certificates(file.clone()).require_tls(true);
    }
    if let (Some(cert), Some(key)) = (&settings.cert_file, &settings.key_file) {
        options = options.add_client_certificate(cert.clone(), key.clone()).require_tls(true);
    }
    Ok(options)
}
