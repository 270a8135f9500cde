//! Runs another program within limits of time and output, and leaves none of its helpers behind.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, prlimit};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    /// Of standard output, and of standard error.
    pub output_bytes: u64,
    pub memory_bytes: Option<u64>,
}

pub struct Ended {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("cannot be run: {0}")]
    Broken(#[from] io::Error),
    #[error("did not end within {}", humantime::format_duration(*.0))]
    Late(Duration),
    #[error("printed more than the limit of {} MiB", .0 >> 20)]
    Verbose(u64),
}

/// Dropping the future sends SIGTERM to the program and its helpers.
pub async fn run(command: &mut Command, limits: Limits) -> Result<Ended, Stopped> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    if let Some((leader, bytes)) = group.0.zip(limits.memory_bytes) {
        prlimit(Some(leader), Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) }).ok();
    }
    let ended = async {
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let (stdout, stderr) = tokio::try_join!(read(stdout, limits.output_bytes), read(stderr, limits.output_bytes))?;
        let status = child.wait().await?;
        group.0 = None;
        Ok(Ended { status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
    };
    tokio::time::timeout(limits.time, ended).await.unwrap_or(Err(Stopped::Late(limits.time)))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> Result<Vec<u8>, Stopped> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > limit { Err(Stopped::Verbose(limit)) } else { Ok(bytes) }
}

/// Those of our environment's variables that `is_wanted` picks by name, for a program that must not see the others.
pub fn variables(is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    std::env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(&is_wanted))
}

/// Whether a variable says how to find programs and reach the network, as opposed to who we are.
pub fn is_plumbing(name: &str) -> bool {
    ["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]
        .contains(&&*name.to_ascii_uppercase())
}

/// A working folder that only our user can enter. It is removed when dropped.
pub fn private_folder() -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new().prefix("trueup-").permissions(std::fs::Permissions::from_mode(0o700)).tempdir()
}

struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            kill_process_group(leader, Signal::TERM).ok();
        }
    }
}
