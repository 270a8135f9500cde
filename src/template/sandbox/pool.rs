//! The worker's side: a few children that are kept between renderings, and the turns to use them.

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{self, Command, Stdio},
    sync::{Condvar, LazyLock, Mutex, PoisonError},
    time::Duration,
};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::process::Signal;
use serde::Serialize;

use super::wire::{ChildMessage, OUT_OF_TIME, Wire};

/// This many children still fit beside a worker in the shipped pod, with each at its limit of memory.
const AT_ONCE: usize = 4;
/// This limit ends the wait for a child that uses no processor time, such as one that was stopped.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

static IDLE: Mutex<Vec<Child>> = Mutex::new(Vec::new());
static FREE_TURNS: Mutex<usize> = Mutex::new(AT_ONCE);
static TURN_FREED: Condvar = Condvar::new();

/// Does work on unmerged data on threads of its own. However many slow templates a branch has, merged data then keeps
/// the common threads and half of the turns. It blocks.
pub fn as_unmerged<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    static THREADS: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(AT_ONCE / 2).build().ok());
    match &*THREADS {
        Some(threads) => threads.install(work),
        None => work(),
    }
}

/// The right to keep a child busy.
pub struct Turn(());

impl Turn {
    pub fn wait() -> Self {
        take_turn();
        Self(())
    }

    /// Lets another rendering have the turn while `wait` runs.
    pub fn lend<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        /// Dropping the loan takes the turn back, even after a panic.
        struct Loan;
        impl Drop for Loan {
            fn drop(&mut self) {
                take_turn();
            }
        }

        free_turn();
        let _loan = Loan;
        wait()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        free_turn();
    }
}

fn take_turn() {
    let free = FREE_TURNS.lock().unwrap_or_else(PoisonError::into_inner);
    *TURN_FREED.wait_while(free, |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
}

fn free_turn() {
    *FREE_TURNS.lock().unwrap_or_else(PoisonError::into_inner) += 1;
    TURN_FREED.notify_one();
}

pub enum Death {
    OutOfTime,
    /// The child has run out of heap, or of stack.
    OutOfMemory,
    Other(String),
}

/// Dropping a child ends its process.
pub struct Child {
    wire: Wire,
    /// The unit tests' program has no such command, so there a thread answers instead.
    process: Option<process::Child>,
}

impl Child {
    pub fn idle() -> Option<Self> {
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    pub fn keep(self) {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < AT_ONCE {
            idle.push(self);
        }
    }

    pub fn start() -> Result<Self, Death> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(LONGEST_SILENCE))?;
            ours.set_write_timeout(Some(LONGEST_SILENCE))?;
            io::Result::Ok(Self { wire: Wire::new(ours), process: spawn(theirs)? })
        };
        start().map_err(|error| Death::Other(format!("cannot be started: {error}")))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), Death> {
        self.wire.send(message).map_err(|error| self.death(&error))
    }

    pub fn receive(&mut self) -> Result<ChildMessage, Death> {
        self.wire.receive().map_err(|error| self.death(&error))
    }

    fn death(&mut self, error: &io::Error) -> Death {
        let is_crash = |signal| [Signal::ABORT, Signal::SEGV].iter().any(|crash| crash.as_raw() == signal);
        match self.end() {
            Some(status) if status.code() == Some(OUT_OF_TIME) => Death::OutOfTime,
            Some(status) if status.signal().is_some_and(is_crash) => Death::OutOfMemory,
            Some(status) if error.kind() != io::ErrorKind::WouldBlock => Death::Other(format!("ended with {status}")),
            _ => Death::Other("gives no answer".into()),
        }
    }

    /// A process that has already begun to end keeps its own status.
    fn end(&mut self) -> Option<process::ExitStatus> {
        let process = self.process.as_mut()?;
        process.kill().ok();
        process.wait().ok()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}

fn spawn(socket: UnixStream) -> io::Result<Option<process::Child>> {
    if cfg!(test) {
        std::thread::spawn(|| super::child::answer_requests(socket, drop));
        return Ok(None);
    }
    // This path stays our own program, even if an upgrade replaces the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("trueup").arg("render-templates").env_clear();
    // The allocator would reserve 1 GiB before the limit is set, and all of that could then be used.
    command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    // What a crash prints could quote a secret. In a group of its own, it outlives a Ctrl-C as the worker's runs do.
    command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command.spawn().map(Some)
}
