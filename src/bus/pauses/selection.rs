//! Which targets a command is meant for.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    config::Pattern,
    model::{Activity, ActivityKind, Target, always_quoted},
};

/// A set of targets, as the flags of a command select them. An empty part selects everything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub only: BTreeSet<String>,
    pub target: Option<Pattern>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apps: Option<Apps>,
}

/// The apps whose name matches, with the targets that they had when they were selected.
#[derive(Clone, Serialize, Deserialize)]
pub struct Apps {
    pub glob: Pattern,
    pub targets: BTreeSet<Target>,
}

impl Selection {
    pub fn exactly(target: &Target) -> Self {
        let name = globset::escape(&target.name).parse().ok();
        Self { only: [target.reconciler.to_string()].into(), target: name, apps: None }
    }

    /// Returns the record of something that was done to these targets.
    pub fn activity(&self, kind: ActivityKind, by: &str) -> Activity {
        Activity {
            only: self.only.iter().cloned().collect(),
            target: self.target.as_ref().map(|glob| glob.as_str().into()),
            app: self.app_glob().map(String::from),
            ..Activity::new(kind, by)
        }
    }

    /// Returns the activity's selection, except for its apps, whose targets an activity does not keep.
    pub fn of_activity(activity: &Activity) -> Self {
        Self {
            only: activity.only.iter().cloned().collect(),
            target: activity.target.as_ref().and_then(|glob| glob.parse().ok()),
            apps: None,
        }
    }

    fn app_glob(&self) -> Option<&str> {
        self.apps.as_ref().map(|apps| apps.glob.as_str())
    }

    pub fn is_everything(&self) -> bool {
        let has_all_names = self.target.as_ref().is_none_or(|glob| glob.as_str().bytes().all(|byte| byte == b'*'));
        self.only.is_empty() && self.apps.is_none() && has_all_names
    }

    pub fn includes(&self, target: &Target) -> bool {
        (self.only.is_empty() || self.only.contains(&*target.reconciler))
            && self.target.as_ref().is_none_or(|glob| glob.covers(&target.name))
            && self.apps.as_ref().is_none_or(|apps| apps.targets.contains(target))
    }

    /// Whether all that `other` selects is plainly selected by this too.
    pub fn covers(&self, other: &Self) -> bool {
        let has_reconcilers = self.only.is_empty() || !other.only.is_empty() && other.only.is_subset(&self.only);
        has_reconcilers && self.covers_names_of(other)
    }

    fn covers_names_of(&self, other: &Self) -> bool {
        if self.apps.is_some() && self.app_glob() != other.app_glob() {
            return false;
        }
        let Some(own) = &self.target else { return true };
        let theirs = other.target.as_ref().map_or("*", Pattern::as_str);
        // Our `?` would match their `*`, which stands for more than one letter.
        let can_be_compared = !own.as_str().contains(['?', '[']) || !theirs.contains(['*', '?', '[', '{']);
        own.as_str() == theirs || can_be_compared && own.covers(theirs)
    }

    pub(super) fn has_more_names_than(&self, other: &Self) -> bool {
        self.covers_names_of(other) && !other.covers_names_of(self)
    }

    pub fn described(&self) -> String {
        self.activity(ActivityKind::Unknown, "").scope()
    }
}

/// A selection is shown as the flags that make it.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for name in &self.only {
            write!(f, " --only {name}")?;
        }
        if let Some(glob) = &self.target {
            write!(f, " --target {}", always_quoted(glob.as_str()))?;
        }
        if let Some(glob) = self.app_glob() {
            write!(f, " --app {}", always_quoted(glob))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(only: &[&str], glob: Option<&str>) -> Selection {
        let only = only.iter().map(|name| name.to_string()).collect();
        Selection { only, target: glob.and_then(|glob| glob.parse().ok()), apps: None }
    }

    #[test]
    fn a_selection_covers_another_only_if_that_plainly_selects_no_more() {
        for (own, other, expected) in [
            (selection(&[], None), selection(&["deploy"], Some("prod")), true),
            (selection(&["deploy"], None), selection(&[], None), false),
            (selection(&["deploy", "resources"], None), selection(&["deploy"], None), true),
            (selection(&[], Some("prod")), selection(&[], Some("prod/shop")), true),
            (selection(&[], Some("prod/shop")), selection(&[], Some("prod")), false),
            (selection(&[], Some("pro?")), selection(&[], Some("pro*")), false),
        ] {
            assert_eq!(own.covers(&other), expected, "{own} over{other}");
        }
    }
}
