//! Which parts of a target are on, by the keys of its file and by `disable.integrations`.

use super::scope::{Duty, Part};
use crate::{
    appdata::Managed,
    catalog::{Field, View},
    framework::NotRunnable,
    k8s::marks::Integration,
    model::Finding,
};

/// Asks about each part in turn. Only those that the data turn on decide whether the target is disabled or taken over.
pub struct Parts<'v, 'a> {
    view: &'v View<'a>,
    cluster: Field<'a>,
    parts: Vec<Part>,
    /// For each part that the data turn on, why it is disabled.
    reasons: Vec<Option<Finding>>,
}

impl<'v, 'a> Parts<'v, 'a> {
    pub fn on(view: &'v View<'a>, cluster: Field<'a>) -> Self {
        Self { view, cluster, parts: Vec::new(), reasons: Vec::new() }
    }

    /// For a part that the data turn on. Returns whether it is not disabled.
    pub fn is_enabled(&mut self, integration: &'static str) -> Result<bool, Finding> {
        let reason = self.view.disables(self.cluster, Some(integration))?;
        self.reasons.push(reason.clone());
        Ok(reason.is_none())
    }

    pub fn add(&mut self, integration: Integration, managed: Managed, duty: Duty) -> Result<(), Finding> {
        let is_enabled = if duty.writes() {
            self.is_enabled(integration.name)?
        } else {
            !self.view.would_disable(self.cluster, integration.name)
        };
        self.parts.extend(is_enabled.then_some(Part { integration, managed, duty }));
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Part>, NotRunnable> {
        let all_off: Option<Vec<Finding>> = self.reasons.into_iter().collect();
        NotRunnable::if_disabled(all_off.and_then(|mut reasons| reasons.pop()))?;
        Ok(self.parts)
    }
}
