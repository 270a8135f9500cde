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
const LATER: Duration = Duration::from_secs(15);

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

/// Logs why a message cannot be sent now, and returns when to try again.
pub fn retry_later(error: anyhow::Error) -> Duration {
    warn!("{error:#}");
    LATER
}

/// A reply that is not a success has refused for good.
pub fn accepted(whom: &str, reply: Reply) -> Result<Reply, Setback> {
    if reply.status.is_success() {
        return Ok(reply);
    }
    warn!("{whom} has refused a request for good: {}", reply.status);
    Err(Setback::Dropped)
}

/// Sends a request until its reply is a success or a final refusal. The error says when to try again.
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
    let shortest = if tries < TRIES { Duration::from_secs(1) } else { LATER };
    Err(wait.clamp(shortest, Duration::from_secs(3600)))
}

/// GitHub's rate limits also come as 403, GitLab gives 409 while another status is written, and a token may be renewed.
fn may_pass_later(reply: &Reply) -> bool {
    let is_rate_limit = reply.status == 403 && asked_wait(reply).is_some();
    reply.is_transient() || matches!(reply.status.as_u16(), 401 | 409) || is_rate_limit
}

fn asked_wait(reply: &Reply) -> Option<Duration> {
    let number = |name| reply.header(name)?.parse::<u64>().ok();
    if let Some(seconds) = number("retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    if number("x-ratelimit-remaining") == Some(0)
        && let Some(reset) = number("x-ratelimit-reset")
    {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        return Some(Duration::from_secs(reset.saturating_sub(now) + 1));
    }
    if reply.says("rate limit") { Some(Duration::from_secs(60)) } else { None }
}
