//! Serves HTTP within bounds, so that idle or slow clients cannot keep a real one out.

use std::{collections::VecDeque, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 512;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// Serves for as long as the process lives. A real request is brief, so the oldest connection makes room for a new one.
pub async fn serve(listener: TcpListener, router: Router) {
    let mut open = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely the process is out of files.
            open.pop_front();
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front();
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        open.push_back(AbortOnDropHandle::new(tokio::spawn(async { connection.await.unwrap_or_default() })));
    }
}
