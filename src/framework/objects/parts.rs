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
    /// Each part that the data turn on has an item here, which is the reason if the part is disabled.
    reasons: Vec<Option<Finding>>,
}

impl<'v, 'a> Parts<'v, 'a> {
    pub fn on(view: &'v View<'a>, cluster: Field<'a>) -> Self {
        Self { view, cluster, parts: Vec::new(), reasons: Vec::new() }
    }

    /// Notes a part that the data turn on, and returns whether `disable.integrations` leaves it on.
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
        if is_enabled {
            self.parts.push(Part { integration, managed, duty });
        }
        Ok(())
    }

    /// The target is disabled if every part that the data turn on is.
    pub fn finish(mut self) -> Result<Vec<Part>, NotRunnable> {
        if self.reasons.iter().all(Option::is_some) {
            NotRunnable::if_disabled(self.reasons.pop().flatten())?;
        }
        Ok(self.parts)
    }
}
