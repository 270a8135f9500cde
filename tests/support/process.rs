//! Child processes that end with their owner.

use std::{
    fs::File,
    net::{TcpListener, UdpSocket},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, Mutex},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitOptions, kill_process, waitpid};

use super::eventually;

pub struct Process {
    child: Child,
    log_path: PathBuf,
    /// Kept open, since a failing test may remove the folder before the log is shown.
    log: File,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).read(true).append(true).open(log).unwrap();
        let started =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file.try_clone().unwrap()).spawn();
        let child = started.unwrap_or_else(|error| {
            panic!("cannot start {:?}, which `make tools` provides: {error}", command.get_program())
        });
        Self { child, log_path: log.into(), log: file }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Returns once every thread has stopped, which is some time after the signal is sent.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let (_, status) = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the process has ended");
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process to exit", async || self.child.try_wait().unwrap()).await
    }

    pub fn log(&self) -> String {
        let mut bytes = vec![0; self.log.metadata().unwrap().len().try_into().unwrap()];
        self.log.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!("--- {}\n{}", self.log_path.display(), tail.into_iter().rev().collect::<Vec<_>>().join("\n"));
        }
    }
}

/// Below the range that the system hands out, so that the port stays free while its server restarts. The next
/// port is free too, since Vault's dev server takes it.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 200;
    static PORTS: LazyLock<Mutex<Box<dyn Iterator<Item = u16> + Send>>> = LazyLock::new(|| {
        // A UDP socket that is never closed claims a block against other test processes.
        let claim = |first: &u16| UdpSocket::bind(("127.0.0.1", *first)).map(std::mem::forget).is_ok();
        let blocks = (12_000..32_000).step_by(BLOCK.into()).filter(claim);
        Mutex::new(Box::new(blocks.flat_map(|first| (first..first + BLOCK).step_by(2))))
    });
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    PORTS.lock().unwrap().find(|&port| is_free(port) && is_free(port + 1)).expect("no port is left")
}
