//! Sends one message to a chat or a forge, at the pace that it asks for. The URL may be a secret, and is never logged.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use tokio::time::sleep;
use tracing::warn;

use crate::{
    clients::http::{Http, Reply},
    retry::Schedule,
};

pub const TRIES: u32 = 4;
/// A longer wait would hold up the other messages.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
pub const LATER: Duration = Duration::from_secs(15);

/// Why a message has not gone out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setback {
    /// The service may take it after this delay.
    PutOff(Duration),
    /// Nothing is wrong, but its place will not be known before this delay.
    Early(Duration),
    /// The cause has been logged.
    Dropped,
}

impl From<Duration> for Setback {
    fn from(delay: Duration) -> Self {
        Self::PutOff(delay)
    }
}

/// A reply that is not a success has refused for good.
pub fn accepted(whom: &str, reply: Reply) -> Result<Reply, Setback> {
    if reply.status.is_success() {
        return Ok(reply);
    }
    warn!("{whom} has refused a request for good: {}", reply.status);
    Err(Setback::Dropped)
}

/// The reply is a success or a final refusal. The error says when to try again.
pub async fn send(http: &Http, whom: &str, request: impl Fn(&Client) -> RequestBuilder) -> Result<Reply, Duration> {
    try_times(TRIES, http, whom, request).await
}

pub async fn try_times(
    tries: u32,
    http: &Http,
    whom: &str,
    request: impl Fn(&Client) -> RequestBuilder,
) -> Result<Reply, Duration> {
    let mut wait = Duration::ZERO;
    for attempt in 1..=tries {
        sleep(wait).await;
        let (trouble, asked) = match http.send(&request).await {
            Ok(reply) if may_pass_later(&reply) => (reply.status.to_string(), asked_wait(&reply)),
            Ok(reply) => return Ok(reply),
            Err(cause) => (cause.to_string(), None),
        };
        wait = asked.unwrap_or_else(|| Schedule::FAILURE.delay(attempt));
        warn!("{whom} has not taken a message yet: {trouble}");
        if wait > LONGEST_WAIT {
            break;
        }
    }
    Err(wait.clamp(if tries < TRIES { Duration::from_secs(1) } else { LATER }, Duration::from_secs(3600)))
}

/// GitHub's rate limits also come as 403, GitLab gives 409 while another status is written, and a token may be renewed.
fn may_pass_later(reply: &Reply) -> bool {
    reply.is_transient()
        || matches!(reply.status.as_u16(), 401 | 409)
        || reply.status == 403 && asked_wait(reply).is_some()
}

fn asked_wait(reply: &Reply) -> Option<Duration> {
    let number = |name| reply.header(name)?.parse::<u64>().ok();
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    let until_reset = || {
        number("x-ratelimit-reset")
            .filter(|_| number("x-ratelimit-remaining") == Some(0))
            .map(|reset| reset.saturating_sub(now) + 1)
    };
    number("retry-after")
        .or_else(until_reset)
        .or_else(|| reply.says("rate limit").then_some(60))
        .map(Duration::from_secs)
}
