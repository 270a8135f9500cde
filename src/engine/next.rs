//! What becomes of a task.

use std::time::Duration;

use jiff::Timestamp;

pub enum Next {
    Done,
    Again(Duration),
    /// It was not run, so its count of failures stands.
    NotNow(Duration),
    /// Again, after a delay that grows with each failure in a row.
    Retry,
    /// The same, with the delay already chosen.
    RetryIn(Duration),
    /// It has failed, and a probe will wake it.
    Parked,
    /// It was not run, since it kills its workers. Only news brings it back.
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

    /// For a task of the workers with another policy. A steady delay would keep in step with the pulls, and bring it
    /// back to this worker every time.
    pub fn for_another_worker() -> Self {
        Self::NotNow(Duration::from_secs_f64(0.1 + fastrand::f64()))
    }
}
