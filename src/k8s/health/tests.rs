use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Disclosure,
    live::{Live, World},
    verdict,
};

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// A pod of the newest revision of any workload, whose container is in `state`.
fn pod(state: Value) -> Value {
    let owners = ["1", "set"].map(|uid| json!({"apiVersion": "", "kind": "", "name": "", "uid": uid}));
    let ended = json!({"terminated": {"exitCode": 3, "startedAt": at(0), "finishedAt": at(0)}});
    let container = json!({"name": "app", "image": "web:9", "imageID": "", "ready": false, "restartCount": 1, "state": state, "lastState": ended});
    json!({"metadata": {"uid": "1", "ownerReferences": owners, "labels": {"deployment": "web-0"}, "creationTimestamp": at(0)}, "status": {"containerStatuses": [container]}})
}

fn waiting(reason: &str, message: &str) -> Value {
    pod(json!({"waiting": {"reason": reason, "message": message}}))
}

/// What is said, at `minute`, of an object that was made at minute 0 and wants two replicas, of which one is there.
fn said(kind: &str, patch: Value, pods: &[Value], minute: i64) -> String {
    let findings = verdict::findings(&world(kind, patch, pods, minute));
    findings.iter().map(|finding| finding.message.replace(&format!("the rollout of {kind}/web "), "")).collect()
}

fn world(kind: &str, patch: Value, pods: &[Value], minute: i64) -> World {
    let object = json!({"metadata": {"name": "web", "uid": "1", "generation": 2, "creationTimestamp": at(0)}, "spec": {"replicas": 2}, "status": {"observedGeneration": 2, "desiredNumberScheduled": 2}});
    let set = json!({"metadata": {"uid": "set", "ownerReferences": pod(json!({}))["metadata"]["ownerReferences"]}, "status": {"replicas": 2, "readyReplicas": 1, "availableReplicas": 1}});
    let class = json!({"metadata": {"name": "late"}, "provisioner": "", "volumeBindingMode": "WaitForFirstConsumer"});
    World {
        now: at(minute),
        deployed: vec![Live::of("", kind, merged(object, &patch))],
        replica_sets: vec![serde_json::from_value(set).unwrap()],
        pods: serde_json::from_value(json!(pods)).unwrap(),
        definitions: [(
            ("".into(), "Judged".into()),
            serde_json::from_value(krane("instance-rollout-conditions", CONDITIONS)["metadata"].take()).unwrap(),
        )]
        .into(),
        storage_classes: Some(vec![serde_json::from_value(class).unwrap()]),
        nodes_in_service: None,
    }
}

fn condition(name: &str, status: &str, reason: &str) -> Value {
    json!({"status": {"conditions": [{"type": name, "status": status, "reason": reason}]}})
}

fn krane(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("krane.shopify.io/{name}"): value}}})
}

const UNDER_WAY: &str = "is under way";
const CONDITIONS: &str = r#"{"success_conditions": [{"path": "$.status.conditions[?(@.type == 'Up')].status", "value": "True"}],
    "failure_conditions": [{"path": "$.status.phase", "value": "Lost", "custom_error_msg": "it is lost"}]}"#;

#[test]
fn a_custom_resource_is_judged_by_its_generation_its_definition_and_each_condition_alone() {
    let odd = json!({"type": "Odd", "status": 5, "lastTransitionTime": "never"});
    for (kind, patch, expected) in [
        ("Widget", json!({}), ""),
        ("Widget", json!({"status": {"observedGeneration": 1}}), UNDER_WAY),
        ("Widget", json!({"status": {"conditions": [odd, {"type": "Ready", "status": "False"}]}}), UNDER_WAY),
        ("Widget", json!({"status": {"conditions": [{"type": "Ready", "status": true}]}}), UNDER_WAY),
        ("Judged", json!({}), UNDER_WAY),
        ("Judged", condition("Up", "True", ""), ""),
        ("Judged", json!({"status": {"phase": "Lost"}}), "has failed: it is lost"),
    ] {
        assert_eq!(said(kind, patch.clone(), &[], 1), expected, "{patch}");
    }
}

