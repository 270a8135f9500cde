//! The child's side. It limits itself before it reads any template, and ends when its worker does.

use std::{
    fs, io,
    os::{fd::AsFd, unix::net::UnixStream},
    process,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};

use super::wire::{ChildMessage, OUT_OF_TIME, Request, Wire};
use crate::template::job::{Asker, Lookup, Refused};

const MAX_MEMORY_BYTES: u64 = 256 << 20;
/// A rendering that takes longer may have left much memory in use.
const BRIEF: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// The processor time at which the rendering under way must end.
static DEADLINE: Mutex<Option<Duration>> = Mutex::new(None);
static STARTED: Condvar = Condvar::new();

/// Renders what the worker asks for on the socket that is its standard input.
pub fn serve() -> io::Result<()> {
    confine()?;
    thread::Builder::new().spawn(watch)?;
    answer_requests(io::stdin().as_fd().try_clone_to_owned()?.into(), |deadline| {
        *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
        STARTED.notify_one();
    })
}

fn confine() -> io::Result<()> {
    let bytes = getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(MAX_MEMORY_BYTES);
    setrlimit(Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) })?;
    // If the machine runs out of memory, the kernel should pick this process. Not every sandbox lets us say so.
    fs::write("/proc/self/oom_score_adj", "1000").ok();
    // Running out of memory aborts it, and a core dump would hold secrets.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Processor time is counted, since a busy machine must not make a sound template fail.
fn watch() {
    loop {
        let deadline = DEADLINE.lock().unwrap_or_else(PoisonError::into_inner);
        let deadline = *STARTED.wait_while(deadline, |at| at.is_none()).unwrap_or_else(PoisonError::into_inner);
        if deadline.is_some_and(|deadline| processor_time() > deadline) {
            process::exit(OUT_OF_TIME);
        }
        thread::sleep(WATCH_INTERVAL);
    }
}

/// The time is zero where the kernel does not tell it. Then only the worker's wait bounds a rendering.
fn processor_time() -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    let ticks: u32 = user_and_system.filter_map(|ticks| ticks.parse::<u32>().ok()).sum();
    TICK * ticks
}

pub fn answer_requests(socket: UnixStream, set_deadline: impl Fn(Option<Duration>)) -> io::Result<()> {
    let worker = Worker(Arc::new(Mutex::new(Wire::new(socket))));
    loop {
        let Request { job, time } = worker.wire().receive()?;
        let start = processor_time();
        set_deadline(Some(start + time));
        let outcome = job.run(worker.clone());
        set_deadline(None);
        worker.wire().send(&ChildMessage::Done { outcome, has_grown: processor_time() > start + BRIEF })?;
    }
}

#[derive(Clone)]
struct Worker(Arc<Mutex<Wire>>);

impl Worker {
    fn wire(&self) -> MutexGuard<'_, Wire> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Asker for Worker {
    fn vault(&self, lookup: Lookup) -> Result<Option<String>, Refused> {
        let mut wire = self.wire();
        wire.send(&ChildMessage::Lookup(lookup)).and_then(|()| wire.receive()).unwrap_or(Err(Refused))
    }

    fn note_clock_read(&self) {
        // If the worker is gone, the next message finds that out too.
        self.wire().send(&ChildMessage::ClockRead).ok();
    }
}
