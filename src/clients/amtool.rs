//! Alertmanager's own check of a configuration.

use std::time::Duration;

use tokio::process::Command;

use crate::{
    model::{Code, Finding},
    program::{self, Limits, Stopped},
};

const LIMITS: Limits =
    Limits { time: Duration::from_secs(30), grace: Duration::ZERO, output_bytes: 1 << 20, memory_bytes: None };

/// Says whether amtool accepts the configuration. What amtool prints can quote the configuration, and so is not passed
/// on.
pub async fn accepts(config: &[u8]) -> Result<bool, Finding> {
    let unchecked = |cause: Stopped| {
        Code::UNREACHABLE
            .finding(format!("the Alertmanager configuration is not checked: amtool {cause}"))
            .help("put amtool on PATH")
    };
    let folder = program::private_folder().map_err(|error| unchecked(error.into()))?;
    std::fs::write(folder.path().join("alertmanager.yml"), config).map_err(|error| unchecked(error.into()))?;
    let mut amtool = Command::new("amtool");
    amtool
        .args(["check-config", "alertmanager.yml"])
        .current_dir(&folder)
        .env_clear()
        .envs(program::variables(|name| name == "PATH"));
    Ok(program::run(&mut amtool, LIMITS, folder).await.map_err(unchecked)?.status.success())
}
