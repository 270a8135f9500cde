//! The slots that bound how many runs go on at once, in all and on one cluster. Runs get them in the order of asking.
//!
//! A run that waits long for some other service lends its slots out. So a registry that hangs holds up only the runs
//! that need it. The clients say when they wait, which keeps that out of every reconciler.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(1);
/// A run waits only this long for a service that already keeps another run waiting.
const SHORT_PATIENCE: Duration = Duration::from_millis(20);
/// A run may hold a lock that the runs in the slots wait for. So after this long it goes on without a slot.
const LONGEST_RETURN: Duration = Duration::from_secs(10);

/// Each run that has stepped aside still holds its lease and all that it has read.
static ASIDE: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(512)));
/// How many requests to each service have outlasted [`PATIENCE`], and are still unanswered.
static OVERDUE: LazyLock<Mutex<HashMap<String, usize>>> = LazyLock::new(Mutex::default);

tokio::task_local! {
    static SLOT: Arc<Slot>;
}

pub struct Slot {
    /// The pools that the slot is taken from, with the narrowest first.
    pools: Vec<Arc<Semaphore>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    permits: Vec<OwnedSemaphorePermit>,
    /// How many of the run's requests are being waited for aside.
    waits: usize,
}

impl Slot {
    /// `permits` has one of each pool, the narrowest first.
    pub fn new(permits: Vec<OwnedSemaphorePermit>) -> Self {
        let pools = permits.iter().map(|permit| permit.semaphore().clone()).collect();
        Self { pools, state: Mutex::new(State { permits, waits: 0 }) }
    }

    pub async fn run<T>(self, work: impl Future<Output = T>) -> T {
        SLOT.scope(Arc::new(self), work).await
    }

    fn step_aside(&self) -> Option<Aside<'_>> {
        let room = ASIDE.clone().try_acquire_owned().ok()?;
        let mut state = lock(&self.state);
        state.waits += 1;
        state.permits.clear();
        Some(Aside { slot: self, _room: room })
    }

    async fn come_back(&self) {
        if lock(&self.state).waits > 0 {
            return;
        }
        let take_all = async {
            let mut permits = Vec::new();
            for pool in &self.pools {
                permits.extend(pool.clone().acquire_owned().await);
            }
            permits
        };
        let permits = timeout(LONGEST_RETURN, take_all).await.unwrap_or_default();
        let mut state = lock(&self.state);
        if state.waits == 0 {
            state.permits = permits;
        }
    }
}

struct Aside<'a> {
    slot: &'a Slot,
    _room: OwnedSemaphorePermit,
}

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        lock(&self.slot.state).waits -= 1;
    }
}

struct Overdue<'a>(&'a str);

impl<'a> Overdue<'a> {
    fn new(service: &'a str) -> Self {
        *lock(&OVERDUE).entry(service.into()).or_default() += 1;
        Self(service)
    }
}

impl Drop for Overdue<'_> {
    fn drop(&mut self) {
        lock(&OVERDUE).retain(|service, count| {
            if service == self.0 {
                *count -= 1;
            }
            *count > 0
        });
    }
}

/// Waits for a request, and lends the run's slot out if that takes long. Every request to a service other than the
/// run's own cluster goes through here.
pub async fn waiting_for<T>(service: &str, request: impl Future<Output = T>) -> T {
    let mut request = Box::pin(request);
    let Ok(slot) = SLOT.try_with(Arc::clone) else { return request.await };
    let is_slow = lock(&OVERDUE).contains_key(service);
    let patience = if is_slow { SHORT_PATIENCE } else { PATIENCE };
    if let Ok(answer) = timeout(patience, &mut request).await {
        return answer;
    }
    let overdue = if is_slow { None } else { Some(Overdue::new(service)) };
    let Some(aside) = slot.step_aside() else { return request.await };
    let answer = request.await;
    drop(aside);
    drop(overdue);
    slot.come_back().await;
    answer
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_run_lends_its_slot_while_it_waits_and_takes_it_again() {
        let pool = Arc::new(Semaphore::new(1));
        let slot = Slot::new(vec![pool.clone().acquire_owned().await.unwrap()]);
        let (answer, answered) = oneshot::channel();
        let run = slot.run(async {
            waiting_for("a registry", answered).await.unwrap();
            pool.available_permits()
        });
        let other = async {
            let _borrowed = pool.acquire().await.unwrap();
            answer.send(()).unwrap();
        };
        assert_eq!(tokio::join!(run, other).0, 0);
        assert_eq!(pool.available_permits(), 1);
    }
}
