//! A task, and what was read for it under its lease.

use jiff::Timestamp;

use crate::{
    bus::{Head, Lane, Lease, Pause, TargetState, Trigger},
    framework::{DesiredState, DesiredTarget},
    model::{Order, Target},
};

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub target: &'a Target,
    pub lane: Lane,
    pub trigger: Trigger,
    /// The task was put off before, and nothing has woken the target since.
    pub is_repeated: bool,
    /// Its place in the task stream.
    pub sequence: u64,
    pub published: Timestamp,
}

#[derive(Clone)]
pub struct Attempt<'a> {
    pub task: Task<'a>,
    pub lease: &'a Lease,
    pub head: Head,
    pub desired_state: DesiredState,
    /// It is `None` if the head has no such target.
    pub desired: Option<DesiredTarget>,
    /// Whether the target is applied, pauses aside.
    pub writes: bool,
    pub pause: Option<Pause>,
    pub orders: Vec<Order>,
    pub is_first_at_head: bool,
}

impl Attempt<'_> {
    pub fn is_held(&self) -> bool {
        self.pause.is_some() || !self.orders.is_empty()
    }

    /// Tells whether somebody may have mended the target since its last run.
    pub fn brings_news(&self) -> bool {
        let Task { trigger, lane, .. } = self.task;
        let is_deliberate = matches!(trigger, Trigger::Push | Trigger::ServicePush | Trigger::Vault | Trigger::Command);
        self.lease.has_new_task() && (is_deliberate || self.is_first_at_head && lane == Lane::Changes)
    }

    /// Tells whether the task only looks for drift, without any reason to expect some.
    pub fn is_routine_check(&self) -> bool {
        self.task.lane == Lane::Resync && self.task.trigger != Trigger::Command
    }

    /// Tells whether nothing new has caused the task: it is a resync, a retry or a recheck.
    pub fn repeats_last_run(&self) -> bool {
        matches!(self.task.trigger, Trigger::Resync | Trigger::Probe) || self.task.is_repeated && !self.is_first_at_head
    }

    /// Tells whether a whole run has begun after this routine or watch task was stored, and has left nothing to do.
    pub fn is_overtaken(&self, last: &TargetState) -> bool {
        let is_at_rest = last.run.next.is_none() && last.run.failures == 0 && self.lease.failures() == 0;
        // The time counts too, since the numbers start again if the task stream is made anew.
        let is_older = self.task.sequence < last.run.covers_tasks_before && self.task.published < last.at;
        let only_asks_for_a_look = self.is_routine_check() || self.task.trigger == Trigger::Watch;
        only_asks_for_a_look && !self.is_first_at_head && is_at_rest && is_older
    }
}
