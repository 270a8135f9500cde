//! What becomes of a task.

use std::time::Duration;

use jiff::Timestamp;

pub enum Next {
    Done,
    /// The task has not failed, and comes again after the delay.
    Again(Duration),
    /// The task was not run, so its count of failures stands.
    NotNow(Duration),
    /// The task has failed, and comes again after a delay that grows with each failure in a row.
    Retry,
    /// The task has failed, and comes again after this delay.
    RetryIn(Duration),
    /// The task has failed, and a probe will wake it.
    Parked,
    /// The task was not run, since it kills its workers. Only news brings it back.
    GivenUp,
}

impl Next {
    /// A task that has not failed comes again at `due`, unless it comes sooner anyway.
    pub fn no_later_than(self, due: Option<Timestamp>) -> Self {
        let Some(due) = due else { return self };
        let left = Timestamp::now().duration_until(due).try_into().unwrap_or_default();
        match self {
            Self::Done => Self::Again(left),
            Self::Again(delay) => Self::Again(delay.min(left)),
            other => other,
        }
    }

    /// Leaves a task to the workers with another policy. A steady delay would keep in step with the pulls, and bring it
    /// back to this worker every time.
    pub fn for_another_worker() -> Self {
        Self::NotNow(Duration::from_secs_f64(0.1 + fastrand::f64()))
    }
}
