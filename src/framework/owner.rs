//! Which app a target belongs to, and how it relates to other targets. This is looked up for each report, so a change
//! to it runs nothing.

use super::{DesiredState, NotRunnable, adoption::Management};
use crate::{
    catalog::{Entry, Field, Schema, View},
    model::{Owner, Target, clipped},
};

const MAX_NAME_BYTES: usize = 200;

impl DesiredState {
    pub fn owner(&self, target: &Target) -> Option<Owner> {
        let view = View::new(self.catalog());
        let file = self.defining_files(target).first().copied();
        let app = match file {
            Some(file) => field_at(&view, file, &["app"])?,
            None => self.app_mentioned_in(&target.name)?,
        };
        let own_channel = file.and_then(|file| field_at(&view, file, &["slack", "channel"]));
        let channel = own_channel
            .or_else(|| field_at(&view, app, &["escalationPolicy", "channels", "slackUserGroup", "channels"]));
        Some(Owner {
            app: text(field_at(&view, app, &["name"])?)?,
            slack_channel: channel.and_then(text),
            hears_of_deploys: own_channel.is_some(),
        })
    }

    /// The reconciler that applies what `target` only looks at.
    pub fn writer_of(&self, target: &Target) -> Option<&'static str> {
        let writer = self.registry.info(&target.reconciler)?.follows.filter(|writer| self.rules().is_on(writer))?;
        let written = self.desired(&Target::new(writer, &target.name))?;
        let is_disabled = matches!(written.state, Err(NotRunnable::Disabled(_)));
        if written.is_applied && !is_disabled { Some(writer) } else { None }
    }

    /// Tells whether the target's report can be derived from that of its writer.
    pub fn is_derived(&self, target: &Target) -> bool {
        self.registry.info(&target.reconciler).is_some_and(|info| info.derive.is_some())
    }

    /// Returns the targets of lower layers that trueup applies in the namespace of `target`.
    pub fn prerequisites(&self, target: &Target) -> Vec<&Target> {
        let layer = |target: &Target| self.registry.info(&target.reconciler).map(|info| info.layer);
        let is_in_namespace = |target: &Target| self.registry.cluster_of(target).is_some() && target.name.contains('/');
        if !is_in_namespace(target) {
            return Vec::new();
        }
        let mut lower = self.targets_in(target.namespace_path());
        lower.retain(|other| is_in_namespace(other) && layer(other) < layer(target));
        lower.retain(|other| self.is_applied(other));
        lower
    }

    /// The first app whose path stands in a file that cannot be read.
    fn app_mentioned_in(&self, path: &str) -> Option<Field<'_>> {
        let Entry::Unreadable(file) = self.catalog().get(path)? else { return None };
        file.mentions.iter().flatten().find_map(|reference| match self.catalog().get(&format!("data{reference}"))? {
            Entry::Document(app) if app.schema == Schema::APP.0 => Some(app.root()),
            _ => None,
        })
    }
}

/// Returns the field at the end of `keys`. On the way it follows references, and takes the first item of each list.
pub(super) fn field_at<'a>(view: &View<'a>, from: Field<'a>, keys: &[&str]) -> Option<Field<'a>> {
    let mut field = from;
    for key in keys {
        field = field.get(key)?;
        if let Some(items) = field.items() {
            field = *items.first()?;
        }
        if field.reference().is_some() {
            field = view.follow_any(field).ok()?;
        }
    }
    Some(field)
}

fn text(field: Field<'_>) -> Option<String> {
    field.read::<&str>().ok().map(|text| clipped(text.into(), MAX_NAME_BYTES))
}
