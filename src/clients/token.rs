//! A bearer token that is fetched once, shared, and replaced before it runs out.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::{sync::Mutex, time::Instant};

/// A fresh token, and how long it lasts, if it runs out at all.
pub struct Grant {
    pub token: SecretString,
    pub lifetime: Option<Duration>,
}

struct Attempt<E> {
    outcome: Result<SecretString, E>,
    ended: Instant,
    renew_at: Option<Instant>,
}

pub struct TokenCache<E>(Mutex<Option<Attempt<E>>>);

impl<E> Default for TokenCache<E> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<E: Clone> TokenCache<E> {
    /// The current token, unless it is the `refused` one. Callers that wait for one login share its outcome, good or bad.
    pub async fn get(
        &self,
        refused: Option<&SecretString>,
        log_in: impl Future<Output = Result<Grant, E>>,
    ) -> Result<SecretString, E> {
        let asked = Instant::now();
        let mut last = crate::slots::waiting_for("another run's login", self.0.lock()).await;
        let serves = |attempt: &&Attempt<E>| match &attempt.outcome {
            Ok(token) => {
                attempt.renew_at.is_none_or(|due| Instant::now() < due)
                    && refused.is_none_or(|refused| refused.expose_secret() != token.expose_secret())
            }
            Err(_) => attempt.ended > asked,
        };
        if let Some(attempt) = last.as_ref().filter(serves) {
            return attempt.outcome.clone();
        }
        let grant = log_in.await;
        let lifetime = grant.as_ref().ok().and_then(|grant| grant.lifetime);
        let renew_at = lifetime.and_then(|lifetime| asked.checked_add(lifetime / 5 * 4));
        let outcome = grant.map(|grant| grant.token);
        *last = Some(Attempt { outcome: outcome.clone(), ended: Instant::now(), renew_at });
        outcome
    }
}
