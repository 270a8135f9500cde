//! `trueup ui`: a read-only page, from the broker alone.
//!
//! ```text
//! broker ─▶ board (a copy in memory) ─▶ a view's data ─┬▶ JSON
//!                                                      └▶ template ─▶ HTML
//! ```

mod board;
mod changes;
mod html;
mod overview;
mod targets;
mod waves;

use std::sync::Arc;

use anyhow::Result;
use axum::{
    Router,
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, Uri, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use serde::Serialize;
use tokio::{net::TcpListener, sync::RwLock};

use self::{board::Board, html::Templates, targets::Query};
use crate::{
    bus::Bus,
    config::Ui,
    model::Target,
    status::{adoption, progress::releases_starting},
};

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

struct Site {
    bus: Bus,
    settings: Ui,
    board: RwLock<Board>,
    templates: Templates,
}

type Shared = State<Arc<Site>>;

pub async fn serve(bus: Bus, settings: Ui, listener: TcpListener) -> Result<()> {
    let site = Arc::new(Site { bus, templates: Templates::new(&settings)?, settings, board: RwLock::default() });
    let asset =
        |kind: &'static str, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
    let router = Router::new()
        .route("/", get(overview))
        .route("/targets", get(list))
        .route("/target", get(target))
        .route("/apps/{app}", get(app))
        .route("/adoption", get(agreement))
        .route("/commits/{commit}", get(commit))
        .route("/plans/{commit}", get(plan))
        .route("/pulse", get(pulse))
        .route("/page.css", asset("text/css", include_str!("assets/page.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/page.js", asset("text/javascript", include_str!("assets/page.js")))
        .fallback(async |State(site): Shared, uri: Uri| site.absent(&uri, "There is no such page.").await)
        .layer(middleware::from_fn_with_state(site.clone(), guarded))
        .route("/healthz", get("ok\n"))
        .with_state(site.clone());
    tokio::join!(board::follow(&site.bus, &site.board), crate::listener::serve(listener, router));
    Ok(())
}

/// The check of `Host` keeps a page on another site from reading this one through a name that it points at loopback.
async fn guarded(State(site): Shared, request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok()?.parse::<axum::http::uri::Authority>().ok());
    let own = site.settings.url.as_ref().and_then(|url| url.host_str());
    let is_ours = host.is_some_and(|host| {
        ["localhost", "127.0.0.1", "[::1]"].into_iter().chain(own).any(|name| host.host().eq_ignore_ascii_case(name))
    });
    let mut response = match is_ours {
        true => next.run(request).await,
        false => {
            (StatusCode::MISDIRECTED_REQUEST, "this host is neither loopback nor that of ui.url in the settings\n")
                .into_response()
        }
    };
    HEADERS
        .into_iter()
        .for_each(|(name, value)| drop(response.headers_mut().insert(name, HeaderValue::from_static(value))));
    response
}

fn json(value: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], serde_json::to_string(value).unwrap_or_default()).into_response()
}

impl Site {
    fn show(&self, board: &Board, uri: &Uri, template: &str, data: &impl Serialize) -> Response {
        if Query::of(uri).format == "json" {
            return json(data);
        }
        match self.templates.render(template, data, &board.pulse(), uri) {
            Ok(page) => Html(page).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("the page cannot be rendered: {error:#}\n")).into_response()
            }
        }
    }

    async fn absent(&self, uri: &Uri, why: &str) -> Response {
        let board = self.board.read().await;
        let (status, why) = if board.is_connected {
            (StatusCode::NOT_FOUND, why)
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "The broker cannot be reached.")
        };
        (status, self.show(&board, uri, "absent", &serde_json::json!({"error": why}))).into_response()
    }
}

async fn pulse(State(site): Shared) -> Response {
    json(&site.board.read().await.pulse())
}

async fn overview(State(site): Shared, uri: Uri) -> Response {
    let board = site.board.read().await;
    site.show(&board, &uri, "overview", &overview::Overview::of(&board))
}

async fn list(State(site): Shared, uri: Uri) -> Response {
    let (board, query) = (site.board.read().await, Query::of(&uri));
    let found = targets::List::of(&board, &query);
    if found.total == 0 && query.q.len() >= 7 && query.q.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Redirect::to(&format!("/commits/{}", query.q)).into_response();
    }
    site.show(&board, &uri, "targets", &found)
}

async fn target(State(site): Shared, uri: Uri) -> Response {
    let (board, query) = (site.board.read().await, Query::of(&uri));
    if let Some(detail) = targets::Detail::of(&board, &Target::new(&query.reconciler, &query.name)) {
        return site.show(&board, &uri, "target", &detail);
    }
    drop(board);
    site.absent(&uri, "No such target has a report.").await
}

async fn app(State(site): Shared, Path(name): Path<String>, uri: Uri) -> Response {
    let board = site.board.read().await;
    if let Some(app) = changes::App::of(&board, &name) {
        return site.show(&board, &uri, "app", &app);
    }
    drop(board);
    site.absent(&uri, "No target belongs to such an app.").await
}

async fn agreement(State(site): Shared, uri: Uri) -> Response {
    let board = site.board.read().await;
    site.show(&board, &uri, "adoption", &serde_json::json!({"clusters": adoption::by_cluster(board.reports())}))
}

async fn commit(State(site): Shared, Path(start): Path<String>, uri: Uri) -> Response {
    let start = start.to_ascii_lowercase();
    let push = async {
        let Some(commit) = changes::resolve(&site.bus, &start).await? else { return Ok(None) };
        let Some(ledger) = site.bus.ledger_with(&commit).await? else {
            return Ok(site.bus.plan(&commit).await?.map(|_| Err(commit)));
        };
        anyhow::Ok(Some(Ok((site.bus.all_ledger_targets(&ledger).await?, ledger))))
    };
    let push = board::briefly(push).await.ok().flatten();
    let board = site.board.read().await;
    let rollout = match &push {
        Some(Ok((targets, ledger))) => Some(changes::Rollout::of_push(&board, ledger, targets)),
        Some(Err(planned)) => return Redirect::to(&format!("/plans/{planned}")).into_response(),
        None => releases_starting(&start, board.reports())
            .first()
            .filter(|_| start.len() >= 7)
            .and_then(|commit| changes::Rollout::of_release(&board, commit)),
    };
    if let Some(rollout) = rollout {
        return site.show(&board, &uri, "commit", &rollout);
    }
    drop(board);
    site.absent(&uri, "No push or service has brought this commit yet, or it is too long ago.").await
}

async fn plan(State(site): Shared, Path(start): Path<String>, uri: Uri) -> Response {
    let stored = async {
        let Some(commit) = changes::resolve(&site.bus, &start.to_ascii_lowercase()).await? else { return Ok(None) };
        site.bus.plan(&commit).await
    };
    match board::briefly(stored).await.ok().flatten() {
        Some(plan) => site.show(&*site.board.read().await, &uri, "plan", &plan),
        None => site.absent(&uri, "This commit has no plan yet, or it is too long ago.").await,
    }
}
