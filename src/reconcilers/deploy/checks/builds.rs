//! Whether the images of a new release exist.

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{
    observed::Observed,
    pool::{self, Member},
    requests,
};
use crate::{
    model::{Code, Effect, Finding},
    reconcilers::deploy::images::Images,
};

/// Each allowed image of an object that is to be written must exist. A release that is on record has passed this
/// check, so neither a repair nor a rollback waits for a registry.
pub async fn require_images(images: &Images<'_>, have: &mut Observed) {
    let mut users_by_image = BTreeMap::<&str, Vec<usize>>::new();
    for (position, (member, result)) in have.members.iter().zip(&have.cluster.results).enumerate() {
        if member.faults.is_empty() && result.action.is_some() && have.is_new_release(member.entry) {
            for image in pool::images(&member.object).into_iter().filter(|image| !have.mask.is_unknown(image)) {
                users_by_image.entry(image).or_default().push(position);
            }
        }
    }
    let lookups = users_by_image.keys().map(|image| images.digest(image, false).boxed()).collect();
    let answers = requests::all(lookups).await;
    for (positions, answer) in users_by_image.into_values().zip(answers) {
        let Err(fault) = answer else { continue };
        for position in positions {
            let Member { object, entry, .. } = &have.members[position];
            let mut fault = fault.clone().about(&object.id).at(&object.place);
            // A branch may be ahead of its build.
            if Code::IMAGE_NOT_FOUND.is_of(&fault) && have.chosen.deploy.entries[*entry].reference().is_branch() {
                fault = fault.with_effect(Effect::Waits);
            }
            have.cluster.results[position].findings.push(fault);
        }
    }
}

/// The entries with `upstream` whose new release has no image that is named after its commit. Only such an image
/// proves that the CI job has succeeded.
pub fn unproven(have: &Observed) -> BTreeMap<String, Finding> {
    let mut found = BTreeMap::new();
    for (position, (entry, rendered)) in have.chosen.deploy.entries.iter().zip(&have.entries).enumerate() {
        if !entry.awaits_build || !rendered.is_whole {
            continue;
        }
        let Some(commit) = &rendered.commit else { continue };
        let has_run = have.release_inputs.record.history(&entry.key).any(|row| row.commit == *commit);
        let short_commit = commit.as_str().get(..entry.hash_length.clamp(4, 7)).unwrap_or_default();
        let members = have.members.iter().filter(|member| member.entry == position);
        let images =
            members.flat_map(|member| pool::images(&member.object)).chain(rendered.digests.keys().map(String::as_str));
        let has_named_image = images.filter_map(tag_of).any(|tag| tag.contains(short_commit));
        if !has_run && !have.is_in_place(position) && !has_named_image {
            let message = format!(
                "{} is not deployed, since no image is named after it, \
                 and so nothing shows that its `upstream` job has succeeded",
                commit.short()
            );
            let finding =
                Code::UPSTREAM_UNPROVEN.finding(message).help("use `${IMAGE_TAG}` in an image, or remove `upstream`");
            found.insert(entry.key.clone(), finding.at(&entry.place));
        }
    }
    found
}

fn tag_of(image: &str) -> Option<&str> {
    let without_digest = image.split('@').next()?;
    let last_segment = without_digest.rsplit('/').next()?;
    let (_, tag) = last_segment.split_once(':')?;
    Some(tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_neither_a_port_nor_a_digest() {
        for (image, tag) in [
            ("quay.io/acme/web:abc1234", Some("abc1234")),
            ("quay.io/acme/web:abc1234@sha256:00", Some("abc1234")),
            ("quay.io/acme/web@sha256:00", None),
            ("quay.io:443/acme/web", None),
        ] {
            assert_eq!(tag_of(image), tag, "{image}");
        }
    }
}
