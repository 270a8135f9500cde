//! The health of one object, by its kind. Pure.

use kube::api::ObjectMeta;

use super::{
    cause::Cause,
    live::{Live, World},
    progress::{Health, Progress},
    workloads,
};
use crate::k8s::marks::{annotation, label};

pub fn of(live: &Live, world: &World) -> Health {
    if live.metadata.deletion_timestamp.is_some() {
        return Health::Healthy;
    }
    match live.builtin_kind() {
        "Deployment" | "DeploymentConfig" | "StatefulSet" | "DaemonSet" if !live.is_current() => stale_status(live),
        "Deployment" => workloads::deployment(live, world),
        "DeploymentConfig" => workloads::deployment_config(live, world),
        "StatefulSet" => workloads::stateful_set(live, world),
        "DaemonSet" => workloads::daemon_set(live, world),
        "Job" => workloads::job(live, world),
        "Pod" => workloads::bare_pod(live, world),
        "PersistentVolumeClaim" => claim(live, world),
        "Service" => service(live, world),
        "HorizontalPodAutoscaler" => autoscaler(live),
        "CustomResourceDefinition" => definition(live),
        _ => super::custom::of(live, world),
    }
}

fn under_way(live: &Live, minutes: i64, obstacle: impl Into<Cause>) -> Health {
    Health::UnderWay(Progress::of(live, minutes, obstacle))
}

fn stale_status(live: &Live) -> Health {
    under_way(live, 7, "its controller has not seen this generation")
}

fn claim(live: &Live, world: &World) -> Health {
    match live.status["phase"].as_str() {
        Some("Bound") => Health::Healthy,
        Some("Lost") => Health::Failed("its volume is lost".into()),
        _ => unbound_claim(live, world),
    }
}

fn unbound_claim(live: &Live, world: &World) -> Health {
    let not_bound = || under_way(live, 5, "it is not bound");
    let Some(all_classes) = &world.storage_classes else { return not_bound() };
    let named = live.spec["storageClassName"].as_str();
    let is_its_class = |class: &ObjectMeta| match named {
        Some(name) => class.name.as_deref() == Some(name),
        None => annotation(class, "storageclass.kubernetes.io/is-default-class") == Some("true"),
    };
    let classes: Vec<_> = all_classes.iter().filter(|class| is_its_class(&class.metadata)).collect();
    match classes[..] {
        [] => under_way(live, 5, Cause::from("there is no StorageClass ").name(named.unwrap_or("default"))),
        [class] if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") => Health::Healthy,
        [_] => not_bound(),
        _ => Health::Failed("it names no StorageClass, and several are the default".into()),
    }
}

fn service(live: &Live, world: &World) -> Health {
    if live.spec["type"] == "LoadBalancer" {
        let has_address = !live.status["loadBalancer"]["ingress"][0].is_null();
        return if has_address { Health::Healthy } else { under_way(live, 7, "its load balancer has no address") };
    }
    if live.spec["type"] == "ExternalName" {
        return Health::Healthy;
    }
    let Some(selector) = live.spec["selector"].as_object() else { return Health::Healthy };
    let selects_pod =
        world.pods.iter().any(|pod| selector.iter().all(|(key, value)| label(&pod.metadata, key) == value.as_str()));
    // A workload that the Service selects is either scaled to zero, or has a verdict of its own.
    let selects_workload = world
        .deployed
        .iter()
        .any(|other| selector.iter().all(|(key, value)| other.spec["template"]["metadata"]["labels"][key] == *value));
    if selects_pod || selects_workload || live.setting("skip-endpoint-validation").is_some() {
        Health::Healthy
    } else {
        under_way(live, 7, "it selects no pod")
    }
}

fn autoscaler(live: &Live) -> Health {
    if !live.status["observedGeneration"].is_null() && !live.is_current() {
        return stale_status(live);
    }
    match live.condition("ScalingActive") {
        Some(active) if active.is(true) || active.reason == "ScalingDisabled" => Health::Healthy,
        Some(active) if active.is(false) && !active.reason.starts_with("FailedGet") => {
            Health::Failed(Cause::default().quote(&active.message).after(&active.reason))
        }
        active => under_way(live, 3, active.map_or("it is not scaling", |active| &active.reason)),
    }
}

fn definition(live: &Live) -> Health {
    match (live.condition("NamesAccepted"), live.condition("Established")) {
        (Some(names), _) if names.is(false) => {
            Health::Failed(Cause::default().quote(&names.message).after(&names.reason))
        }
        (_, Some(established)) if established.is(true) => Health::Healthy,
        _ => under_way(live, 2, "it is not established"),
    }
}
