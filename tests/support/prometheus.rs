//! A real Prometheus with no data, behind a basic login. A query such as `vector(0.9)` plays a measurement.

use std::{fs, process::Command};

use serde_json::json;
use tempfile::TempDir;

use super::{
    http,
    process::{Process, free_port},
    until,
};

pub const USER: &str = "marker-prometheus-user";
pub const PASSWORD: &str = "marker-prometheus-password";
/// Of [`PASSWORD`], at bcrypt's lowest cost.
const HASH: &str = "$2b$04$trueuptestsaltsixteenuxFVkTzo4XSWRhdY39aRNP0uE5sNAWaG";

pub struct Prometheus {
    pub url: String,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        fs::write(folder.path().join("prometheus.yml"), "{}").unwrap();
        fs::write(folder.path().join("web.yml"), json!({"basic_auth_users": {USER: HASH}}).to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--web.config.file=web.yml", "--storage.tsdb.path=data"]);
        command.args(["--web.listen-address", &address]).current_dir(&folder);
        let process = Process::start(&mut command, &folder.path().join("prometheus.log"));
        let url = format!("http://{address}");
        until("Prometheus", async || {
            let reply = http().get(format!("{url}/-/ready")).basic_auth(USER, Some(PASSWORD)).send().await;
            reply.is_ok_and(|reply| reply.status() == 200)
        })
        .await;
        Self { url, _process: process, _folder: folder }
    }
}
