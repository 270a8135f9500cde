//! How the commands that take long are stopped.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The first signal starts the drain. The returned future ends at the second signal.
pub fn stop_signals(draining: CancellationToken, has_private_broker: bool) -> Result<impl Future<Output = ()> + use<>> {
    let mut signals = vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    // A terminal that closes must not leave the private broker behind. Otherwise SIGHUP is left to `nohup`.
    if has_private_broker {
        signals.push(signal(SignalKind::hangup())?);
    }
    Ok(async move {
        for _ in 0..2 {
            futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
            draining.cancel();
        }
    })
}
