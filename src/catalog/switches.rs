//! `disable.integrations`, where a name switches off one of our reconcilers or one of qontract-reconcile's integrations.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use smol_str::SmolStr;

use super::Field;
use crate::model::{Code, Finding};

/// What `disable.integrations` listed before the repository had any `take-over` rule: the `name` of each cluster,
/// organization or account, with an integration. Those names mean that nothing should manage it.
pub type OldSwitches = BTreeSet<(SmolStr, SmolStr)>;

/// What the names of qontract-reconcile's integrations mean to one target. Its reconciler's own name always stops it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum PeerSwitches {
    /// The names switch off both tools.
    #[default]
    Obeyed,
    /// The names are meant for qontract-reconcile alone.
    Ignored,
    /// The names are meant for qontract-reconcile alone, and so is `disable: true` on an entry of a saas file.
    IgnoredWithEntries,
}

/// How many of a target's entries have `disable: true`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DisabledEntries {
    #[default]
    None,
    Some,
    All,
}

#[derive(Clone, Default)]
pub struct Switches {
    reconciler: Option<&'static str>,
    pub(super) peers: PeerSwitches,
    old: Option<Arc<OldSwitches>>,
    pub disabled_entries: DisabledEntries,
    /// Each integration that was asked about, and whether some file disables it.
    asked: BTreeMap<&'static str, bool>,
}

impl Switches {
    pub fn new(reconciler: &'static str, peers: PeerSwitches, old: Option<Arc<OldSwitches>>) -> Self {
        Self { reconciler: Some(reconciler), peers, old, ..Self::default() }
    }

    /// Returns switches under which a target shows what it would want if nothing switched it off.
    pub fn all_ignored() -> Self {
        Self { peers: PeerSwitches::Ignored, ..Self::default() }
    }

    /// Returns switches that also ignore `disable: true` on entries, for a saas file that is handed over.
    pub fn all_ignored_with_entries() -> Self {
        Self { peers: PeerSwitches::IgnoredWithEntries, ..Self::default() }
    }

    /// The integrations that were asked about, and are off or on.
    pub fn integrations(&self, are_off: bool) -> Vec<&'static str> {
        self.asked.iter().filter(|(_, is_off)| **is_off == are_off).map(|(name, _)| *name).collect()
    }

    /// Returns the reason to stop, if the names that `file` has `listed` give one.
    pub(super) fn judge(
        &mut self,
        file: Field<'_>,
        listed: &[Field<'_>],
        integration: Option<&'static str>,
    ) -> Result<Option<Finding>, Finding> {
        let own = self.reconciler.filter(|own| Some(*own) != integration);
        let names: Vec<&str> = own.into_iter().chain(integration).collect();
        let mut reason = None;
        if let Some(integration) = integration {
            self.asked.entry(integration).or_default();
        }
        for item in listed {
            let Some(name) = item.among(&names)? else { continue };
            let names_peer = integration == Some(name);
            if names_peer {
                self.asked.insert(name, true);
            }
            let disabled = |remark: &str| {
                Code::DISABLED.finding(format!("`disable.integrations` lists `{name}`{remark}")).at(&item.place())
            };
            if !names_peer || self.peers == PeerSwitches::Obeyed {
                reason = Some(disabled(""));
            } else if self.is_old(file, name) {
                let cure =
                    "if trueup should manage it, add a `take-over` rule whose `target` names it without a wildcard";
                reason = Some(disabled(", and did so before any rule, so that is no hand-over").help(cure));
            }
        }
        Ok(reason)
    }

    fn is_old(&self, file: Field<'_>, integration: &str) -> bool {
        let Some(old) = self.old.as_ref() else { return false };
        file.name("name").is_ok_and(|name| old.contains(&(name, integration.into())))
    }
}
