//! The health of one object. Pure.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use super::{cause::Cause, live::Live, pods};

pub enum Health {
    Healthy,
    /// Somebody has paused the rollout, and what runs is sound.
    Paused,
    Failed(Cause),
    /// The object's own controller says that the rollout has run out of time.
    TimedOut(Cause),
    UnderWay(Progress),
}

pub struct Progress {
    /// What the rollout waits for. It is reported if the rollout runs out of time.
    pub obstacle: Cause,
    pub since: Timestamp,
    /// There is no limit here if the object's own controller keeps the time.
    pub limit: Option<SignedDuration>,
}

impl Progress {
    pub fn of(live: &Live, minutes: i64, obstacle: impl Into<Cause>) -> Self {
        Self { obstacle: obstacle.into(), since: live.changed(), limit: Some(SignedDuration::from_mins(minutes)) }
    }

    /// A workload that has long been healthy gets its whole time for a pod that has just been replaced.
    pub fn with_pods(self, pods: &[&Pod]) -> Self {
        let unready =
            pods.iter().filter_map(|pod| Some((pods::unready_since(pod)?, pod))).min_by_key(|(since, _)| *since);
        let Some((since, pod)) = unready else { return self };
        Self { obstacle: pods::obstacle(pod).unwrap_or(self.obstacle), since: self.since.max(since), ..self }
    }
}

/// Parses a positive duration such as `90s`, `PT5M`, or a number of seconds.
pub fn duration(text: &str) -> Option<SignedDuration> {
    let text = text.trim();
    let duration = match text.parse() {
        Ok(duration) => duration,
        Err(_) => SignedDuration::from_secs(text.parse().ok()?),
    };
    Some(duration).filter(SignedDuration::is_positive)
}