#[test]
fn a_doomed_pod_fails_its_workload_with_the_cause() {
    let mut restarted = pod(json!({"running": {"startedAt": at(1)}}));
    restarted["status"]["containerStatuses"][0]["restartCount"] = json!(4);
    for (pod, expected) in [
        (waiting("CrashLoopBackOff", ""), "has failed: CrashLoopBackOff, exit 3, in container `app`"),
        (restarted.clone(), "has failed: CrashLoopBackOff, exit 3, in container `app`"),
        (waiting("ErrImagePull", "web:9: not found"), "has failed: the image `web:9` is not found, in container `app`"),
        (
            waiting("CreateContainerConfigError", "no key k"),
            "has failed: CreateContainerConfigError, no key k, in container `app`",
        ),
        (waiting("CreateContainerConfigError", "failed to sync secret cache"), UNDER_WAY),
        (waiting("ImagePullBackOff", ""), UNDER_WAY),
    ] {
        for kind in ["Deployment", "DeploymentConfig", "StatefulSet", "DaemonSet", "Pod"] {
            assert_eq!(said(kind, json!({}), std::slice::from_ref(&pod), 1), expected, "{kind}");
        }
    }
    assert_eq!(said("Deployment", json!({}), &[restarted], 3), UNDER_WAY);

    let mixed = [waiting("CrashLoopBackOff", ""), waiting("ContainerCreating", "")];
    assert_eq!(said("Deployment", json!({}), &mixed, 1), UNDER_WAY);
    assert!(said("StatefulSet", json!({}), &mixed, 1).starts_with("has failed"));
    assert_eq!(
        said(
            "DaemonSet",
            json!({}),
            &[json!({"metadata": mixed[0]["metadata"], "status": {"phase": "Failed", "reason": "Evicted"}})],
            1
        ),
        UNDER_WAY
    );
}

#[test]
fn the_status_and_pods_of_an_older_generation_never_count() {
    let done = json!({"status": {"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2, "updatedNumberScheduled": 2, "numberReady": 2}});
    let stale = merged(done.clone(), &json!({"status": {"observedGeneration": 1}}));
    for kind in ["DeploymentConfig", "StatefulSet", "DaemonSet"] {
        assert_eq!(said(kind, done.clone(), &[], 1), "");
        assert_eq!(said(kind, stale.clone(), &[waiting("CrashLoopBackOff", "")], 1), UNDER_WAY);
    }
    assert_eq!(
        said("Deployment", merged(stale.clone(), &condition("Progressing", "False", "Late")), &[], 1),
        UNDER_WAY
    );
    assert_eq!(
        said("StatefulSet", json!({"status": {"updateRevision": "new"}}), &[waiting("CrashLoopBackOff", "")], 1),
        UNDER_WAY
    );
    assert_eq!(said("Widget", merged(stale, &condition("Ready", "True", "")), &[], 1), UNDER_WAY);
}

#[test]
fn each_kind_has_its_rule_and_its_limit() {
    let late = |why: &str| format!("has run out of time: {why}");
    let pulling = [waiting("ImagePullBackOff", "")];
    let young = [merged(pulling[0].clone(), &json!({"metadata": {"creationTimestamp": at(95)}}))];
    for (kind, patch, pods, minute, expected) in [
        ("Deployment", json!({}), &pulling[..], 8, late("container `app` cannot pull the image `web:9`")),
        ("Deployment", json!({}), &young, 99, UNDER_WAY.into()),
        ("Deployment", condition("Progressing", "True", ""), &pulling, 99, UNDER_WAY.into()),
        (
            "Deployment",
            merged(condition("Progressing", "True", ""), &krane("timeout-override", "PT90S")),
            &pulling,
            2,
            late("container `app` cannot pull the image `web:9`"),
        ),
        ("Deployment", krane("required-rollout", "50%"), &[], 1, String::new()),
        ("Deployment", krane("required-rollout", "51%"), &[], 1, UNDER_WAY.into()),
        ("Deployment", krane("required-rollout", "none"), &[waiting("CrashLoopBackOff", "")], 1, String::new()),
        (
            "Deployment",
            merged(
                krane("required-rollout", "maxUnavailable"),
                &json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}),
            ),
            &[],
            1,
            String::new(),
        ),
        ("Deployment", json!({"spec": {"replicas": 0}}), &[], 99, String::new()),
        ("StatefulSet", json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}), &[], 99, String::new()),
        ("Job", json!({"status": {"active": 1}}), &[], 9, UNDER_WAY.into()),
        ("Job", condition("Failed", "True", "BackoffLimitExceeded"), &[], 1, "has failed: BackoffLimitExceeded".into()),
        ("Job", condition("Complete", "True", ""), &[], 99, String::new()),
        ("PersistentVolumeClaim", json!({"spec": {"storageClassName": "late"}}), &[], 99, String::new()),
        (
            "PersistentVolumeClaim",
            json!({"spec": {"storageClassName": "fast"}}),
            &[],
            6,
            late("there is no StorageClass `fast`"),
        ),
        ("Service", json!({"spec": {"selector": {"deployment": "web-0"}}}), &pulling, 99, String::new()),
        ("Service", json!({"spec": {"selector": {"app": "typo"}}}), &pulling, 8, late("it selects no pod")),
        ("Service", json!({"spec": {"type": "LoadBalancer"}}), &[], 1, UNDER_WAY.into()),
        (
            "HorizontalPodAutoscaler",
            condition("ScalingActive", "False", "FailedGetResourceMetric"),
            &[],
            1,
            UNDER_WAY.into(),
        ),
        (
            "HorizontalPodAutoscaler",
            condition("ScalingActive", "False", "InvalidSelector"),
            &[],
            1,
            "has failed: InvalidSelector, ".into(),
        ),
        ("CustomResourceDefinition", condition("NamesAccepted", "True", ""), &[], 1, UNDER_WAY.into()),
        ("Widget", condition("Ready", "False", "Creating"), &[], 6, late("it is not Ready: Creating")),
        (
            "Widget",
            krane("timeout-override", "soon"),
            &[],
            99,
            "`krane.shopify.io/timeout-override` of Widget/web cannot be used, so the default holds".into(),
        ),
    ] {
        assert_eq!(said(kind, patch.clone(), pods, minute), expected, "{kind} {patch}");
    }
}

