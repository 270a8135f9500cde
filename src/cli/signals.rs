//! How the commands that take long are stopped.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The first signal starts the drain. The future ends at the second.
pub fn stop_signals(draining: CancellationToken, has_private_broker: bool) -> Result<impl Future<Output = ()> + use<>> {
    // A terminal that closes must not leave the private broker behind. Otherwise SIGHUP is left to `nohup`.
    let kinds = [SignalKind::terminate(), SignalKind::interrupt()]
        .into_iter()
        .chain(has_private_broker.then(SignalKind::hangup));
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        for _ in 0..2 {
            futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
            draining.cancel();
        }
    })
}
