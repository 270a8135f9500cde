//! A nats-server of our own, for `serve` without `--nats`. Its data goes when it stops.

use std::{fs, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tracing::info;

use crate::bus::BrokerUrl;

pub struct PrivateBroker {
    server: Child,
    folder: TempDir,
}

impl PrivateBroker {
    pub async fn start() -> Result<(BrokerUrl, Self)> {
        let folder = tempfile::Builder::new().prefix("trueup-nats-").tempdir()?;
        let server = Command::new("nats-server")
            .args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1", "--store_dir", ".", "--ports_file_dir", "."])
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of Ctrl-C, since the drain still needs it.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start nats-server; put it on PATH, or name a broker with --nats")?;
        let mut broker = Self { server, folder };
        for _ in 0..1000 {
            if let Some(url) = broker.url() {
                info!("started a private broker; try `trueup status --nats {url}`");
                return Ok((url, broker));
            }
            if let Some(exit) = broker.server.try_wait()? {
                bail!("nats-server stopped at once: {exit}");
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("nats-server did not start within ten seconds")
    }

    pub async fn exited(&mut self) -> String {
        self.server.wait().await.map_or_else(|error| error.to_string(), |exit| exit.to_string())
    }

    pub async fn stop(mut self) {
        self.server.kill().await.ok();
    }

    /// The server chooses a free port, and writes it to a file once it listens.
    fn url(&self) -> Option<BrokerUrl> {
        #[derive(Deserialize)]
        struct Ports {
            nats: Vec<String>,
        }

        let mut files = fs::read_dir(self.folder.path()).ok()?.flatten().map(|file| file.path());
        let file = files.find(|file| file.extension().is_some_and(|suffix| suffix == "ports"))?;
        serde_json::from_slice::<Ports>(&fs::read(file).ok()?).ok()?.nats.first()?.parse().ok()
    }
}
