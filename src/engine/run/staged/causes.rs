//! Which changes a plan brings, and which targets each of them may affect.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use futures::future::try_join_all;

use super::stage::{Pass, Stage};
use crate::{
    bus::{Generation, Lane},
    engine::run::pushes::Affected,
    framework::{Proposal, Topic},
    model::{HeldVersions, Push, Release, Repository, Target},
    waves::{Basis, Cause, Disruption, Kept},
};

/// The pushes that have affected a target are looked for among this many heads.
const MAX_HEADS: u64 = 100;

/// A change, with the targets of any app that it has affected, if its ledgers name them.
pub struct FoundCause {
    pub cause: Cause,
    affected: Vec<Target>,
}

impl From<Cause> for FoundCause {
    fn from(cause: Cause) -> Self {
        Self { cause, affected: Vec::new() }
    }
}

impl Stage<'_> {
    /// Returns the changes that the plan brings. There is at least one, unless the plan only carries out a rollback.
    pub(super) async fn causes(
        &self,
        pass: &Pass,
        proposal: Proposal<'_>,
        disruption: &Disruption,
    ) -> Result<Vec<FoundCause>> {
        let Some(kept) = &self.staging.kept else { return Ok(vec![Cause::Unknown.into()]) };
        let basis = Basis::written(self.began, pass.data.head, proposal.facts, &pass.held_versions);
        let mut found = Vec::new();
        if let Some(push) = self.newest_missing_push(kept, pass).await? {
            found.push(push);
        }
        let new_releases = proposal.facts.releases.iter().filter(|release| disruption.entries.contains(&release.entry));
        found.extend(new_releases.filter_map(|release| service_push(release, kept)).map(FoundCause::from));
        found.extend(rotations(&kept.basis, &basis, &pass.held_versions).into_iter().map(FoundCause::from));
        if found.is_empty() {
            // An entry of Vault that has no versions may have changed unnoticed.
            let unversioned = basis.vault.iter().filter(|(_, version)| **version == 0);
            found.extend(unversioned.map(|(path, _)| Cause::Vault { path: path.clone(), version: 0 }.into()));
        }
        if found.is_empty() && pass.undo.is_empty() {
            found.push(Cause::Other.into());
        }
        // Several entries may follow one branch.
        let mut distinct: Vec<FoundCause> = Vec::new();
        for one in found {
            if distinct.iter().all(|known| known.cause != one.cause) {
                distinct.push(one);
            }
        }
        Ok(distinct)
    }

    /// Returns the newest push to the data that the target lacks, with all that it and the earlier ones have affected.
    async fn newest_missing_push(&self, kept: &Kept, pass: &Pass) -> Result<Option<FoundCause>> {
        let known = self.staging.owed_since.unwrap_or(kept.basis.head);
        let has_the_data = self.staging.owed_since.is_none() && pass.data.desired == kept.desired;
        if pass.data.head <= known || has_the_data {
            return Ok(None);
        }
        let oldest = known.max(pass.data.head.saturating_sub(MAX_HEADS)) + 1;
        let lookups = (oldest..=pass.data.head).map(|number| self.push_if_affecting(number));
        let pushes = Vec::from_iter(try_join_all(lookups).await?.into_iter().flatten());
        let Some((newest, _)) = pushes.last() else { return Ok(None) };
        let affected = BTreeSet::from_iter(pushes.iter().flat_map(|(_, affected)| &affected.targets));
        Ok(Some(FoundCause { cause: newest.clone(), affected: affected.into_iter().cloned().collect() }))
    }

    /// Returns the push that made the head of that number, if it has affected the target.
    async fn push_if_affecting(&self, number: u64) -> Result<Option<(Cause, Arc<Affected>)>> {
        let generation = Generation { number, ..self.head.generation.clone() };
        let Some(ledger) = self.bus.ledger_of(&generation).await? else { return Ok(None) };
        if ledger.lane != Lane::Changes {
            return Ok(None);
        }
        let affected = self.large_pushes.affected_by(self.bus, &ledger).await?;
        if !affected.includes(self.target) {
            return Ok(None);
        }
        Ok(Some((Cause::Data { head: number, commit: ledger.summary.commit }, affected)))
    }

    /// Returns the targets of this app that the change may affect. The run's own target comes last.
    pub(super) fn audience(&self, FoundCause { cause, affected }: &FoundCause) -> Vec<Target> {
        let woken_by = |topics: &[Topic]| self.desired_state.woken_by(topics, &self.head.reconcilers);
        let mut targets = match cause {
            Cause::Data { .. } => affected.clone(),
            Cause::Service { url, branch, .. } => {
                let reference = format!("refs/heads/{branch}");
                let repository = Some(Repository::Url(url.clone()));
                let push = Push { reference, after: None, repository };
                woken_by(&Topic::of_push(&push))
            }
            Cause::Vault { path, .. } => woken_by(&[Topic::vault(path)]),
            Cause::Other | Cause::Unknown => self.desired_state.targets().cloned().collect(),
        };
        // The owner is asked first, since it is far cheaper to find than the desired state.
        let is_of_app = |target: &Target| {
            self.desired_state.owner(target).is_some_and(|owner| owner.app == self.owner.app)
                && self.desired_state.staged_app(target).is_some()
        };
        targets.retain(|target| {
            target != self.target && self.head.reconcilers.contains(&target.reconciler) && is_of_app(target)
        });
        targets.push(self.target.clone());
        targets
    }
}

/// Returns the push that has moved the release's branch away from the commit that the target has.
fn service_push(release: &Release, kept: &Kept) -> Option<Cause> {
    let commit = &release.wanted.as_ref()?.commit;
    let kept_commit = kept.basis.commits.get(&release.entry)?;
    if release.has_commit_ref() || kept_commit == commit {
        return None;
    }
    Some(Cause::Service { url: release.url.clone(), branch: release.reference.clone(), commit: commit.clone() })
}

/// Returns the entries of Vault whose version differs from the kept one. A return to a held version is no rotation.
fn rotations(kept: &Basis, planned: &Basis, held: &HeldVersions) -> Vec<Cause> {
    let mut causes = Vec::new();
    for (path, &version) in &planned.vault {
        let is_undone = held.vault.get(path).is_some_and(|undone| undone.good == version);
        let has_changed = kept.vault.get(path).is_some_and(|old| *old != version);
        if version > 0 && has_changed && !is_undone {
            causes.push(Cause::Vault { path: path.clone(), version });
        }
    }
    causes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::UndoneRotation;

    #[test]
    fn a_rotation_is_another_version_of_a_known_entry_that_no_rollback_asks_for() {
        let basis = |version: Option<u32>| Basis {
            vault: version.into_iter().map(|version| ("db".into(), version)).collect(),
            ..Basis::default()
        };
        for (kept, planned, held_at, is_rotation) in [
            (Some(1), 2, None, true),
            (Some(2), 2, None, false),
            (None, 2, None, false),
            (Some(2), 0, None, false),
            (Some(2), 1, Some(1), false),
            (Some(1), 3, Some(1), true),
        ] {
            let mut held = HeldVersions::default();
            if let Some(good) = held_at {
                held.vault.insert("db".into(), UndoneRotation { good, bad: 2 });
            }
            let found = rotations(&basis(kept), &basis(Some(planned)), &held);
            assert_eq!(!found.is_empty(), is_rotation, "from {kept:?} to {planned}, held at {held_at:?}");
        }
    }
}
