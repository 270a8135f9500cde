//! Renders users' templates in child processes. Their time and memory are bounded whatever a template does.

mod child;
mod pool;
mod wire;

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

pub use child::serve;
pub use pool::as_unmerged;
use pool::{Child, Death, Turn};
use tokio::runtime::{Handle, RuntimeFlavor};
use wire::{ChildMessage, Request};

use super::job::{Cause, Failure, Job, Lookup, Refused};

const PROCESSOR_TIME: Duration = Duration::from_secs(5);
/// A template that has just passed a limit gets only this much time. Hundreds of namespaces may share it, and would
/// each wait again.
const PROCESSOR_TIME_ON_PROBATION: Duration = Duration::from_millis(250);
const PROBATION: Duration = Duration::from_secs(60);

/// The overruns are kept by the hash of the template's text.
static OVERRUNS: LazyLock<Mutex<HashMap<u64, Overrun>>> = LazyLock::new(Mutex::default);

/// The last limit that a template has passed.
#[derive(Clone)]
struct Overrun {
    at: Instant,
    cause: Cause,
}

impl Overrun {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < PROBATION
    }
}

/// What answers a template's calls of `vault`.
#[derive(Clone, Copy, PartialEq)]
pub enum Vault {
    Placeholders,
    /// An answer may take long, so other renderings go ahead meanwhile.
    Real,
}

type Answer<'a> = &'a mut dyn FnMut(Lookup) -> Result<Option<String>, Refused>;

/// Runs a job that looks nothing up. The call blocks the thread.
pub fn run_alone(job: Job) -> Result<String, Failure> {
    run(job, Vault::Placeholders, &mut |_| Err(Refused))
}

/// Runs a job in a child process. The call blocks the thread.
pub fn run(job: Job, vault: Vault, answer: Answer<'_>) -> Result<String, Failure> {
    let template = BuildHasherDefault::<DefaultHasher>::new().hash_one(&job.source);
    let overruns = || OVERRUNS.lock().unwrap_or_else(PoisonError::into_inner);
    blocking(|| {
        let mut turn = Turn::wait();
        let earlier = overruns().get(&template).cloned().filter(Overrun::is_recent);
        let time = if earlier.is_some() { PROCESSOR_TIME_ON_PROBATION } else { PROCESSOR_TIME };
        let request = Request { job, time };
        let outcome = render(&request, &mut |lookup| match vault {
            Vault::Placeholders => answer(lookup),
            Vault::Real => turn.lend(|| answer(lookup)),
        });
        let Err(Failure { cause: cause @ (Cause::Time | Cause::Memory), .. }) = outcome else { return outcome };
        // On probation, time may run out before the memory does. The finding stays the same.
        let cause = earlier.map_or(cause, |earlier| earlier.cause);
        let mut overruns = overruns();
        overruns.retain(|_, overrun| overrun.is_recent());
        overruns.insert(template, Overrun { at: Instant::now(), cause: cause.clone() });
        Err(cause.into())
    })
}

/// Lets the other tasks of this thread move to another while `work` runs.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

fn render(request: &Request, answer: Answer<'_>) -> Result<String, Failure> {
    // A child that has served before may have been killed since, or have lost memory to another template.
    let ended = match Child::idle().map(|child| converse(child, request, answer)) {
        Some(ended @ (Ok(_) | Err(Death::OutOfTime))) => ended,
        _ => Child::start().and_then(|child| converse(child, request, answer)),
    };
    ended.map_err(|death| match death {
        Death::OutOfTime => Cause::Time,
        Death::OutOfMemory => Cause::Memory,
        Death::Other(how) => Cause::Unavailable(how),
    })?
}

fn converse(mut child: Child, request: &Request, answer: Answer<'_>) -> Result<Result<String, Failure>, Death> {
    child.send(request)?;
    loop {
        match child.receive()? {
            ChildMessage::Lookup(lookup) => child.send(&answer(lookup))?,
            ChildMessage::ClockRead => crate::reads::note_unverifiable(),
            ChildMessage::Done { outcome, has_grown } => {
                if !has_grown {
                    child.keep();
                }
                return Ok(outcome);
            }
        }
    }
}
