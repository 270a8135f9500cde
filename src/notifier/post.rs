//! Sends one message to a chat or a forge, at the pace that it asks for. The URL may be a secret, and is never logged.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use tokio::time::sleep;
use tracing::warn;

use crate::{clients::http::Http, retry::Schedule};

const TRIES: u32 = 4;
/// A longer wait would hold up the other messages.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
pub const LATER: Duration = Duration::from_secs(15);

/// The error says when to try again. A refusal that is final is logged, and counts as sent.
pub async fn send(http: &Http, whom: &str, request: impl Fn(&Client) -> RequestBuilder) -> Result<(), Duration> {
    let mut wait = Duration::ZERO;
    for attempt in 1..=TRIES {
        sleep(wait).await;
        let (trouble, asked) = match http.send(&request).await {
            Ok(reply) if reply.status.is_success() => return Ok(()),
            Ok(reply) if reply.is_transient() => (reply.status.to_string(), reply.retry_after),
            Ok(reply) => {
                warn!("{whom} has refused a message for good: {}", reply.status);
                return Ok(());
            }
            Err(cause) => (cause.to_string(), None),
        };
        wait = asked.unwrap_or_else(|| Schedule::FAILURE.delay(attempt));
        warn!("{whom} has not taken a message yet: {trouble}");
        if wait > LONGEST_WAIT {
            break;
        }
    }
    Err(wait.clamp(LATER, Duration::from_secs(3600)))
}
