//! A change that goes out in waves, as the page draws it. Pure.

use serde::Serialize;

use super::paging::keep_first;
use crate::waves::{Member, MemberState, Rollout};

const MAX_NAMED: usize = 50;

#[derive(Serialize)]
pub struct RolloutCard<'a> {
    app: &'a str,
    summary: String,
    pub is_halted: bool,
    /// The waves that have begun, and then one without a number for the namespaces that wait.
    waves: Vec<Wave<'a>>,
    commands: Vec<String>,
}

#[derive(Serialize)]
struct Wave<'a> {
    number: Option<u32>,
    members: Vec<&'a Member>,
    more: usize,
}

impl<'a> From<&'a Rollout> for RolloutCard<'a> {
    fn from(rollout: &'a Rollout) -> Self {
        let wave = |number: Option<u32>| {
            let affected = rollout.members.iter().filter(|member| member.standing != MemberState::Skipped);
            let mut members = Vec::from_iter(affected.filter(|member| member.wave == number));
            let more = keep_first(&mut members, MAX_NAMED);
            (!members.is_empty()).then_some(Wave { number, members, more })
        };
        let is_halted = rollout.halt.is_some();
        Self {
            app: &rollout.owner.app,
            summary: rollout.summary(),
            is_halted,
            waves: (1..=rollout.wave).map(Some).chain([None]).filter_map(wave).collect(),
            commands: rollout.commands().into_iter().map(|(_, command)| command).collect(),
        }
    }
}
