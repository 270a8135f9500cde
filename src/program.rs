//! Runs another program within limits of time, memory and output, and leaves none of its helpers behind.

use std::{
    io,
    process::{ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

use futures::{FutureExt, future::FusedFuture};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Programs outlive the runs that started them by their grace, and this process has to outlive them.
static RUNNING: LazyLock<(TaskTracker, CancellationToken)> = LazyLock::new(Default::default);

const MEMORY_CHECK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
    /// This limit holds for standard output and for standard error, each by itself.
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
    TimedOut(Duration),
    #[error("printed more than the limit of {} MiB", .0 >> 20)]
    TooMuchOutput(u64),
    #[error("needed more than the limit of {} MiB of memory", .0 >> 20)]
    OutOfMemory(u64),
    #[error("was stopped")]
    Cancelled,
}

/// Dropping the future stops the program. `held`, such as its working folder, is kept until it has really ended.
pub async fn run(command: &mut Command, limits: Limits, held: impl Send + 'static) -> Result<Ended, Stopped> {
    let (tracker, ending) = &*RUNNING;
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    let cancelled = ending.child_token();
    let _on_drop = cancelled.clone().drop_guard();
    let supervised = tracker.spawn(async move {
        let outcome = supervise(child, limits, cancelled).await;
        drop(held);
        outcome
    });
    supervised.await.unwrap_or(Err(Stopped::Cancelled))
}

/// Stops every program that still runs, and waits until all have ended.
pub async fn wind_down() {
    let (tracker, ending) = &*RUNNING;
    ending.cancel();
    tracker.close();
    tracker.wait().await;
}

async fn supervise(mut child: Child, limits: Limits, cancelled: CancellationToken) -> Result<Ended, Stopped> {
    let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(Stopped::Cancelled)?;
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let mut printed = std::pin::pin!(
        async { tokio::try_join!(read(stdout, limits.output_bytes), read(stderr, limits.output_bytes)) }.fuse()
    );
    let ended = async {
        let (stdout, stderr) = printed.as_mut().await?;
        Ok(Ended { status: child.wait().await?, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
    };
    let outcome = tokio::select! {
        outcome = ended => outcome,
        () = sleep(limits.time) => Err(Stopped::TimedOut(limits.time)),
        Some(bytes) = outgrows(leader, limits.memory_bytes) => Err(Stopped::OutOfMemory(bytes)),
        () = cancelled.cancelled() => Err(Stopped::Cancelled),
    };
    if outcome.is_err() {
        // The program's helpers stay for now, and its output is still read, since it may need both to clean up.
        kill_process(leader, Signal::TERM).ok();
        if !printed.is_terminated() {
            timeout(limits.grace, printed).await.ok();
        }
        // The leader has not been waited for, so its id is still that of its own group.
        kill_process_group(leader, Signal::KILL).ok();
        child.wait().await.ok();
    }
    outcome
}

/// Ends once the process has more than `limit`. A resource limit would not do, since Go maps its heap in a way that the
/// kernel does not count.
async fn outgrows(process: Pid, limit: Option<u64>) -> Option<u64> {
    let limit = limit?;
    let path = format!("/proc/{}/status", process.as_raw_nonzero());
    loop {
        sleep(MEMORY_CHECK).await;
        let status = std::fs::read_to_string(&path).ok()?;
        let size = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
        let kibibytes: u64 = size.trim().parse().ok()?;
        if kibibytes << 10 > limit {
            return Some(limit);
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> Result<Vec<u8>, Stopped> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > limit { Err(Stopped::TooMuchOutput(limit)) } else { Ok(bytes) }
}

/// Lists the variables of our environment that `is_wanted` picks by name, for a program that must not see the others.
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
