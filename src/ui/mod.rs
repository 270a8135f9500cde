//! `trueup ui`: a read-only page, from the broker alone.
//!
//! ```text
//! broker ─▶ board (a copy in memory) ─▶ a view's data ─┬▶ JSON
//!                                                      └▶ template ─▶ HTML
//! ```

mod apps;
mod board;
mod commits;
mod html;
mod overview;
mod paging;
mod targets;
mod waves;

use std::sync::Arc;

use anyhow::Result;
use axum::{
    Router,
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use serde::Serialize;
use tokio::{net::TcpListener, sync::RwLock};

use self::{board::Board, commits::DataCommit, html::Templates, targets::Query};
use crate::{
    bus::Bus,
    config::Ui,
    model::{Commit, Target},
    status::{adoption, app, progress::releases_starting},
};

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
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
        .route("/apps", get(apps))
        .route("/apps/{app}", get(app))
        .route("/adoption", get(agreement))
        .route("/commits/{commit}", get(commit))
        .route("/plans", get(plans))
        .route("/plans/{commit}", get(plan))
        .route("/pulse", get(pulse))
        .route("/page.css", asset("text/css", include_str!("assets/page.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/page.js", asset("text/javascript", include_str!("assets/page.js")))
        .fallback(async |State(site): Shared, uri: Uri| site.absent(&uri, "There is no such page.").await)
        .layer(middleware::from_fn_with_state(site.clone(), check_host_and_add_headers))
        .route("/healthz", get("ok\n"))
        .with_state(site.clone());
    tokio::join!(board::follow(&site.bus, &site.board), crate::listener::serve(listener, router));
    Ok(())
}

/// The check of `Host` keeps a page on another site from reading this one through a name that it points at loopback.
async fn check_host_and_add_headers(State(site): Shared, request: Request, next: Next) -> Response {
    let mut response = if is_for_own_host(&request, &site.settings) {
        next.run(request).await
    } else {
        let refusal = "this host is neither loopback nor that of ui.url in the settings\n";
        (StatusCode::MISDIRECTED_REQUEST, refusal).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn is_for_own_host(request: &Request, settings: &Ui) -> bool {
    let header = request.headers().get(header::HOST).and_then(|value| value.to_str().ok());
    let Some(Ok(authority)) = header.map(str::parse::<Authority>) else { return false };
    let configured = settings.url.as_ref().and_then(|url| url.host_str());
    let mut own_hosts = ["localhost", "127.0.0.1", "[::1]"].into_iter().chain(configured);
    own_hosts.any(|name| authority.host().eq_ignore_ascii_case(name))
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

    /// The open page keeps what it shows when it gets this status.
    async fn unavailable(&self, uri: &Uri) -> Response {
        let data = serde_json::json!({"title": "Not available", "error": "The broker cannot be reached."});
        (StatusCode::SERVICE_UNAVAILABLE, self.show(&*self.board.read().await, uri, "absent", &data)).into_response()
    }

    async fn absent(&self, uri: &Uri, why: &str) -> Response {
        if !self.board.read().await.is_connected {
            return self.unavailable(uri).await;
        }
        let data = serde_json::json!({"title": "Not found", "error": why});
        (StatusCode::NOT_FOUND, self.show(&*self.board.read().await, uri, "absent", &data)).into_response()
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
    let query = Query::of(&uri);
    let plans = if query.q.is_empty() { None } else { board::with_timeout(site.bus.listed_plans()).await.ok() };
    let board = site.board.read().await;
    let is_id = Commit::is_abbreviation(&query.q);
    if is_id && !board.states.keys().any(|target| target.name.contains(&query.q)) {
        return Redirect::to(&format!("/commits/{}", query.q)).into_response();
    }
    site.show(&board, &uri, "targets", &targets::TargetList::of(&board, &query, plans.unwrap_or_default()))
}

async fn target(State(site): Shared, uri: Uri) -> Response {
    let board = site.board.read().await;
    let query = Query::of(&uri);
    if let Some(detail) = targets::TargetView::of(&board, &Target::new(&query.reconciler, &query.name)) {
        return site.show(&board, &uri, "target", &detail);
    }
    drop(board);
    site.absent(&uri, "No such target has a report.").await
}

async fn apps(State(site): Shared, uri: Uri) -> Response {
    let board = site.board.read().await;
    site.show(&board, &uri, "apps", &serde_json::json!({"apps": app::all(board.reports(), &board.installation.holds)}))
}

async fn app(State(site): Shared, Path(name): Path<String>, uri: Uri) -> Response {
    let board = site.board.read().await;
    if let Some(app) = apps::AppView::of(&board, &name) {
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
    let Ok(known) = board::with_timeout(commits::look_up(&site.bus, &start)).await else {
        return site.unavailable(&uri).await;
    };
    let board = site.board.read().await;
    let detail = match &known {
        DataCommit::Pushed { commit, ledger, targets } => {
            Some(commits::CommitView::of_push(&board, commit, ledger, targets))
        }
        DataCommit::Planned(commit) => return Redirect::to(&format!("/plans/{commit}")).into_response(),
        DataCommit::Unknown if start.len() < 7 => None,
        DataCommit::Unknown => {
            let of_services = releases_starting(&start, board.reports());
            of_services.first().and_then(|commit| commits::CommitView::of_release(&board, commit))
        }
    };
    if let Some(detail) = detail {
        return site.show(&board, &uri, "commit", &detail);
    }
    drop(board);
    site.absent(&uri, "No push or service has brought this commit yet, or it is too long ago.").await
}

async fn plans(State(site): Shared, uri: Uri) -> Response {
    let Ok(mut plans) = board::with_timeout(site.bus.listed_plans()).await else { return site.unavailable(&uri).await };
    let more = paging::keep_first(&mut plans, paging::PAGE);
    site.show(&*site.board.read().await, &uri, "plans", &serde_json::json!({"plans": plans, "more": more}))
}

async fn plan(State(site): Shared, Path(start): Path<String>, uri: Uri) -> Response {
    let stored = async {
        let Some(commit) = commits::resolve(&site.bus, &start.to_ascii_lowercase()).await? else { return Ok(None) };
        site.bus.plan(&commit).await
    };
    match board::with_timeout(stored).await {
        Ok(Some(plan)) => site.show(&*site.board.read().await, &uri, "plan", &plan),
        Ok(None) => site.absent(&uri, "This commit has no plan yet, or it is too long ago.").await,
        Err(_) => site.unavailable(&uri).await,
    }
}
