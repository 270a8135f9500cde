//! `disable.integrations`, where a name switches off one of our reconcilers or one of qontract-reconcile's integrations.

use std::collections::BTreeMap;

use super::Field;
use crate::model::{Code, Finding};

/// What the names of qontract-reconcile's integrations mean to one target. Its reconciler's own name always stops it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum PeerSwitches {
    /// They switch off both tools.
    #[default]
    Obeyed,
    /// They are meant for qontract-reconcile alone.
    Ignored,
}

#[derive(Clone, Default)]
pub struct Switches {
    reconciler: Option<&'static str>,
    peers: PeerSwitches,
    /// Each integration that was asked about, and whether some file disables it.
    asked: BTreeMap<&'static str, bool>,
}

impl Switches {
    pub fn new(reconciler: &'static str, peers: PeerSwitches) -> Self {
        Self { reconciler: Some(reconciler), peers, asked: BTreeMap::new() }
    }

    /// For learning what a target would want if nothing switched it off.
    pub fn all_ignored() -> Self {
        Self { peers: PeerSwitches::Ignored, ..Self::default() }
    }

    /// The integrations that were asked about, and are off or on.
    pub fn integrations(&self, are_off: bool) -> Vec<&'static str> {
        self.asked.iter().filter(|(_, is_off)| **is_off == are_off).map(|(name, _)| *name).collect()
    }

    /// The reason to stop, if `listed` gives one.
    pub(super) fn judge(
        &mut self,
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
            let peer = integration.filter(|integration| *integration == name);
            self.asked.extend(peer.map(|integration| (integration, true)));
            if peer.is_none() || self.peers == PeerSwitches::Obeyed {
                reason =
                    Some(Code::DISABLED.finding(format!("`disable.integrations` lists `{name}`")).at(&item.place()));
            }
        }
        Ok(reason)
    }
}
