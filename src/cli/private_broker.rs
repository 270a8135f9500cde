//! A nats-server of our own, for `serve` without `--nats`. Each repository and branch has one, whose data is kept in
//! a folder that only our user can enter.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};
use tracing::info;

use crate::{bus::BrokerUrl, config, model::digest};

/// This file holds the URL with the password, which is new at each start.
const URL_FILE: &str = "url";

pub struct PrivateBroker {
    server: Child,
    folder: PathBuf,
}

fn brokers_folder() -> Result<PathBuf> {
    let state = config::state_folder().context(
        "there is no home folder for a private broker's data; set XDG_STATE_HOME, or name a broker with --nats",
    )?;
    Ok(state.join("brokers"))
}

fn stored_url(folder: &Path) -> Option<BrokerUrl> {
    fs::read_to_string(folder.join(URL_FILE)).ok()?.parse().ok()
}

/// Adds the password if `url` is that of one of our user's private brokers.
pub fn with_password(url: BrokerUrl) -> BrokerUrl {
    if url.has_credentials() {
        return url;
    }
    let Ok(top) = brokers_folder() else { return url };
    let Ok(folders) = fs::read_dir(top) else { return url };
    let mut known = folders.flatten().filter_map(|folder| stored_url(&folder.path()));
    // A URL is displayed without its credentials.
    known.find(|known| known.to_string() == url.to_string()).unwrap_or(url)
}

impl PrivateBroker {
    /// Starts the broker of `source`. If that runs already, only its URL is returned.
    pub async fn start_or_join(source: &str) -> Result<(BrokerUrl, Option<Self>)> {
        let folder = brokers_folder()?.join(digest(source));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .with_context(|| format!("cannot create {}; set XDG_STATE_HOME", folder.display()))?;
        for _ in 0..1000 {
            let lock = File::create(folder.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => return Self::start(folder, lock).await.map(|(url, broker)| (url, Some(broker))),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if let Some(url) = stored_url(&folder) => {
                    info!("joined the private broker that runs for this repository; try `trueup status --nats {url}`");
                    return Ok((url, None));
                }
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(10)).await,
            }
        }
        bail!("another nats-server uses {}", folder.display())
    }

    async fn start(folder: PathBuf, lock: File) -> Result<(BrokerUrl, Self)> {
        fs::remove_file(folder.join(URL_FILE)).ok();
        let password = format!("p{}", uuid::Uuid::new_v4().simple());
        write_private(&folder, "nats.conf", &format!("authorization {{ user: trueup, password: {password} }}\n"))?;
        let server = Command::new("nats-server")
            .args(["--config", "nats.conf", "--jetstream", "--addr", "127.0.0.1", "--port", "-1"])
            .args(["--store_dir", ".", "--ports_file_dir", "."])
            .current_dir(&folder)
            // The server holds the lock itself, so that no second one opens its data even if we are killed.
            .stdin(lock)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A group of its own keeps Ctrl-C from the server, which the drain still needs.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start nats-server; put it on PATH, or name a broker with --nats")?;
        let mut broker = Self { server, folder };
        for _ in 0..6000 {
            if let Some(address) = broker.address() {
                let text = address.replacen("://", &format!("://trueup:{password}@"), 1);
                write_private(&broker.folder, URL_FILE, &text)?;
                let url: BrokerUrl = text.parse()?;
                info!(data = %broker.folder.display(), "started a private broker; try `trueup status --nats {url}`");
                return Ok((url, broker));
            }
            if let Some(exit) = broker.server.try_wait()? {
                bail!("nats-server stopped at once: {exit}");
            }
            sleep(Duration::from_millis(10)).await;
        }
        bail!("nats-server did not start within a minute")
    }

    pub async fn exited(&mut self) -> String {
        self.server.wait().await.map_or_else(|error| error.to_string(), |exit| exit.to_string())
    }

    /// Stops the server, and gives it time to write its data out.
    pub async fn stop(mut self) {
        fs::remove_file(self.folder.join(URL_FILE)).ok();
        if let Some(id) = self.server.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(id, Signal::TERM).ok();
        }
        if timeout(Duration::from_secs(10), self.server.wait()).await.is_err() {
            self.server.kill().await.ok();
        }
    }

    /// The server chooses a free port, and writes it to a file once it listens.
    fn address(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Ports {
            nats: Vec<String>,
        }

        let ending = format!("_{}.ports", self.server.id()?);
        let mut files = fs::read_dir(&self.folder).ok()?.flatten();
        let file = files.find(|file| file.file_name().to_string_lossy().ends_with(&ending))?;
        let json = fs::read(file.path()).ok()?;
        let ports: Ports = serde_json::from_slice(&json).ok()?;
        ports.nats.into_iter().next()
    }
}

/// Writes a file with mode 0600, either whole or not at all.
fn write_private(folder: &Path, name: &str, text: &str) -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, text)?;
    file.persist(folder.join(name))?;
    Ok(())
}
