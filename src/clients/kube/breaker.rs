//! Once a server has given no answer, only one request at a time waits for it. The others fail at once.

use std::time::Duration;

use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout_at},
};

use super::KubeError;

/// Other requests wait this long for a probe, which is enough for it to find a server that has come back.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Breaker {
    outage: watch::Sender<Option<KubeError>>,
    probe: Mutex<()>,
    /// When others stop waiting for the probe that is under way.
    patience_ends: watch::Sender<Option<Instant>>,
}

impl Breaker {
    pub async fn pass<T>(&self, request: impl Future<Output = Result<T, KubeError>>) -> Result<T, KubeError> {
        let outage = || self.outage.borrow().clone();
        let mut _probing = None;
        if outage().is_some() {
            let deadline = self.patience_ends.borrow().unwrap_or_else(Instant::now);
            match (timeout_at(deadline, self.probe.lock()).await, outage()) {
                (_, None) => {}
                (Ok(probe), Some(_)) => {
                    self.patience_ends.send_replace(Some(Instant::now() + PATIENCE));
                    _probing = Some(probe);
                }
                (Err(_), Some(cause)) => return Err(cause),
            }
        }
        let outcome = request.await;
        let outage = match &outcome {
            Err(error @ KubeError::Unreachable(_)) => Some(error.clone()),
            _ => None,
        };
        self.outage.send_replace(outage);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn while_a_probe_hangs_others_fail_and_an_answer_lets_all_through() {
        let breaker = Breaker::default();
        breaker.pass(async { Err::<(), _>(KubeError::Unreachable("down".into())) }).await.unwrap_err();

        let mut probe = Box::pin(breaker.pass(pending::<Result<(), _>>()));
        assert!((&mut probe).now_or_never().is_none());
        assert_eq!(breaker.pass(async { Ok(()) }).await.unwrap_err().to_string(), "down");

        drop(probe);
        breaker.pass(async { Ok(()) }).await.unwrap();
        let mut slow = Box::pin(breaker.pass(pending::<Result<(), _>>()));
        assert!((&mut slow).now_or_never().is_none());
        breaker.pass(async { Ok(()) }).await.unwrap();
    }
}
