//! Restarts the workloads that use a Secret or ConfigMap whose data have changed.

use serde_json::json;

use super::{
    marks::RESTART_PENDING,
    object::Identity,
    pod::Store,
    workloads::{self, RESTARTABLE, Workload},
    write::{Write, Writer},
};
use crate::{
    clients::kube::{KubeError, unless_absent},
    model::{Code, Finding},
};

pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The annotations of a pod template by which `kubectl` and `oc` restart a workload.
pub const RESTART_TIMES: [&str; 2] = [RESTARTED_AT, "openshift.openshift.io/restartedAt"];

/// Restarts the users of a Secret or ConfigMap that has the mark of a pending restart.
///
/// The object is read again, since only its mark proves that the write happened. The mark is removed last, and each
/// restart carries the mark's time, so a repeat restarts nothing twice. A workload that fails holds up no other.
pub async fn users_of(
    writer: Writer<'_>,
    store: Store,
    name: &str,
    spared: &[Identity],
) -> Result<Vec<Finding>, Finding> {
    let Writer { kube, access, namespace, .. } = writer;
    let resource = store.resource();
    let used = format!("{} `{name}`", store.kind());
    let read = kube.object(access, &resource, namespace, name).await;
    let mut object = read.map_err(|error| error.finding(&format!("read {used}"), access))?.unwrap_or_default();
    let marks = object.pointer_mut("/metadata/annotations").and_then(|marks| marks.as_object_mut());
    let Some(time) = marks.and_then(|marks| marks.remove(RESTART_PENDING)) else { return Ok(Vec::new()) };

    let failure = |what: &str, error: KubeError| error.finding(&format!("restart {what} for {used}"), access);
    let awaits_restart = |workload: &&Workload| {
        workload.body["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] != time
            && !spared.iter().any(|id| id.kind == workload.kind && id.name == workload.name)
            && workload.uses().iter().any(|used| used.store == store && used.name == name)
    };
    let mut findings = Vec::new();
    for kind in RESTARTABLE {
        let listed = match workloads::of_kind(kube, access, namespace, kind).await {
            Ok(listed) => listed,
            Err(error) => {
                findings.push(failure(kind.plural, error));
                continue;
            }
        };
        for workload in listed.iter().filter(awaits_restart) {
            let id = format!("{}/{}", kind.name, workload.name);
            let patch = json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: time}}}}});
            let restart = Write::Patch { name: workload.name.clone(), patch };
            findings.push(match unless_absent(writer.make(&kind.into(), &restart).await) {
                Ok(_) => restart_notice(workload, &id, &used),
                Err(error) => failure(&id, error),
            });
        }
    }
    if !findings.iter().any(Finding::is_error)
        && let Err(error) = writer.make(&resource, &Write::Put(object)).await
    {
        findings.push(error.finding(&format!("update {used}"), access));
    }
    Ok(findings)
}

fn restart_notice(workload: &Workload, id: &str, used: &str) -> Finding {
    if let Some(why) = workload.keeps_its_pods() {
        let message = format!("{id} uses {used}, and its pods keep the old values, since {why}");
        return Code::NOT_RESTARTED.finding(message);
    }
    Code::RESTARTED.finding(format!("restarted {id}, which uses {used}"))
}