#[test]
fn nothing_is_healthy_while_broken_or_waited_for_without_end() {
    let mut leftover = pod(json!({"terminated": {"exitCode": 0}}));
    leftover["status"]["phase"] = json!("Succeeded");
    assert!(said("Deployment", json!({}), &[leftover, waiting("CrashLoopBackOff", "")], 1).starts_with("has failed"));
    assert!(said("Deployment", json!({}), &[waiting("InvalidImageName", "")], 1).contains("can never be pulled"));
    assert_eq!(said("DaemonSet", json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}), &[], 60), "");

    let scaled_up = merged(
        condition("Progressing", "True", "NewReplicaSetAvailable"),
        &json!({"spec": {"progressDeadlineSeconds": 90}}),
    );
    assert_eq!(said("Deployment", scaled_up.clone(), &[], 1), UNDER_WAY);
    assert!(said("Deployment", scaled_up, &[], 2).starts_with("has run out of time"));

    let code = |group, kind, object| {
        let world = World { deployed: vec![Live::of(group, kind, object)], ..World::default() };
        verdict::findings(&world).into_iter().map(|finding| finding.code).collect::<String>()
    };
    for (group, kind, spec, status, expected) in [
        ("apps", "Deployment", json!({"paused": true}), json!({"availableReplicas": 1}), "rollout-paused"),
        ("operators.coreos.com", "Subscription", json!({}), json!({"state": "UpgradeFailed"}), "rollout-failed"),
        ("operators.coreos.com", "Subscription", json!({}), json!({"state": "AtLatestKnown"}), ""),
        (
            "cloud.redhat.com",
            "ClowdJobInvocation",
            json!({}),
            json!({"completed": true, "jobMap": {"a": "Failed"}}),
            "rollout-failed",
        ),
        (
            "cloud.redhat.com",
            "ClowdApp",
            json!({}),
            json!({"deployments": {"managedDeployments": 2, "readyDeployments": 1}}),
            "rollout-under-way",
        ),
    ] {
        assert_eq!(code(group, kind, json!({"metadata": {}, "spec": spec, "status": status})), expected, "{kind}");
    }
}

fn named(pod: Value) -> Value {
    merged(pod, &json!({"metadata": {"name": "web-x", "namespace": "shop"}}))
}

