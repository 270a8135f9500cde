//! Real servers on loopback, a stand-in for OCM, and trueup itself, for the integration tests and the demo.

pub mod bot;
pub mod browser;
pub mod fleet;
pub mod forge;
pub mod kube;
pub mod listener;
pub mod nats;
pub mod ocm;
pub mod process;
pub mod prometheus;
pub mod registry;
pub mod relay;
pub mod repo;
pub mod sandbox;
pub mod shop;
pub mod site;
pub mod slack;
pub mod tls;
pub mod vault;

use std::{sync::LazyLock, time::Duration};

/// Long enough for a lease to run out twice on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `probe` finds something, and panics if it never does.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let found = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, found).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// It keeps no connections, since each test has a runtime of its own.
pub fn http() -> reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let builder =
            reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).tls_danger_accept_invalid_certs(true);
        builder.timeout(Duration::from_secs(30)).build().unwrap()
    });
    CLIENT.clone()
}

pub async fn answers(url: &str) -> bool {
    http().get(url).send().await.is_ok_and(|reply| reply.status() == 200)
}

/// Serves `routes` on a free loopback port for as long as the runtime lives, and returns its URL.
pub async fn listen(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    url
}
