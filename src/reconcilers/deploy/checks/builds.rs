//! Whether the images of a new release exist.

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{
    observed::Observed,
    pool::{self, Member},
    requests::all,
};
use crate::{
    model::{Code, Effect, Finding},
    reconcilers::deploy::images::Images,
};

/// Each allowed image of an object that is to be written must exist. A release that is on record has passed this
/// check, so neither a repair nor a rollback waits for a registry.
pub async fn require_images(images: &Images<'_>, have: &mut Observed) {
    let mut needs = BTreeMap::<&str, Vec<usize>>::new();
    for (position, (member, result)) in have.members.iter().zip(&have.cluster.results).enumerate() {
        if member.faults.is_empty() && result.action.is_some() && have.is_new_release(member.entry) {
            for image in pool::images(&member.object).into_iter().filter(|image| !have.mask.is_unknown(image)) {
                needs.entry(image).or_default().push(position);
            }
        }
    }
    let answers = all(needs.keys().map(|image| images.digest(image, false).boxed()).collect()).await;
    let faults = needs.into_values().zip(answers).filter_map(|(positions, answer)| Some((positions, answer.err()?)));
    for (positions, fault) in faults {
        for position in positions {
            let Member { object, entry, .. } = &have.members[position];
            let may_come =
                Code::IMAGE_NOT_FOUND.is_of(&fault) && have.chosen.deploy.entries[*entry].reference().is_branch();
            let fault = fault.clone().about(&object.id).at(&object.place);
            have.cluster.results[position].findings.push(if may_come {
                fault.with_effect(Effect::Waits)
            } else {
                fault
            });
        }
    }
}

/// The entries with `upstream` whose new release has no image that is named after its commit. Only such an image
/// proves that the CI job has succeeded.
pub fn unproven(have: &Observed) -> BTreeMap<String, Finding> {
    let mut found = BTreeMap::new();
    for (position, (entry, rendered)) in have.chosen.deploy.entries.iter().zip(&have.entries).enumerate() {
        let Some(commit) = rendered.commit.as_ref().filter(|_| entry.awaits_build && rendered.is_whole) else {
            continue;
        };
        let has_run = have.grounds.record.history(&entry.key).any(|row| row.commit == *commit);
        let start = commit.as_str().get(..entry.hash_length.clamp(4, 7)).unwrap_or_default();
        let members = have.members.iter().filter(|member| member.entry == position);
        let images =
            members.flat_map(|member| pool::images(&member.object)).chain(rendered.digests.keys().map(String::as_str));
        let mut tags = images.filter_map(|image| image.split('@').next()?.rsplit('/').next()?.split_once(':'));
        if !has_run && !have.is_in_place(position) && !tags.any(|(_, tag)| tag.contains(start)) {
            let message = format!(
                "{} is not deployed, since no image is named after it, and so nothing shows that its `upstream` job has succeeded",
                commit.short()
            );
            let finding =
                Code::UPSTREAM_UNPROVEN.finding(message).help("use `${IMAGE_TAG}` in an image, or remove `upstream`");
            found.insert(entry.key.clone(), finding.at(&entry.place));
        }
    }
    found
}
