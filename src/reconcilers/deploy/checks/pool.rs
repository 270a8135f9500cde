//! The rules for the pooled objects of a target that need no cluster. Pure.

use std::collections::HashMap;

use crate::{
    k8s::{
        object::Object,
        pod::{PodSpec, items},
    },
    model::{Code, Finding},
    reconcilers::deploy::{ownership::RECORD_PREFIX, saas::Deploy},
    redact::{Mask, PLACEHOLDER},
};

/// A managed object, and what is wrong with it so far.
pub struct Member {
    pub object: std::sync::Arc<Object>,
    pub faults: Vec<Finding>,
    /// The position of the entry that rendered it.
    pub entry: usize,
}

/// One member for each identity, and a finding for each object that the deploy drops.
pub fn members(deploy: &Deploy, rendered: Vec<(usize, Object)>, mask: &Mask) -> (Vec<Member>, Vec<Finding>) {
    let mut members = Vec::<Member>::new();
    let mut dropped = Vec::new();
    let mut positions = HashMap::new();
    for (entry, object) in rendered {
        if let Some(slip) = deploy.managed.misspelling_of(&object.id) {
            dropped.push(slip);
            continue;
        } else if !deploy.managed.includes(&object.id) {
            dropped.push(
                object.finding(Code::NOT_MANAGED, "is not among the managed types and names, so the deploy drops it"),
            );
            continue;
        }
        let position = *positions.entry(object.id.clone()).or_insert(members.len());
        match members.get_mut(position) {
            Some(first) => first.faults.push(object.finding(
                Code::DUPLICATE_OBJECT,
                format_args!("is also rendered by the target at {}", first.object.place),
            )),
            None => members.push(Member { faults: faults(deploy, &object, mask), object: object.into(), entry }),
        }
    }
    refuse_shared_node_ports(&mut members);
    (members, dropped)
}

/// Each of two such Services passes its own dry run.
fn refuse_shared_node_ports(members: &mut [Member]) {
    let mut holders = HashMap::new();
    for Member { object, faults, .. } in members.iter_mut().filter(|member| member.object.id.is_core("Service")) {
        for port in
            items(&object.body["spec"]["ports"]).filter_map(|port| port["nodePort"].as_u64()).filter(|port| *port > 0)
        {
            let holder = holders.entry(port).or_insert(object.id.clone());
            if *holder != object.id {
                faults.push(
                    object.finding(
                        Code::INVALID_OBJECT,
                        format_args!("wants the node port {port}, and so does {holder}"),
                    ),
                );
            }
        }
    }
}

fn faults(deploy: &Deploy, object: &Object, mask: &Mask) -> Vec<Finding> {
    let mut faults = Vec::from_iter(object.misplacement(&deploy.namespace.name));
    if (object.id.is_core("Secret") || object.id.is_core("ConfigMap")) && object.id.name.starts_with(RECORD_PREFIX) {
        faults.push(object.finding(Code::OWNED_BY_OTHER, "has a name that trueup keeps for its deploy records"));
    }
    for image in images(object) {
        let may_match = |pattern: &str| {
            mask.has_placeholders && image.split_once(PLACEHOLDER).is_some_and(|(known, _)| pattern.starts_with(known))
        };
        if !deploy.image_patterns.iter().any(|pattern| image.starts_with(&**pattern) || may_match(pattern)) {
            faults.push(object.finding(
                Code::IMAGE_NOT_ALLOWED,
                format_args!("uses the image `{image}`, which starts with none of `imagePatterns`"),
            ));
        }
        if let Some(pattern) = deploy.blocked_images.iter().find(|pattern| image.starts_with(&***pattern)) {
            faults.push(object.finding(
                Code::IMAGE_BLOCKED,
                format_args!("uses the image `{image}`, and the settings block `{pattern}` in this environment"),
            ));
        }
    }
    faults
}

pub fn images(object: &Object) -> std::collections::BTreeSet<&str> {
    let spec = &object.body["spec"];
    let clowder = items(&spec["deployments"])
        .chain(items(&spec["jobs"]))
        .filter(|_| object.id.kind == "ClowdApp")
        .map(|item| &item["podSpec"]);
    let others = clowder.chain([spec]).filter_map(|holder| holder["image"].as_str());
    // A DeploymentConfig leaves the image blank for its trigger to fill.
    PodSpec::of(&object.id.kind, &object.body)
        .iter()
        .flat_map(PodSpec::images)
        .chain(others)
        .filter(|image| !image.trim().is_empty())
        .collect()
}