#[test]
fn the_help_follows_from_the_cause_and_not_from_its_words() {
    for (pod, expected) in [
        (waiting("CrashLoopBackOff", ""), "logs web-x -c app --previous"),
        (pod(json!({"running": {}})), "logs web-x -c app"),
        (waiting("ImagePullBackOff", ""), "describe pod web-x"),
        (waiting("CreateContainerConfigError", "no key `probe` for container `db`"), "describe pod web-x"),
    ] {
        let findings = verdict::findings(&world("StatefulSet", json!({}), &[named(pod)], 99));
        assert_eq!(findings[0].help.as_deref(), Some(&*format!("kubectl -n shop {expected}")));
    }
}

#[test]
fn live_text_is_left_out_where_it_may_hold_a_secret() {
    let open = Disclosure::OnlyWords(["web".into()].into());
    let quoting = |name: &str, status: &str| json!({"status": {"conditions": [{"type": name, "status": status, "reason": "Odd", "message": "tulip"}]}});
    let unscheduled = merged(pod(json!({})), &quoting("PodScheduled", "False"));
    let pulling =
        waiting("ErrImagePull", "not found").to_string().replace("web:9", "web:tulip").replace("app", "tulip");
    for (kind, patch, pod) in [
        ("Deployment", json!({"metadata": {"name": "web-tulip"}}), None),
        ("Deployment", quoting("ReplicaFailure", "True"), None),
        ("Deployment", json!({}), Some(unscheduled)),
        ("Deployment", json!({}), Some(pulling.parse().unwrap())),
        ("Deployment", json!({}), Some(waiting("CreateContainerConfigError", "no tulip"))),
        (
            "Deployment",
            json!({}),
            Some(merged(named(waiting("CrashLoopBackOff", "")), &json!({"metadata": {"name": "tulip"}}))),
        ),
        ("PersistentVolumeClaim", json!({"spec": {"storageClassName": "tulip"}}), None),
        ("HorizontalPodAutoscaler", quoting("ScalingActive", "False"), None),
        ("CustomResourceDefinition", quoting("NamesAccepted", "False"), None),
    ] {
        let world = world(kind, patch, pod.as_slice(), 99);
        let [all, discreet] =
            [&Disclosure::All, &open].map(|disclosure| format!("{:?}", verdict::findings_within(&world, disclosure)));
        assert!(all.contains("tulip") && !discreet.contains("tulip"), "{all} {discreet}");
        assert!(discreet.contains(&format!("{kind}/web")), "{discreet}");
    }
}

#[test]
fn a_daemon_set_is_not_awaited_on_a_node_that_is_out_of_service() {
    let on = |node: &str, conditions: &[(&str, &str)]| {
        let condition =
            |(name, status): &(&str, &str)| json!({"type": name, "status": status, "lastTransitionTime": at(0)});
        let status =
            json!({"containerStatuses": null, "conditions": Value::from_iter(conditions.iter().map(condition))});
        merged(pod(json!({})), &json!({"spec": {"nodeName": node, "containers": []}, "status": status}))
    };
    let ready = on("a", &[("Ready", "True")]);
    let old = merged(ready.clone(), &json!({"metadata": {"labels": {"pod-template-generation": "0"}}}));
    let unready = on("b", &[("Ready", "False")]);
    let lost = on("b", &[("Ready", "False"), ("ContainersReady", "True")]);
    let unheard = on("b", &[("PodScheduled", "True")]);
    let stuck = merged(unready.clone(), &json!({"metadata": {"deletionTimestamp": at(0)}}));
    for (pods, nodes, misscheduled, is_healthy) in [
        ([&ready, &unready], Some(&["a"][..]), 0, true),
        ([&ready, &unready], Some(&["a", "b"]), 0, false),
        ([&ready, &lost], Some(&["a", "b"]), 0, false),
        ([&ready, &unready], Some(&[]), 0, false),
        ([&old, &unready], Some(&["a"]), 0, false),
        ([&ready, &unready], Some(&["a", "c"]), 1, false),
        ([&ready, &unready], None, 0, false),
        ([&ready, &lost], None, 0, true),
        ([&ready, &unheard], None, 0, true),
        ([&ready, &stuck], None, 0, true),
    ] {
        let patch = json!({"status": {"numberMisscheduled": misscheduled}});
        let mut world = world("DaemonSet", patch, &pods.map(Value::clone), 3);
        world.nodes_in_service = nodes.map(|names| names.iter().map(|name| name.to_string()).collect());
        assert_eq!(verdict::findings(&world).is_empty(), is_healthy, "{pods:?} {nodes:?}");
    }
}
