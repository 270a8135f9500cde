//! The health of one object, by its kind. Pure.

use super::{
    cause::Cause,
    live::{Live, World},
    progress::{Health, Progress},
    workloads,
};
use crate::k8s::marks::{annotation, label};

pub fn of(live: &Live, world: &World) -> Health {
    match live.builtin_kind() {
        _ if live.metadata.deletion_timestamp.is_some() => Health::Healthy,
        "Deployment" | "DeploymentConfig" | "StatefulSet" | "DaemonSet" if !live.is_current() => unseen(live),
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

fn unseen(live: &Live) -> Health {
    under_way(live, 7, "its controller has not seen this generation")
}

fn claim(live: &Live, world: &World) -> Health {
    let named = live.spec["storageClassName"].as_str();
    let classes: Vec<_> = world
        .storage_classes
        .iter()
        .flatten()
        .filter(|class| match named {
            Some(name) => class.metadata.name.as_deref() == Some(name),
            None => annotation(&class.metadata, "storageclass.kubernetes.io/is-default-class") == Some("true"),
        })
        .collect();
    match (live.status["phase"].as_str(), &classes[..]) {
        (Some("Bound"), _) => Health::Healthy,
        (Some("Lost"), _) => Health::Failed("its volume is lost".into()),
        (_, [class]) if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") => Health::Healthy,
        (_, [_, _, ..]) => Health::Failed("it names no StorageClass, and several are the default".into()),
        (_, []) if world.storage_classes.is_some() => {
            under_way(live, 5, Cause::from("there is no StorageClass ").name(named.unwrap_or("default")))
        }
        _ => under_way(live, 5, "it is not bound"),
    }
}

fn service(live: &Live, world: &World) -> Health {
    if live.spec["type"] == "LoadBalancer" {
        let has_address = !live.status["loadBalancer"]["ingress"][0].is_null();
        return if has_address { Health::Healthy } else { under_way(live, 7, "its load balancer has no address") };
    }
    let Some(selector) = live.spec["selector"].as_object().filter(|_| live.spec["type"] != "ExternalName") else {
        return Health::Healthy;
    };
    let selects_pod =
        world.pods.iter().any(|pod| selector.iter().all(|(key, value)| label(&pod.metadata, key) == value.as_str()));
    // A workload that it selects is either scaled to zero, or has a verdict of its own.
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
    match live.condition("ScalingActive") {
        _ if !live.status["observedGeneration"].is_null() && !live.is_current() => unseen(live),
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
