//! A stand-in for Slack's incoming webhooks, and for `chat.postMessage`.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use serde_json::Value;

use super::{eventually, listen};

/// The API refuses a message to this channel.
pub const NO_SUCH_CHANNEL: &str = "no-such-channel";

#[derive(Clone, Debug)]
pub struct Posted {
    pub path: String,
    pub body: Value,
    pub status: u16,
    pub at: Instant,
}

#[derive(Clone, Default)]
pub struct Slack {
    pub url: String,
    /// The statuses of the next answers, each with `Retry-After: 3`. After them come 200s.
    pub refusals: Arc<Mutex<VecDeque<u16>>>,
    pub posted: Arc<Mutex<Vec<Posted>>>,
}

impl Slack {
    pub async fn start() -> Self {
        let slack = Self::default();
        let Self { refusals, posted, .. } = slack.clone();
        let answer = async move |uri: Uri, body: String| {
            let status = refusals.lock().unwrap().pop_front().unwrap_or(200);
            posted.lock().unwrap().push(Posted {
                path: uri.path().into(),
                body: body.parse().unwrap(),
                status,
                at: Instant::now(),
            });
            let answer = serde_json::json!({"ok": !body.contains(NO_SUCH_CHANNEL)}).to_string();
            (StatusCode::from_u16(status).unwrap(), [("retry-after", "3")], answer)
        };
        Self { url: listen(Router::new().fallback(answer)).await, ..slack }
    }

    /// All that it has accepted, once that is at least `count`.
    pub async fn accepted(&self, count: usize) -> Vec<Posted> {
        let accepted =
            || self.posted.lock().unwrap().iter().filter(|post| post.status == 200).cloned().collect::<Vec<_>>();
        eventually(&format!("{count} posts"), async || Some(accepted()).filter(|posts| posts.len() >= count)).await
    }

    pub async fn texts(&self, count: usize) -> Vec<String> {
        self.accepted(count).await.iter().map(|post| post.body["text"].as_str().unwrap().into()).collect()
    }
}
