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

impl<E> Attempt<E> {
    /// A token serves until it is due for renewal or refused. A failure serves only the callers that waited for it.
    fn serves(&self, asked: Instant, refused: Option<&SecretString>) -> bool {
        let Ok(token) = &self.outcome else { return self.ended > asked };
        let is_due = self.renew_at.is_some_and(|due| Instant::now() >= due);
        let is_refused = refused.is_some_and(|refused| refused.expose_secret() == token.expose_secret());
        !is_due && !is_refused
    }
}

pub struct TokenCache<E>(Mutex<Option<Attempt<E>>>);

impl<E> Default for TokenCache<E> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<E: Clone> TokenCache<E> {
    /// Returns the current token, or logs in if that is due or the token is the `refused` one. Callers that wait for
    /// one login share its outcome, good or bad.
    pub async fn get(
        &self,
        refused: Option<&SecretString>,
        log_in: impl Future<Output = Result<Grant, E>>,
    ) -> Result<SecretString, E> {
        let asked = Instant::now();
        let mut last = crate::slots::waiting_for("another run's login", self.0.lock()).await;
        if let Some(attempt) = last.as_ref()
            && attempt.serves(asked, refused)
        {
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
