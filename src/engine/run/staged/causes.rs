//! Which changes a plan brings, and which targets each of them may affect.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;

use super::stage::{Pass, Stage};
use crate::{
    bus::{Generation, Lane},
    framework::{Proposal, Topic},
    model::{Push, Release, Repository, Target},
    waves::{Basis, Cause, Disruption, Kept},
};

/// How far back the pushes that have affected a target are looked for.
const MAX_HEADS: u64 = 100;

/// A change, with the targets of any app that it has affected, if its ledgers name them.
pub struct Found {
    pub cause: Cause,
    affected: Vec<Target>,
}

impl From<Cause> for Found {
    fn from(cause: Cause) -> Self {
        Self { cause, affected: Vec::new() }
    }
}

impl Stage<'_> {
    /// There is at least one, unless the plan only carries out a rollback.
    pub(super) async fn causes(
        &self,
        pass: &Pass,
        proposal: Proposal<'_>,
        disruption: &Disruption,
    ) -> Result<Vec<Found>> {
        let Some(kept) = &self.staging.kept else { return Ok(vec![Cause::Unknown.into()]) };
        let basis = Basis::written(self.began, pass.data.head, proposal.facts, &pass.held_versions);
        let mut found = Vec::from_iter(self.pushes(kept, pass).await?);
        let new_releases = proposal.facts.releases.iter().filter(|release| disruption.entries.contains(&release.entry));
        found.extend(new_releases.filter_map(|release| service_push(release, kept)).map(Found::from));
        for (path, version) in &basis.vault {
            let is_undone = pass.held_versions.vault.get(path).is_some_and(|undone| undone.good == *version);
            if *version > 0 && !is_undone && kept.basis.vault.get(path).is_some_and(|old| old != version) {
                found.push(Cause::Vault { path: path.clone(), version: *version }.into());
            }
        }
        if found.is_empty() {
            let unversioned = basis.vault.iter().filter(|(_, version)| **version == 0);
            found.extend(unversioned.map(|(path, _)| Cause::Vault { path: path.clone(), version: 0 }.into()));
        }
        if found.is_empty() && pass.undo.is_empty() {
            found.push(Cause::Other.into());
        }
        found.dedup_by(|one, other| one.cause == other.cause);
        Ok(found)
    }

    /// The newest push to the data that the target lacks, with all that it and the earlier ones have affected.
    async fn pushes(&self, kept: &Kept, pass: &Pass) -> Result<Option<Found>> {
        let known = self.staging.owed_since.unwrap_or(kept.basis.head);
        if pass.data.head <= known || self.staging.owed_since.is_none() && pass.data.desired == kept.desired {
            return Ok(None);
        }
        let affecting = async |number| {
            let ledger = self.bus.ledger_of(&Generation { number, ..self.head.generation.clone() }).await?;
            let Some(ledger) = ledger.filter(|ledger| ledger.lane == Lane::Changes) else { return Ok(None) };
            let affected = self.large_pushes.affected_by(self.bus, &ledger).await?;
            let cause = Cause::Data { head: number, commit: ledger.summary.commit };
            anyhow::Ok(affected.targets.binary_search(self.target).is_ok().then_some((cause, affected)))
        };
        let heads = known.max(pass.data.head.saturating_sub(MAX_HEADS)) + 1..=pass.data.head;
        let all = Vec::from_iter(try_join_all(heads.map(affecting)).await?.into_iter().flatten());
        let affected = BTreeSet::from_iter(all.iter().flat_map(|(_, affected)| &affected.targets));
        Ok(all
            .last()
            .map(|(cause, _)| Found { cause: cause.clone(), affected: affected.into_iter().cloned().collect() }))
    }

    /// The targets of this app that the change may affect.
    pub(super) fn audience(&self, Found { cause, affected }: &Found) -> Vec<Target> {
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

fn service_push(release: &Release, kept: &Kept) -> Option<Cause> {
    let is_branch = !release.is_pinned();
    let commit = &release.wanted.as_ref()?.commit;
    (is_branch && kept.basis.commits.get(&release.entry).is_some_and(|old| old != commit)).then(|| Cause::Service {
        url: release.url.clone(),
        branch: release.reference.clone(),
        commit: commit.clone(),
    })
}
