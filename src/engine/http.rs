//! The routes of `serve`: webhooks, probes and metrics.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, HttpBody},
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use futures::TryStreamExt;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use super::{Confirmation, DesiredStateCache, Gauges, Ingest, Maintenance, ingest::Hint};
use crate::{config::Forge, telemetry::trace};

/// GitHub sends nothing larger.
const MAX_BODY_BYTES: usize = 25 << 20;
/// Forges give up after ten seconds.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(9);

/// Nearly every real webhook is smaller, and so never waits for room.
const SMALL_BODY_BYTES: usize = 128 << 10;
/// All larger bodies together may hold this many bytes of memory.
static BODY_BUDGET: Semaphore = Semaphore::const_new(4 * MAX_BODY_BYTES);

const BROKER_TIMEOUT: Duration = Duration::from_secs(2);

type Answer = (StatusCode, String);

fn answer(status: StatusCode, text: impl std::fmt::Display) -> Answer {
    (status, format!("{text}\n"))
}

pub struct Routes {
    pub ingest: Ingest,
    pub gauges: Arc<Gauges>,
    pub confirmation: Arc<Confirmation>,
    pub maintenance: Arc<Maintenance>,
    pub cache: Arc<DesiredStateCache>,
    pub draining: CancellationToken,
}

impl Routes {
    pub async fn serve(self, listener: TcpListener) {
        let hook = |forge| post(move |State(routes), headers, body| webhook(routes, forge, headers, body));
        let router = Router::new()
            .route("/webhooks/github", hook(Forge::GitHub))
            .route("/webhooks/gitlab", hook(Forge::GitLab))
            .route("/webhooks/vault", post(vault_webhook))
            .route("/healthz", get(async || answer(StatusCode::OK, "ok")))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics));
        crate::listener::serve(listener, router.with_state(Arc::new(self))).await;
    }
}

async fn readiness(State(routes): State<Arc<Routes>>) -> Answer {
    let is_connected = routes.ingest.bus.is_connected();
    let is_confirmed =
        is_connected && matches!(timeout(BROKER_TIMEOUT, routes.confirmation.is_given()).await, Ok(Ok(true)));
    let why = if routes.draining.is_cancelled() {
        "draining".into()
    } else if !is_connected {
        "not connected to the broker".into()
    } else if let Some(refusal) = routes.ingest.bus.refusal() {
        format!("the broker refuses to store: {refusal}")
    } else if !routes.maintenance.is_prepared() {
        "the broker's streams are not set up".into()
    } else if !routes.cache.is_loaded() {
        "the repository is not loaded".into()
    } else if !is_confirmed {
        "the broker does not answer, or git has not been reached since connecting to it".into()
    } else {
        return answer(StatusCode::OK, "ready");
    };
    answer(StatusCode::SERVICE_UNAVAILABLE, why)
}

async fn metrics(State(routes): State<Arc<Routes>>) -> Result<String, Answer> {
    let bus = &routes.ingest.bus;
    routes.gauges.metrics.worker(
        bus.refusal().is_some(),
        routes.maintenance.disagrees(),
        bus.clock_skew().as_secs_f64(),
    );
    // The measuring goes on after the time is up, for the next scrape. The worker's own metrics need no broker.
    if let Ok(Ok(Err(error))) = timeout(BROKER_TIMEOUT, tokio::spawn(routes.gauges.clone().measure())).await {
        warn!("cannot measure the installation: {error:#}");
    }
    routes.gauges.metrics.render().map_err(|error| answer(StatusCode::INTERNAL_SERVER_ERROR, error))
}

async fn webhook(routes: Arc<Routes>, forge: Forge, headers: HeaderMap, body: Body) -> Answer {
    let parent = headers.get(trace::HEADER).and_then(|value| value.to_str().ok());
    let span = trace::continued(info_span!("webhook", ?forge), parent);
    let answered = async {
        let late = |_| Err(answer(StatusCode::SERVICE_UNAVAILABLE, "the push could not be read and stored in time"));
        let outcome =
            timeout(WEBHOOK_TIMEOUT, receive(&routes.ingest, forge, &headers, body)).await.unwrap_or_else(late);
        match &outcome {
            Ok((_, text)) => info!("{}", text.trim_end()),
            Err((_, text)) => warn!("refused: {}", text.trim_end().escape_debug()),
        }
        outcome.unwrap_or_else(|refusal| refusal)
    };
    answered.instrument(span).await
}

