//! From entries and what is live to writes, each entry by itself. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use smol_str::SmolStr;

use super::{
    desired::{Desired, Leftovers},
    entry::{Entry, Resource, Source},
    marks::{self, Ownership, STAMP},
    needs,
    wanted::{Wanted, without_stamp},
};
use crate::{
    clients::kube::Namespace,
    clients::vault::{self, Values},
    framework::{Plan, Step},
    k8s::marks::{RESTART_PENDING, annotation, stamp},
    model::{Action, Code, Difference, Finding, Verb},
};

pub struct Observed {
    pub now: Timestamp,
    /// Of the Vault entries that are not pinned.
    pub versions: std::collections::BTreeMap<String, u32>,
    /// Every Secret of the namespace.
    pub listed: Vec<ObjectMeta>,
    /// One for each entry, in order.
    pub entries: Vec<Result<Seen, Finding>>,
    pub workloads: needs::Workloads,
}

pub struct Seen {
    pub live: Option<Secret>,
    /// The entry in Vault. Only a resource's may be absent.
    pub stored: Option<Values>,
    /// What a module run has left, and is still to be handed over.
    pub fresh: Option<Fresh>,
}

pub struct Fresh {
    pub outputs: Values,
    pub left_out: Vec<String>,
    pub secret: ObjectMeta,
}

pub enum Change {
    Store {
        path: SmolStr,
        values: Values,
    },
    Create(Secret),
    Update(Secret),
    /// The Secret still has the uid and resource version of the one that it replaces.
    Replace(Secret),
    /// Only if it is still as it was read.
    Delete {
        namespace: Namespace,
        secret: ObjectMeta,
    },
    /// Restarts the users of this Secret, if it is marked for that.
    Restart(SmolStr),
    /// Only in the plan of unmerged data, which is never applied.
    Unread,
}

pub fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
    let mut plan = Plan::default();
    plan.facts.vault_versions.clone_from(&have.versions);
    for (entry, seen) in want.entries.iter().zip(&have.entries) {
        let mut own = Plan::default();
        if let Err(obstacle) =
            seen.as_ref().map_err(Finding::clone).and_then(|seen| plan_entry(entry, seen, have, &mut own))
        {
            let groups = Code::NOT_READ.is_of(&obstacle).then(|| vec![unread(entry, &have.listed)]);
            own = Plan { groups: Vec::from_iter(groups), findings: vec![obstacle], ..Plan::default() };
        }
        let live = seen.iter().flat_map(|seen| &seen.live).next();
        for step in own
            .groups
            .iter_mut()
            .flatten()
            .filter(|step| step.action.kind == "Secret" && step.action.verb != Verb::Delete)
        {
            step.action.edited_by = live.and_then(|live| crate::k8s::marks::last_editor(&live.metadata));
        }
        plan.groups.extend(own.groups);
        plan.follow_ups.extend(own.follow_ups);
        plan.findings.extend(own.findings.into_iter().map(|finding| finding.at(&entry.place)));
    }

    for secret in have.listed.iter().filter(|secret| marks::is_prunable(secret) && secret.deletion_timestamp.is_none())
    {
        let name = secret.name.as_deref().unwrap_or_default();
        match want.leftovers {
            _ if want.claimed.contains(name)
                || want.managed_names.as_ref().is_some_and(|managed| !managed.contains(name)) => {}
            Leftovers::Pruned => match needs::may_delete(name, &have.workloads) {
                Ok(()) => plan.prune.push(delete(&want.namespace, secret)),
                Err(refusal) => plan.findings.push(refusal),
            },
            Leftovers::Reported => {
                let finding = Code::ORPHAN.finding(format!(
                    "no entry names Secret `{name}`; it stays, because no vault-secret entry is left"
                ));
                plan.findings.push(finding.help("delete it by hand if it is no longer needed"));
            }
            Leftovers::Ignored => {}
        }
    }
    plan
}

/// Whether the plan deletes a Secret or drops a key, so that it has to know the workloads.
pub fn takes_keys_away(want: &Desired, have: &Observed) -> bool {
    let plan = plan(want, have);
    let mut fields = plan.steps().flat_map(|step| &step.action.diff);
    !plan.prune.is_empty() || fields.any(|difference| difference.field.starts_with("data.") && difference.new.is_none())
}

