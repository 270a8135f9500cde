//! What the data's switches say about the peer, qontract-reconcile, for one target. Pure.

use super::adoption::Ruling;
use crate::{
    catalog::{DisabledEntries, PeerSwitches, Switches},
    config::Role,
};

/// Decides whether the switches that stop the peer also stop trueup.
pub(super) fn peer_switches(ruling: &Ruling<'_>, can_take_over: bool) -> PeerSwitches {
    if ruling.role != Role::TakeOver || !can_take_over {
        PeerSwitches::Obeyed
    } else if ruling.names_saas_file() {
        PeerSwitches::IgnoredWithEntries
    } else {
        PeerSwitches::Ignored
    }
}

/// How far the data have switched the peer off for a target.
pub(super) struct Peer {
    switches: PeerSwitches,
    disabled_entries: DisabledEntries,
    integrations_off: Vec<&'static str>,
    integrations_on: Vec<&'static str>,
}

impl Peer {
    /// `found` holds what the reconciler met while it read the target.
    pub fn new(switches: PeerSwitches, found: &Switches) -> Self {
        Self {
            switches,
            disabled_entries: found.disabled_entries,
            integrations_off: found.integrations(true),
            integrations_on: found.integrations(false),
        }
    }

    pub fn first_integration_off(&self) -> Option<&'static str> {
        self.integrations_off.first().copied()
    }

    /// Whether the peer's switches turn off at least a part of the target for trueup too.
    pub fn switches_trueup_off(&self) -> bool {
        self.switches == PeerSwitches::Obeyed && self.has_integration_off()
    }

    /// Whether a `take-over` rule applies, and the data have switched off at least a part of the peer's work.
    pub fn is_taken_over(&self) -> bool {
        self.switches != PeerSwitches::Obeyed && (self.has_handed_over_all_entries() || self.has_integration_off())
    }

    /// Whether the peer no longer does all of the target's work.
    pub fn is_stopped(&self, ruling: &Ruling<'_>) -> bool {
        match self.disabled_entries {
            DisabledEntries::All => true,
            DisabledEntries::Some => ruling.hands_over_saas_file() || self.has_integration_off(),
            DisabledEntries::None => self.has_integration_off(),
        }
    }

    /// Returns the integrations that must also be switched off before a take-over is complete.
    pub fn into_still_on(self) -> Vec<&'static str> {
        if self.has_handed_over_all_entries() { Vec::new() } else { self.integrations_on }
    }

    fn has_integration_off(&self) -> bool {
        !self.integrations_off.is_empty()
    }

    fn has_handed_over_all_entries(&self) -> bool {
        self.switches == PeerSwitches::IgnoredWithEntries && self.disabled_entries == DisabledEntries::All
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_take_over_needs_a_rule_and_a_switch() {
        use DisabledEntries as Entries;
        use PeerSwitches::{Ignored, IgnoredWithEntries, Obeyed};
        for (case, switches, disabled_entries, integrations_off, is_taken_over, switches_trueup_off) in [
            ("neither", Obeyed, Entries::None, vec![], false, false),
            ("only a switch", Obeyed, Entries::None, vec!["a"], false, true),
            ("only a rule", Ignored, Entries::None, vec![], false, false),
            ("both", Ignored, Entries::None, vec!["a"], true, false),
            ("the rule names no saas file", Ignored, Entries::All, vec![], false, false),
            ("some entries are disabled", IgnoredWithEntries, Entries::Some, vec![], false, false),
            ("all entries are disabled", IgnoredWithEntries, Entries::All, vec![], true, false),
        ] {
            let peer = Peer { switches, disabled_entries, integrations_off, integrations_on: Vec::new() };
            assert_eq!(peer.is_taken_over(), is_taken_over, "{case}");
            assert_eq!(peer.switches_trueup_off(), switches_trueup_off, "{case}");
        }
    }
}
