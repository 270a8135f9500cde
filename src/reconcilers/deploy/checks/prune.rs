//! Which live objects a deploy would delete. Pure.

use std::collections::HashSet;

use jiff::Timestamp;

use super::observed::Observed;
use crate::{
    k8s::{checksum, marks, prune::Candidate},
    model::{Code, Finding},
    reconcilers::deploy::{
        ownership,
        saas::{Deploy, Entry},
    },
};

/// Returns the objects that the saas file no longer renders and may delete, and findings about those that stay.
pub fn unrendered(have: &Observed) -> (Vec<Candidate>, Vec<Finding>) {
    let deploy = &have.chosen.deploy;
    if !is_all_rendered(have) {
        return Default::default();
    }
    let rendered: HashSet<_> = have.members.iter().map(|member| &member.object.id).chain(&have.left_alone).collect();
    // A live object of one of these kinds may be the one whose name comes from a secret that was not read.
    let open_kinds: HashSet<_> =
        rendered.iter().filter(|id| have.mask.is_unknown(&id.name)).map(|id| &id.kind).collect();
    // The Jobs of a release that was rolled back stay, with their logs.
    let spares_jobs = have.has_restored_entry();
    // An object that is older than the rolled-back release has come from another writer.
    let undone_since = start_of_undone_release(have);
    let is_spared = |live: &Candidate| {
        let predates_undone_release =
            created_at(live).zip(undone_since).is_some_and(|(created, since)| created < since);
        rendered.contains(&live.id)
            || open_kinds.contains(&live.id.kind)
            || (spares_jobs && matches!(&*live.id.kind, "Job" | "Pod"))
            || predates_undone_release
    };
    let pruner = if have.is_writer() { Pruner::Trueup { last_deploy: last_deploy(have) } } else { Pruner::Peer };
    let mut leftovers = Vec::new();
    let mut findings = Vec::new();
    for live in have.cluster.live.iter().filter(|live| !is_spared(live)) {
        if !is_leftover(deploy, live, pruner) {
            continue;
        }
        match warning_if_kept(deploy, live, pruner) {
            Some(warning) => findings.push(warning),
            None => leftovers.push(live.clone()),
        }
    }
    if have.is_writer()
        && !leftovers.is_empty()
        && let Some(entry) = emptied_entry(deploy, have)
    {
        let finding =
            Code::NOTHING_RENDERED.finding("this entry gives no managed object, and the deploy would delete some");
        findings.push(finding.at(&entry.place).help("to remove what it deployed, set `delete: true` on it"));
        leftovers.clear();
    }
    (leftovers, findings)
}

/// The tool whose rules of pruning apply.
#[derive(Clone, Copy, PartialEq)]
enum Pruner {
    Trueup {
        last_deploy: Timestamp,
    },
    /// qontract-reconcile deploys the target, and its deletions are only predicted.
    Peer,
}

/// If an entry has failed or waits, it is not known what it would render, so nothing may count as a leftover.
fn is_all_rendered(have: &Observed) -> bool {
    have.chosen.deploy.faults.is_empty()
        && !have.findings.iter().any(Finding::is_error)
        && !have.chosen.is_partial()
        && have.entries.iter().all(|entry| entry.is_whole)
}

/// The second in which the object was created.
fn created_at(live: &Candidate) -> Option<i64> {
    live.metadata.creation_timestamp.as_ref().map(|time| time.0.as_second())
}

/// The second in which the oldest release that a rollback now holds back was deployed, with a margin for the clocks.
fn start_of_undone_release(have: &Observed) -> Option<i64> {
    let record = &have.release_inputs.record;
    let pinned = record.rollback.iter().flat_map(|pins| pins.entries.keys());
    let undone = pinned.filter_map(|entry| {
        let rows = record.rows(entry).iter().skip_while(|row| !row.rolled_back);
        rows.take_while(|row| row.rolled_back).last()
    });
    undone.map(|row| row.deployed_at.as_second() - 1).min()
}

/// When the rendered releases were deployed. One that is still to be deployed counts as the end of time.
fn last_deploy(have: &Observed) -> Timestamp {
    let deployed_at = |position| have.current_row(position).map_or(Timestamp::MAX, |row| row.deployed_at);
    (0..have.entries.len()).map(deployed_at).max().unwrap_or(Timestamp::MIN)
}

/// The first entry that renders no managed object.
fn emptied_entry<'a>(deploy: &'a Deploy, have: &Observed) -> Option<&'a Entry> {
    let with_members: HashSet<usize> = have.members.iter().map(|member| member.entry).collect();
    let position = (0..deploy.entries.len())
        .find(|position| !with_members.contains(position) && !have.with_skipped_jobs.contains(position))?;
    Some(&deploy.entries[position])
}

/// Whether an object that is not rendered is the saas file's to delete.
fn is_leftover(deploy: &Deploy, live: &Candidate, pruner: Pruner) -> bool {
    let Candidate { id, resource, metadata, .. } = live;
    if !deploy.managed.includes(id) || metadata.deletion_timestamp.is_some() {
        return false;
    }
    // The ReplicaSets of a replaced Deployment serve until the new Deployment is healthy.
    let is_of_deployment = id.kind == "ReplicaSet" && marks::annotation(metadata, checksum::REVISION).is_some();
    if pruner != Pruner::Peer && is_of_deployment {
        return false;
    }
    if ownership::deployer(metadata) == Some(&deploy.name) {
        return true;
    }
    deploy.takes_over && is_unclaimed(live, pruner) && (resource.is_namespaced || is_named(deploy, live))
}

