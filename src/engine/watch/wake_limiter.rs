//! Paces the wake-ups of each target, since every one cancels a retry delay. None is dropped; late ones merge.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{bus::Lane, model::Target};

const BURST: u32 = 30;
/// This long lies between two wake-ups, once the burst is used up.
const PACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct WakeLimiter {
    /// When a target will have its whole burst back.
    refilled_at: HashMap<Target, Instant>,
    pending: HashMap<Target, (Instant, Lane)>,
}

impl WakeLimiter {
    pub fn wake(&mut self, target: &Target, lane: Lane, now: Instant) {
        if let Some((_, pending)) = self.pending.get_mut(target) {
            if lane == Lane::Changes {
                *pending = lane;
            }
            return;
        }
        let refilled_at = self.refilled_at.entry(target.clone()).or_insert(now);
        *refilled_at = (*refilled_at).max(now) + PACE;
        let wait = (*refilled_at - now).saturating_sub(PACE * BURST);
        self.pending.insert(target.clone(), (now + wait, lane));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.pending.values().map(|(due, _)| *due).min()
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<(Lane, Target)> {
        self.refilled_at.retain(|_, refilled_at| *refilled_at > now);
        self.pending.extract_if(|_, (due, _)| *due <= now).map(|(target, (_, lane))| (lane, target)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_target_is_paced_and_its_last_wake_up_is_kept() {
        let mut wake_limiter = WakeLimiter::default();
        let start = Instant::now();
        let [noisy, quiet] = ["noisy", "quiet"].map(|name| Target::new("r", name));
        let mut woken = 0;
        for tick in 0..500 {
            let now = start + Duration::from_millis(10 * tick);
            wake_limiter.wake(&noisy, Lane::Changes, now);
            woken += wake_limiter.take_due(now).len();
        }
        assert_eq!(woken, 34);

        let now = start + Duration::from_millis(4995);
        wake_limiter.wake(&quiet, Lane::Resync, now);
        assert_eq!(wake_limiter.take_due(now), [(Lane::Resync, quiet)]);
        assert_eq!(wake_limiter.take_due(wake_limiter.next_due().unwrap()), [(Lane::Changes, noisy)]);
    }
}
