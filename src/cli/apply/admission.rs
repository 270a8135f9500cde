//! Whether one run of `apply` may replace pods.

use std::sync::OnceLock;

use crate::{
    framework::Proposal,
    model::{Code, Finding},
    waves::Pods,
};

pub struct Admission {
    is_open: bool,
    /// The pods that the run has asked to replace.
    pub asked: OnceLock<Pods>,
}

impl Admission {
    pub fn new(is_open: bool) -> Self {
        Self { is_open, asked: OnceLock::new() }
    }

    pub(super) fn objection(&self, proposal: Proposal<'_>) -> Option<Finding> {
        let pods = &proposal.disruption?.pods;
        self.asked.get_or_init(|| pods.clone());
        if self.is_open {
            return None;
        }
        Some(Code::WAVE_WAITING.finding("it replaces pods, so it waits for its wave"))
    }
}