/// One group, in the order that a crash cannot lose outputs in: Vault, the Secret, and only then the output Secret.
fn plan_entry(entry: &Entry, seen: &Seen, have: &Observed, plan: &mut Plan<Change>) -> Result<(), Finding> {
    let (name, live, now) = (&entry.name, seen.live.as_ref(), have.now);
    let (mut steps, mut tidy_up) = (Vec::new(), None);
    let mut values = seen.stored.clone().unwrap_or_default();

    if let Source::External(resource) = &entry.source {
        match &seen.fresh {
            Some(fresh) => {
                steps.extend(store(resource, fresh, seen.stored.is_some(), &mut values, now));
                tidy_up = resource.module_run.as_ref().map(|run| delete(&run.workers, &fresh.secret));
                if !fresh.left_out.is_empty() {
                    let keys = listed(&fresh.left_out);
                    plan.findings.push(Code::OUTPUT_LEFT_OUT.finding(format!(
                        "`{}` has outputs without a prefix, which are left out: {keys}",
                        resource.identifier
                    )));
                }
            }
            None if without_stamp(&values).next().is_none() => {
                return Err(Code::OUTPUTS_PENDING
                    .finding(format!("`{}` has no outputs yet, for Secret `{name}`", resource.identifier)));
            }
            None => {}
        }
    }

    let wanted = Wanted::new(entry, &values)?;
    let outcome = match live {
        Some(live) if wanted.is_met_by(live) => {
            let kept = wanted.kept_from(live);
            let extra: Vec<_> = keys(live)
                .into_iter()
                .filter(|key| !wanted.data.contains_key(*key) && !kept.contains_key(*key))
                .collect();
            if !extra.is_empty() {
                plan.findings.push(
                    Code::EXTRA_KEYS
                        .finding(format!("Secret `{name}` has keys that the next write will drop: {}", listed(&extra))),
                );
            }
            live.metadata.clone()
        }
        _ => {
            plan.findings
                .extend(live.map(|live| may_overwrite(&wanted, live, seen.fresh.is_some())).transpose()?.flatten());
            let secret = wanted.written_over(live, now);
            let before = live.map(keys).unwrap_or_default();
            if wanted.data.is_empty() && !before.is_empty() {
                let finding = Code::EMPTY_SOURCE
                    .finding(format!("the source of Secret `{name}` has no keys, so the Secret stays as it is"));
                return Err(finding.help("write a new version, or pin `version` to an earlier one"));
            }
            needs::may_change_keys(name, &before, &keys(&secret), &have.workloads)?;
            let written = secret.metadata.clone();
            steps.push(write(&wanted, live, secret));
            written
        }
    };
    if annotation(&outcome, RESTART_PENDING).is_some() {
        plan.follow_ups.push(Change::Restart(name.clone()));
    }
    steps.extend(tidy_up);
    plan.groups.push(steps);
    Ok(())
}

/// Makes `stored` hold the fresh outputs, and returns the write if it did not already.
fn store(
    resource: &Resource,
    fresh: &Fresh,
    exists: bool,
    stored: &mut Values,
    now: Timestamp,
) -> Option<Step<Change>> {
    if without_stamp(stored).eq(&fresh.outputs.0) {
        return None;
    }
    let diff = differences("", without_stamp(stored), &fresh.outputs.0);
    *stored = fresh.outputs.clone();
    stored.0.insert(STAMP.into(), stamp(now));
    let action =
        Action::new(if exists { Verb::Update } else { Verb::Create }, vault::ENTRY, &resource.stored_path, diff);
    Some(Step::new(action, Change::Store { path: resource.stored_path.clone(), values: stored.clone() }))
}