/// Whether `takeover` may claim the object.
fn is_unclaimed(live: &Candidate, pruner: Pruner) -> bool {
    if marks::has_owner(&live.metadata) {
        return false;
    }
    match pruner {
        Pruner::Peer => !ownership::INTEGRATION.has_written(&live.metadata),
        Pruner::Trueup { last_deploy } => {
            // An object that was created after the deploy is spared, since a controller may be putting it back.
            let predates_deploy = created_at(live).is_none_or(|created| created <= last_deploy.as_second());
            marks::annotation(&live.metadata, marks::INTEGRATION).is_none() && predates_deploy
        }
    }
}

/// Whether `managedResourceNames` lists names for the object's kind.
fn is_named(deploy: &Deploy, live: &Candidate) -> bool {
    deploy.managed.names_of(&live.id.group, &live.id.kind).is_some()
}

/// Returns a warning if the leftover should stay.
fn warning_if_kept(deploy: &Deploy, live: &Candidate, pruner: Pruner) -> Option<Finding> {
    let why = match live.reason_to_stay(is_named(deploy, live)) {
        Some(why) => why,
        None if pruner != Pruner::Peer && !deploy.disabled.is_empty() => "an entry has `disable: true`",
        None => return None,
    };
    let peer = if pruner == Pruner::Peer { "; qontract-reconcile's deploy would delete it" } else { "" };
    Some(Code::NOT_PRUNED.finding(format!("{} is not rendered, and should stay, since {why}{peer}", live.id)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        clients::kube::{Kind, Resource},
        testing::with_file,
    };

    const TRUEUP: Pruner = Pruner::Trueup { last_deploy: Timestamp::UNIX_EPOCH };

    fn shop() -> Deploy {
        let saas = "{$schema: /app-sre/saas-file-2.yml, name: shop, app: {$ref: /app.yml},
            managedResourceTypes: [ConfigMap, ReplicaSet],
            resourceTemplates: [{name: web, url: 'https://git.example.com/shop', path: /web.yml,
                targets: [{namespace: {$ref: /live.yml}, ref: main}]}]}";
        let cluster = "{$schema: /openshift/cluster-1.yml, name: prod, serverUrl: 'https://127.0.0.1:1',
            automationToken: {path: secret/t, field: t}}";
        let others = [
            ("prod.yml", cluster),
            ("live.yml", "{$schema: /openshift/namespace-1.yml, name: live, cluster: {$ref: /prod.yml}}"),
            ("app.yml", "{$schema: /app-sre/app-1.yml, name: shop}"),
        ];
        with_file(saas, &others, |view, file| Deploy::read(view, file, "prod/live/shop").unwrap())
    }

    fn live(kind: &'static str, mut metadata: Value) -> Candidate {
        let mut resource = Resource::from(Kind::v1("", kind, ""));
        resource.is_namespaced = true;
        metadata["name"] = "old".into();
        Candidate::new(&resource, serde_json::from_value(metadata).unwrap())
    }

    fn deployed_by(saas: &str) -> Value {
        json!({"annotations": ownership::INTEGRATION.marks(Some(saas), "sum".into(), Timestamp::UNIX_EPOCH)})
    }

    #[test]
    fn a_leftover_has_the_marks_of_the_saas_file_or_is_claimed_by_takeover() {
        let mut being_deleted = deployed_by("shop");
        being_deleted["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
        let mut of_deployment = deployed_by("shop");
        of_deployment["annotations"][checksum::REVISION] = "1".into();
        let later = json!({"creationTimestamp": "2020-01-01T00:00:00Z"});
        let of_integration = json!({"annotations": {marks::INTEGRATION: "quotas"}});
        let owned = json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]});
        for (what, kind, metadata, takes_over, for_trueup, for_peer) in [
            ("ours", "ConfigMap", deployed_by("shop"), false, true, true),
            ("not managed", "Secret", deployed_by("shop"), true, false, false),
            ("being deleted", "ConfigMap", being_deleted, false, false, false),
            ("of a Deployment", "ReplicaSet", of_deployment, false, false, true),
            ("of another saas file", "ConfigMap", deployed_by("other"), true, false, false),
            ("unmarked", "ConfigMap", json!({}), false, false, false),
            ("unmarked, with takeover", "ConfigMap", json!({}), true, true, true),
            ("created after the deploy", "ConfigMap", later, true, false, true),
            ("of another integration", "ConfigMap", of_integration, true, false, true),
            ("owned", "ConfigMap", owned, true, false, false),
        ] {
            let deploy = Deploy { takes_over, ..shop() };
            let live = live(kind, metadata);
            assert_eq!(is_leftover(&deploy, &live, TRUEUP), for_trueup, "{what}");
            assert_eq!(is_leftover(&deploy, &live, Pruner::Peer), for_peer, "{what}");
        }
    }

    #[test]
    fn only_trueup_keeps_leftovers_while_an_entry_is_disabled() {
        let leftover = live("ConfigMap", deployed_by("shop"));
        for (disabled, pruner, is_kept) in [
            (Vec::new(), TRUEUP, false),
            (vec!["other/default".to_owned()], TRUEUP, true),
            (vec!["other/default".to_owned()], Pruner::Peer, false),
        ] {
            let deploy = Deploy { disabled, ..shop() };
            assert_eq!(warning_if_kept(&deploy, &leftover, pruner).is_some(), is_kept, "{:?}", deploy.disabled);
        }
    }
}
