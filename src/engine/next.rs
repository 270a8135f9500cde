//! What becomes of a task.

use std::time::Duration;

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
}

impl Next {
    /// For a task of the workers with another policy. A steady delay would keep in step with the pulls, and bring it
    /// back to this worker every time.
    pub fn for_another_worker() -> Self {
        Self::NotNow(Duration::from_secs_f64(0.1 + fastrand::f64()))
    }
}
