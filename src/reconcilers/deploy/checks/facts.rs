//! What a report says about each entry's release. Pure.

use std::collections::BTreeSet;

use super::{
    observed::{Observed, Purpose},
    pool,
};
use crate::{
    model::{Facts, Release},
    reconcilers::deploy::{
        record::{Config, Record, Row},
        release,
        saas::Deploy,
    },
};

/// `deploy` is what the data say, and `record` what the target's record is once the run has done its work.
pub fn facts(deploy: &Deploy, have: &Observed, record: &Record) -> Facts {
    let is_deploy = have.purpose == Purpose::Deploy;
    let mut facts = Facts::default();
    let mut previous =
        if is_deploy { release::previous(deploy, record, have.release_inputs.now) } else { Default::default() };
    let mut rendered_positions = 0..;
    for (entry, choice) in deploy.entries.iter().zip(&have.chosen.choices) {
        // An entry that is left alone is not rendered, and so has no position.
        let position = if choice.entry.is_some() { rendered_positions.next() } else { None };
        let rendered = position.and_then(|position| have.entries.get(position)?.authored.as_ref());
        let obstacle = choice.findings.iter().rfind(|finding| finding.waits || finding.is_error());
        let promotion_wait = choice.promotion_wait.as_ref().map(|wait| wait.reason.clone());
        let newest = record.newest(&entry.key);
        facts.releases.push(Release {
            entry: entry.key.clone(),
            url: entry.source.remote.to_string(),
            environment: deploy.environment.as_deref().map(String::from),
            reference: entry.source.reference.name().into(),
            wanted: have.release_inputs.wanted.get(&entry.key).or(rendered).cloned(),
            deployed: newest.map(|row| row.commit.clone()),
            healthy: newest.is_some_and(|row| row.is_good()),
            failing: newest.is_some_and(Row::is_failing),
            images: position.map(|position| shown_images(have, position)).unwrap_or_default(),
            gate: obstacle.map(|finding| finding.message.clone()).or(promotion_wait),
            parameters: is_deploy.then(|| Config::of(entry).digest()),
            reconfigured: newest.is_some_and(|row| row.config_hash != entry.config_hash),
            previous: previous.remove(&entry.key),
            rolled_back_at: record.pin(&entry.key).and(record.rollback.as_ref()).map(|pins| pins.since),
        });
        // A target that is shadowed or paused is somebody else's to promote.
        if is_deploy
            && !have.is_dry_run
            && let Some(promotion) = &choice.promotion
        {
            facts.promotions.push(promotion.clone());
        }
    }
    if is_deploy {
        facts.vault_versions.clone_from(&have.vault_versions);
        facts.rerun_at = record.jobs.values().filter_map(|note| note.rerun).max();
    }
    facts
}

/// The images of the entry at `position`, with any secret in their names hidden.
fn shown_images(have: &Observed, position: usize) -> Vec<String> {
    if have.mask.hides_all_values {
        return Vec::new();
    }
    let members = have.members.iter().filter(|member| member.entry == position);
    let images: BTreeSet<_> = members.flat_map(|member| pool::images(&member.object)).collect();
    images.into_iter().map(|image| have.mask.hide(image)).collect()
}