/// Any webhook secret is accepted, as a bearer token.
async fn vault_webhook(State(routes): State<Arc<Routes>>, headers: HeaderMap, body: Body) -> Result<Answer, Answer> {
    use sha2::{Digest, Sha256};
    use subtle::ConstantTimeEq;
    let offered =
        headers.get("authorization").and_then(|value| value.as_bytes().strip_prefix(b"Bearer ")).map(Sha256::digest);
    let is_offered = |secret: &secrecy::SecretString| {
        offered.is_some_and(|token| token[..].ct_eq(&Sha256::digest(secret.expose_secret())[..]).into())
    };
    if !routes.ingest.settings.webhook_secrets.iter().any(is_offered) {
        return Err(answer(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong"));
    }
    let accepted = async {
        let change =
            axum::body::to_bytes(body, SMALL_BODY_BYTES).await.ok().and_then(|body| serde_json::from_slice(&body).ok());
        let change = change
            .ok_or_else(|| answer(StatusCode::BAD_REQUEST, r#"the body is not like {"path": "secret/team/db"}"#))?;
        match routes.ingest.accept_rotation(&change).await {
            Ok(Hint::Stored) => Ok(answer(StatusCode::ACCEPTED, "hint stored")),
            Ok(Hint::Ignored(why)) => Ok(answer(StatusCode::OK, format!("ignored: {why}"))),
            Err(error) => Err(answer(StatusCode::SERVICE_UNAVAILABLE, error)),
        }
    };
    let late = |_| answer(StatusCode::SERVICE_UNAVAILABLE, "the hint could not be read and stored in time");
    timeout(WEBHOOK_TIMEOUT, accepted.instrument(info_span!("webhook"))).await.map_err(late)?
}

/// An authentic event that is of no use still gets a 2xx, since GitLab switches off a hook that keeps failing.
async fn receive(ingest: &Ingest, forge: Forge, headers: &HeaderMap, body: Body) -> Result<Answer, Answer> {
    let secrets = &ingest.settings.webhook_secrets;
    let (body, _room) = read_body(body, !secrets.is_empty() && forge.offers_proof(headers)).await?;
    if secrets.is_empty() {
        return Err(answer(StatusCode::FORBIDDEN, "webhooks are off, because TRUEUP_WEBHOOK_SECRET is not set"));
    }
    if !secrets.iter().any(|secret| forge.is_authentic(headers, &body, secret.expose_secret(), Timestamp::now())) {
        return Err(answer(StatusCode::UNAUTHORIZED, "the signature or token is missing or wrong"));
    }
    let push = forge.push(headers, &body).map_err(|error| {
        answer(
            StatusCode::BAD_REQUEST,
            format!("the body is not a push: {}", crate::model::clipped(error.to_string(), 200)),
        )
    })?;
    let Some(push) = push else { return Ok(answer(StatusCode::OK, "ignored: not a push")) };
    if !ingest.bus.is_connected() {
        return Err(answer(StatusCode::SERVICE_UNAVAILABLE, "not connected to the broker"));
    }
    match ingest.accept_push(&push).await {
        Ok(Hint::Stored) => Ok(answer(StatusCode::ACCEPTED, "push stored")),
        Ok(Hint::Ignored(why)) => Ok(answer(StatusCode::OK, format!("ignored: {why}"))),
        Err(error) => Err(answer(StatusCode::SERVICE_UNAVAILABLE, error)),
    }
}

/// Reads to the end even what it does not keep, since a client that is cut off never sees why.
async fn read_body(body: Body, is_wanted: bool) -> Result<(Vec<u8>, Option<SemaphorePermit<'static>>), Answer> {
    let announced = body.size_hint().upper().map_or(MAX_BODY_BYTES, |bytes| bytes as usize);
    let mut room = None;
    let is_wanted = is_wanted && announced <= MAX_BODY_BYTES;
    let mut chunks = body.into_data_stream();
    let mut kept = Vec::new();
    let mut size = 0;
    while let Some(chunk) =
        chunks.try_next().await.map_err(|_| answer(StatusCode::BAD_REQUEST, "the body is cut short"))?
    {
        size += chunk.len();
        if is_wanted && size <= MAX_BODY_BYTES {
            if size > SMALL_BODY_BYTES && room.is_none() {
                room = BODY_BUDGET.acquire_many(announced as u32).await.ok();
                kept.reserve_exact(announced.saturating_sub(kept.len()));
            }
            kept.extend_from_slice(&chunk);
        } else if size > 4 * MAX_BODY_BYTES {
            break;
        }
    }
    if size > MAX_BODY_BYTES {
        return Err(answer(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20),
        ));
    }
    Ok((kept, room))
}