/// The reason why not, or else a warning, if one is due.
fn may_overwrite(wanted: &Wanted<'_>, live: &Secret, has_fresh_outputs: bool) -> Result<Option<Finding>, Finding> {
    let name = &wanted.entry.name;
    let time = |stamp: Option<&str>| stamp?.parse::<Timestamp>().ok();
    let stamps = time(wanted.stamp.as_deref()).zip(time(annotation(&live.metadata, STAMP)));
    match (marks::ownership(wanted.entry, &live.metadata), &wanted.entry.source) {
        (Ownership::Foreign(whose), _) => Err(Code::FOREIGN_SECRET
            .finding(format!("Secret `{name}` belongs to {whose}"))
            .help("remove that mark from the Secret to hand it over")),
        (_, Source::External(resource)) if !has_fresh_outputs && stamps.is_some_and(|(stored, live)| live > stored) => {
            Err(Code::OUTPUTS_STALE
                .finding(format!("Vault's outputs of `{}` are older than Secret `{name}`", resource.identifier)))
        }
        (Ownership::Nobodys, _) => {
            let kept: Vec<_> = wanted.kept_from(live).into_keys().collect();
            let remark = if kept.is_empty() { String::new() } else { format!("; it keeps {}", listed(&kept)) };
            Ok(Some(
                Code::ADOPTED.finding(format!("Secret `{name}` exists and is nobody's, so it is taken over{remark}")),
            ))
        }
        (Ownership::Ours, _) => Ok(None),
    }
}

fn write(wanted: &Wanted<'_>, live: Option<&Secret>, secret: Secret) -> Step<Change> {
    let nothing = Secret::default();
    let old = live.unwrap_or(&nothing);
    let mut diff = differences("data.", old.data.iter().flatten(), secret.data.iter().flatten());
    diff.extend(differences("labels.", old.metadata.labels.iter().flatten(), secret.metadata.labels.iter().flatten()));
    let [before, after] = [old, &secret]
        .map(|secret| secret.metadata.annotations.iter().flatten().filter(|(key, _)| !marks::is_reserved(key)));
    diff.extend(differences("annotations.", before, after));
    if !wanted.has_type_of(old) {
        diff.push(Difference::new("type", old.type_.clone(), secret.type_.clone()));
    }
    let (verb, change) = match live {
        None => (Verb::Create, Change::Create(secret)),
        Some(live)
            if !wanted.has_type_of(live)
                || live.immutable == Some(true) && !live.data.iter().flatten().eq(secret.data.iter().flatten()) =>
        {
            (Verb::Replace, Change::Replace(secret))
        }
        Some(_) => (Verb::Update, Change::Update(secret)),
    };
    Step::new(Action::new(verb, "Secret", &wanted.entry.name, diff), change)
}

fn unread(entry: &Entry, listed: &[ObjectMeta]) -> Step<Change> {
    let exists = listed.iter().any(|secret| secret.name.as_deref() == Some(&entry.name));
    Step::new(
        Action::new(if exists { Verb::Update } else { Verb::Create }, "Secret", &entry.name, Vec::new()),
        Change::Unread,
    )
}

fn delete(namespace: &Namespace, secret: &ObjectMeta) -> Step<Change> {
    Step::new(
        Action::new(Verb::Delete, "Secret", secret.name.as_deref().unwrap_or_default(), Vec::new()),
        Change::Delete { namespace: namespace.clone(), secret: secret.clone() },
    )
}

fn keys(secret: &Secret) -> BTreeSet<&str> {
    secret.data.iter().flatten().map(|(key, _)| key.as_str()).collect()
}

/// Which keys come, go and change. The values are of a type that this function cannot print.
fn differences<'a, V: PartialEq + 'a>(
    prefix: &str,
    old: impl IntoIterator<Item = (&'a String, &'a V)>,
    new: impl IntoIterator<Item = (&'a String, &'a V)>,
) -> Vec<Difference> {
    let (old, new) = (BTreeMap::from_iter(old), BTreeMap::from_iter(new));
    let changed: BTreeSet<_> = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect();
    let hidden = |side: &BTreeMap<_, _>, key| side.contains_key(key).then(|| "(hidden)".into());
    changed
        .into_iter()
        .map(|key| Difference::new(format!("{prefix}{key}"), hidden(&old, key), hidden(&new, key)))
        .collect()
}

fn listed(keys: &[impl AsRef<str>]) -> String {
    keys.iter().map(|key| format!("`{}`", key.as_ref())).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests;
