//! What a change does wrong in moving targets between qontract-reconcile and trueup. Pure.

use std::collections::BTreeMap;

use rayon::prelude::*;
use smol_str::SmolStr;

use super::{
    adoption::{ManagedBy, Management, Ruling},
    desired_state::DesiredState,
    target::DesiredTarget,
};
use crate::{
    catalog::DisabledEntries,
    config::{ADOPTION_FILE, Role},
    model::{Code, Finding, Place, Target},
};

/// Both sides of a change, each under its own rules.
struct Comparison<'a> {
    before: &'a DesiredState,
    after: &'a DesiredState,
}

impl DesiredState {
    /// Returns the faults by the path of the file that defines the target. Each state must be under its own rules.
    pub fn hand_over_faults_since(&self, base: &Self) -> BTreeMap<SmolStr, Vec<Finding>> {
        let comparison = Comparison { before: base, after: self };
        let written: Vec<_> = self.targets().filter(|target| self.registry.writes(&target.reconciler)).collect();
        let found: Vec<_> = written.into_par_iter().filter_map(|target| comparison.fault(target)).collect();
        let mut faults = BTreeMap::<SmolStr, Vec<Finding>>::new();
        for (file, fault) in found {
            faults.entry(file.clone()).or_default().push(fault.at(&Place { file, line: 1 }));
        }
        faults
    }
}

impl Comparison<'_> {
    /// Returns the path of the file that defines `target`, and what is wrong with its hand-over.
    fn fault(&self, target: &Target) -> Option<(SmolStr, Finding)> {
        let now = self.after.desired(target)?;
        let fault = self
            .abandonment(target, &now)
            .or_else(|| self.revival(target))
            .or_else(|| self.split_chain(target, &now))?;
        Some((self.after.file_of(target)?.clone(), fault))
    }

    /// Finds a target that the change leaves to neither tool by accident.
    fn abandonment(&self, target: &Target, now: &DesiredTarget) -> Option<Finding> {
        let rules = self.after.rules();
        let ruling = rules.ruling(&target.reconciler, &target.name);
        let is_on = rules.is_on(&target.reconciler);
        let is_shadowed_by_rule = ruling.rule.is_some_and(|rule| rule.mode == Role::Shadow);
        // Where trueup would apply the target, the data switch it off for both tools.
        let is_meant = is_shadowed_by_rule || now.is_applied || !is_on || !rules.has_file();
        if is_meant && !ruling.hands_over_saas_file() {
            return None;
        }
        if now.managed_by != ManagedBy::Nobody || self.before.managed_by(target)? == ManagedBy::Nobody {
            return None;
        }
        let cure =
            if is_on { how_to_take_over(now, &ruling) } else { format!("add `{}` to `enabled`", target.reconciler) };
        let finding = Code::HAND_OVER_BROKEN
            .finding(format!("qontract-reconcile is switched off for `{target}`, and trueup would not apply it"));
        Some(finding.help(format!("{cure}; or, if nothing should manage it, add a `shadow` rule to {ADOPTION_FILE}")))
    }

    /// An entry that somebody has disabled for another reason would be deployed again.
    fn revival(&self, target: &Target) -> Option<Finding> {
        let before = self.before.rules().ruling(&target.reconciler, &target.name);
        let after = self.after.rules().ruling(&target.reconciler, &target.name);
        let was_disabled = self.before.desired(target)?.disabled_entries != DisabledEntries::None;
        let is_disabled = self.after.desired(target)?.disabled_entries != DisabledEntries::None;
        let is_newly_handed_over = after.hands_over_saas_file() && !before.names_saas_file();
        if !was_disabled || !is_disabled || !is_newly_handed_over {
            return None;
        }
        let message = format!("`{target}` has an entry that was disabled before its rule came, and would be deployed");
        let cure = "remove that entry; or, if it should be deployed, first merge the rule with `mode = \"shadow\"`";
        Some(Code::HAND_OVER_BROKEN.finding(message).help(cure))
    }

    /// Finds a promotion chain that the change divides between the two tools.
    fn split_chain(&self, target: &Target, now: &DesiredTarget) -> Option<Finding> {
        let is_split = |state: &DesiredState, other: &Target| {
            let managers = [state.managed_by(target), state.managed_by(other)];
            managers.contains(&Some(ManagedBy::Trueup)) && managers.contains(&Some(ManagedBy::Peer))
        };
        let mut others = now.describe().moves_with.into_iter().map(|name| Target::new(&target.reconciler, &name));
        let other = others.find(|other| is_split(self.after, other) && !is_split(self.before, other))?;
        let (ours, theirs) = if now.managed_by == ManagedBy::Trueup { (target, &other) } else { (&other, target) };
        let message = format!(
            "trueup would deploy `{}` and qontract-reconcile `{}`, and neither tool can judge the other's promotions",
            ours.name, theirs.name
        );
        Some(Code::HAND_OVER_BROKEN.finding(message).help("move all saas files of a promotion chain in one commit"))
    }
}

fn how_to_take_over(now: &DesiredTarget, ruling: &Ruling<'_>) -> String {
    if !now.still_on.is_empty() {
        return format!("also list `{}` in `disable.integrations`", now.still_on.join("`, `"));
    }
    match now.disabled_entries {
        DisabledEntries::Some if ruling.names_saas_file() => "set `disable: true` on all of its entries".into(),
        DisabledEntries::All => "add a `take-over` rule whose `saas_file` names its file".into(),
        _ => "add a `take-over` rule for it".into(),
    }
}
