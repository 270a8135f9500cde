//! Stands between trueup and a real server, to hold back a request or to cut a watch short.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use futures::stream;
use tokio::sync::{Notify, watch};

use super::{http, listen};

const GONE: &str = r#"{"type":"ERROR","object":{"kind":"Status","status":"Failure","reason":"Expired","code":410}}"#;

#[derive(Default)]
struct Shared {
    upstream: String,
    pattern: watch::Sender<Option<[&'static str; 2]>>,
    /// Watches that are open when it changes drop their events, and end with 410 Gone once it is false.
    is_deaf: watch::Sender<bool>,
    swallowed: watch::Sender<usize>,
    release: Notify,
}

pub struct Relay {
    pub url: String,
    shared: Arc<Shared>,
}

impl Relay {
    pub async fn to(upstream: &str) -> Self {
        let shared = Arc::new(Shared { upstream: upstream.into(), ..Shared::default() });
        Self { url: listen(Router::new().fallback(pass_on).with_state(shared.clone())).await, shared }
    }

    /// Requests whose `METHOD URI` has both parts are held back, until [`Self::let_through`].
    pub fn swallow(&self, parts: Option<[&'static str; 2]>) {
        self.shared.pattern.send_replace(parts);
    }

    pub fn let_through(&self) {
        self.swallow(None);
        self.shared.release.notify_waiters();
    }

    /// The open watches miss what happens during `gap`, and then end with 410 Gone.
    pub async fn expire_watches_after(&self, gap: impl Future<Output = ()>) {
        self.shared.is_deaf.send_replace(true);
        gap.await;
        self.shared.is_deaf.send_replace(false);
    }

    pub fn swallowed(&self) -> usize {
        *self.shared.swallowed.borrow()
    }
}

/// The real server's whole answer, for a stand-in that changes only some.
pub async fn forward(upstream: &str, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let request = http().request(head.method, format!("{upstream}{}", head.uri)).headers(head.headers).body(body);
    let reply = request.send().await.unwrap();
    let mut headers = reply.headers().clone();
    headers.remove("transfer-encoding");
    (reply.status(), headers, reply.bytes().await.unwrap()).into_response()
}

/// Serves `answer` on loopback, and returns its URL.
pub async fn answering<F: Future<Output = Response> + Send + 'static>(
    answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> String {
    listen(Router::new().fallback(answer)).await
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let line = format!("{} {}", head.method, head.uri);
    if shared.pattern.borrow().is_some_and(|parts| parts.iter().all(|part| line.contains(part))) {
        let released = shared.release.notified();
        shared.swallowed.send_modify(|count| *count += 1);
        released.await;
    }
    head.headers.remove("host");
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let request =
        http().request(head.method, format!("{}{}", shared.upstream, head.uri)).headers(head.headers).body(body);
    let reply = request.timeout(std::time::Duration::from_secs(600)).send().await.unwrap();
    let response = Response::builder().status(reply.status());
    if !line.contains("watch=true") {
        return response.body(reply.bytes().await.unwrap().into()).unwrap();
    }

    let events = stream::unfold(Some((reply, shared.is_deaf.subscribe())), async |state| {
        let (mut reply, mut is_deaf) = state?;
        tokio::select! {
            biased;
            _ = is_deaf.changed() => {}
            chunk = reply.chunk() => return Some((Ok::<_, std::io::Error>(chunk.ok()??), Some((reply, is_deaf)))),
        }
        drop(is_deaf.wait_for(|is_deaf| !is_deaf).await);
        Some((Ok(Bytes::from(format!("{GONE}\n"))), None))
    });
    response.body(Body::from_stream(events)).unwrap()
}
