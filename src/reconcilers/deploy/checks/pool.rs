//! The rules for the pooled objects of a target that need no cluster. Pure.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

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
    pub object: Arc<Object>,
    pub faults: Vec<Finding>,
    /// The position of the entry that rendered it.
    pub entry: usize,
}

/// Returns one member for each identity, and a finding for each object that the deploy drops.
pub fn members(deploy: &Deploy, rendered: Vec<(usize, Object)>, mask: &Mask) -> (Vec<Member>, Vec<Finding>) {
    let mut members = Vec::<Member>::new();
    let mut dropped = Vec::new();
    let mut positions = HashMap::new();
    for (entry, object) in rendered {
        if let Some(misspelling) = deploy.managed.misspelling_of(&object.id) {
            dropped.push(misspelling);
            continue;
        }
        if !deploy.managed.includes(&object.id) {
            let why = "is not among the managed types and names, so the deploy drops it";
            dropped.push(object.finding(Code::NOT_MANAGED, why));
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

/// Two Services that want the same node port each pass their own dry run, so the clash has to be found here.
fn refuse_shared_node_ports(members: &mut [Member]) {
    let mut holders = HashMap::new();
    for Member { object, faults, .. } in members.iter_mut().filter(|member| member.object.id.is_core("Service")) {
        let node_ports = items(&object.body["spec"]["ports"]).filter_map(|port| port["nodePort"].as_u64());
        for port in node_ports.filter(|port| *port > 0) {
            let holder = holders.entry(port).or_insert(object.id.clone());
            if *holder != object.id {
                let why = format!("wants the node port {port}, and so does {holder}");
                faults.push(object.finding(Code::INVALID_OBJECT, why));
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
        // An image whose name holds a placeholder passes if the part before the placeholder fits a pattern.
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

pub fn images(object: &Object) -> BTreeSet<&str> {
    let spec = &object.body["spec"];
    let mut images: BTreeSet<_> = PodSpec::of(&object.id.kind, &object.body).iter().flat_map(PodSpec::images).collect();
    if object.id.kind == "ClowdApp" {
        let workloads = items(&spec["deployments"]).chain(items(&spec["jobs"]));
        images.extend(workloads.filter_map(|workload| workload["podSpec"]["image"].as_str()));
    }
    if let Some(image) = spec["image"].as_str() {
        images.insert(image);
    }
    // A DeploymentConfig leaves the image blank for its trigger to fill.
    images.retain(|image| !image.trim().is_empty());
    images
}
