//! A real nats-server.

use std::{fs, process::Command, time::Duration};

use async_nats::jetstream::{self, stream};
use tempfile::TempDir;

use super::{
    eventually,
    process::{Process, free_port},
    until,
};

pub struct Broker {
    pub port: u16,
    process: Option<Process>,
    folder: TempDir,
}

impl Broker {
    /// `settings` are added to the server's configuration.
    pub async fn start(settings: &str) -> Self {
        let mut broker = Self { port: free_port(), process: None, folder: TempDir::new().unwrap() };
        let base = format!(
            "server_name: {}\nlisten: \"127.0.0.1:{}\"\njetstream {{ store_dir: store }}\n",
            broker.name(),
            broker.port
        );
        fs::write(broker.folder.path().join("server.conf"), base + settings).unwrap();
        broker.restart().await;
        broker
    }

    /// Three nodes that can hold a stream. Server 2.10.27 sometimes leaves one out of a new cluster for good, and then
    /// another cluster is started.
    pub async fn cluster() -> Vec<Self> {
        eventually("a cluster of three", async || {
            let nodes = Self::three_nodes().await;
            let jetstream = jetstream::new(async_nats::connect(nodes[0].url()).await.unwrap());
            let probe = stream::Config { name: "PROBE".into(), num_replicas: 3, ..stream::Config::default() };
            let formed = until("a stream", async || jetstream.create_stream(&probe).await.is_ok());
            tokio::time::timeout(Duration::from_secs(20), formed).await.ok().map(|()| nodes)
        })
        .await
    }

    async fn three_nodes() -> Vec<Self> {
        let ports = [free_port(), free_port(), free_port()];
        let routes = ports.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(", ");
        let settings = |port| format!("cluster {{ name: c, listen: \"127.0.0.1:{port}\", routes: [{routes}] }}");
        futures::future::join_all(ports.map(async |port| Self::start(&settings(port)).await)).await
    }

    pub fn name(&self) -> String {
        format!("s{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn lose_data(&mut self) {
        self.kill();
        fs::remove_dir_all(self.folder.path().join("store")).unwrap();
    }

    /// Every stream and bucket, as it lies on disk.
    pub fn stored_bytes(&self) -> Vec<u8> {
        let files = walkdir::WalkDir::new(self.folder.path().join("store")).into_iter().flatten();
        files.flat_map(|file| fs::read(file.path()).unwrap_or_default()).collect()
    }

    pub async fn back_up(&mut self) {
        self.kill();
        assert!(
            Command::new("cp").args(["-a", "store", "backup"]).current_dir(&self.folder).status().unwrap().success()
        );
        self.restart().await;
    }

    pub async fn reconfigure(&mut self, old: &str, new: &str) {
        let file = self.folder.path().join("server.conf");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(old, new)).unwrap();
        self.restart().await;
    }

    pub async fn restore(&mut self) {
        self.lose_data();
        fs::rename(self.folder.path().join("backup"), self.folder.path().join("store")).unwrap();
        self.restart().await;
    }

    pub async fn restart(&mut self) {
        self.kill();
        let log = self.folder.path().join("nats.log");
        fs::write(&log, "").unwrap();
        let process =
            Process::start(Command::new("nats-server").args(["-c", "server.conf"]).current_dir(&self.folder), &log);
        until("nats-server", async || process.log().contains("Server is ready")).await;
        self.process = Some(process);
    }
}
