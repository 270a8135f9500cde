//! From entries and what is live to writes, each entry by itself. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::json;
use smol_str::SmolStr;

use super::{
    desired::{self, Desired},
    entry::{Entry, Resource, Source},
    marks::{self, STAMP},
    needs,
    wanted::{Wanted, without_stamp},
};
use crate::{
    clients::{
        kube::{Kind, Namespace},
        vault::{self, Values},
    },
    framework::{
        Chain, Plan, Risk, Step,
        objects::{Leftovers, Steps},
    },
    k8s::{
        change,
        marks::{CHECKSUM, RESTART_PENDING, annotation, data_version, last_editor, stamp},
        object::{Identity, Object},
        ownership::Ownership,
        pod::Store,
        prune::Candidate,
        write::Write,
    },
    model::{Action, Code, Difference, Finding, Verb},
};

pub struct Observed {
    pub now: Timestamp,
    /// The versions of the Vault entries that are not pinned.
    pub versions: crate::model::VaultVersions,
    /// Every Secret of the namespace.
    pub listed: Vec<ObjectMeta>,
    pub leftovers: Leftovers,
    /// What was read for each entry, in the order of the entries.
    pub entries: Vec<Result<Seen, Finding>>,
    pub workloads: needs::Workloads,
}

pub struct Seen {
    pub live: Option<Secret>,
    pub ownership: Ownership,
    /// The values in Vault. They may be absent only for an external resource.
    pub stored: Option<Values>,
    /// The outputs that a module run has left, and that are still to be stored in Vault.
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
    /// This write is in the target's namespace.
    Secret(change::Change),
    /// This write is in the namespace where modules run.
    Elsewhere(Box<Namespace>, change::Change),
}

/// What one entry adds to the plan.
#[derive(Default)]
struct EntryPlan {
    chain: Chain<Change>,
    restart: Option<Step<Change>>,
    /// The restart is for a new value in Vault, and not for a repair.
    is_rotation: bool,
    findings: Vec<Finding>,
}

/// Lists our Secrets that no entry names.
pub fn unnamed(want: &Desired, listed: &[ObjectMeta]) -> Vec<Candidate> {
    let is_unnamed = |secret: &&ObjectMeta| {
        let name = secret.name.as_deref().unwrap_or_default();
        want.leftovers != desired::Leftovers::Ignored
            && marks::is_prunable(secret)
            && secret.deletion_timestamp.is_none()
            && !want.claimed.contains(name)
            && want.managed_names.as_ref().is_none_or(|managed| managed.contains(name))
    };
    listed.iter().filter(is_unnamed).map(|secret| Candidate::new(&Kind::SECRET.into(), secret.clone())).collect()
}

pub fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
    let mut plan = Plan::default();
    plan.facts.vault_versions.clone_from(&have.versions);
    let own = have.listed.iter().filter(|secret| marks::signature().is_on(secret));
    plan.written_from = own.filter_map(data_version).collect();
    let mut chains = Vec::new();
    let mut restarts = Vec::new();
    for (entry, seen) in want.entries.iter().zip(&have.entries) {
        let planned = seen.as_ref().map_err(Finding::clone).and_then(|seen| plan_entry(entry, seen, have));
        let own = planned.unwrap_or_else(|obstacle| blocked(entry, obstacle, &have.listed));
        if own.is_rotation && own.restart.is_some() {
            plan.disruption.get_or_insert_default().pods.add(Kind::SECRET.name, &entry.name);
        }
        chains.push(own.chain);
        restarts.extend(own.restart.map(|restart| vec![restart]));
        plan.findings.extend(own.findings.into_iter().map(|finding| finding.at(&entry.place)));
    }
    plan.then(chains);
    plan.then(restarts);

    let mut deletions = Vec::new();
    plan.findings.extend(have.leftovers.findings.iter().cloned());
    for secret in &have.leftovers.unwanted {
        let name = &secret.id.name;
        if want.leftovers == desired::Leftovers::Reported {
            let orphan = format!("no entry names Secret `{name}`; it stays, because no vault-secret entry is left");
            plan.findings.push(Code::ORPHAN.finding(orphan).help("delete it by hand if it is no longer needed"));
            continue;
        }
        match needs::may_delete(name, &have.workloads) {
            Ok(()) => deletions.push(Steps::deletion(secret).map(Change::Secret)),
            Err(refusal) => plan.findings.push(refusal),
        }
    }
    plan.then_on_success(deletions);
    plan
}

/// An entry that meets an obstacle writes nothing. If its source was not read, the plan still shows that it may.
fn blocked(entry: &Entry, obstacle: Finding, listed: &[ObjectMeta]) -> EntryPlan {
    let mut plan = EntryPlan::default();
    if Code::NOT_READ.is_of(&obstacle) {
        plan.chain.push(unread(entry, listed));
    }
    plan.findings.push(obstacle);
    plan
}

/// A plan that deletes a Secret or drops a key has to know the workloads.
pub fn takes_keys_away(want: &Desired, have: &Observed) -> bool {
    let plan = plan(want, have);
    let mut fields = plan.actions().flat_map(|action| &action.diff);
    !plan.deletions().all.is_empty()
        || fields.any(|difference| difference.field.starts_with("data.") && difference.new.is_none())
}

/// An entry's writes form one chain: Vault, then the Secret, and only then the output Secret. In that order a crash
/// cannot lose outputs.
fn plan_entry(entry: &Entry, seen: &Seen, have: &Observed) -> Result<EntryPlan, Finding> {
    let name = &entry.name;
    let live = seen.live.as_ref();
    let mut plan = EntryPlan::default();
    let mut tidy_up = None;
    let mut values = seen.stored.clone().unwrap_or_default();

    if let Source::External(resource) = &entry.source {
        match &seen.fresh {
            Some(fresh) => {
                plan.chain.extend(store(resource, fresh, seen.stored.is_some(), &mut values, have.now));
                tidy_up = resource.module_run.as_ref().map(|run| delete_output(&run.workers, &fresh.secret));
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
            plan.findings.extend(extra_keys(&wanted, live));
            live.metadata.clone()
        }
        _ => plan_write(&wanted, seen, have, &mut plan)?,
    };
    if annotation(&outcome, RESTART_PENDING).is_some() {
        let restart = change::Change::Restart { store: Store::Secret, name: name.to_string(), spared: Vec::new() };
        plan.restart = Some(Step::bookkeeping(Change::Secret(restart)));
    }
    plan.chain.extend(tidy_up);
    Ok(plan)
}

/// Warns of the keys that somebody has added to a Secret that is in sync.
fn extra_keys(wanted: &Wanted<'_>, live: &Secret) -> Option<Finding> {
    let kept = wanted.kept_from(live);
    let is_extra = |key: &&str| !wanted.data.contains_key(*key) && !kept.contains_key(*key);
    let extra: Vec<_> = keys(live).into_iter().filter(is_extra).collect();
    if extra.is_empty() {
        return None;
    }
    let message = format!("Secret `{}` has keys that the next write will drop: {}", wanted.entry.name, listed(&extra));
    Some(Code::EXTRA_KEYS.finding(message))
}

/// Adds the write of a Secret that is absent or out of sync, and returns the metadata that the Secret will have.
fn plan_write(wanted: &Wanted<'_>, seen: &Seen, have: &Observed, plan: &mut EntryPlan) -> Result<ObjectMeta, Finding> {
    let name = &wanted.entry.name;
    let live = seen.live.as_ref();
    if let Some(live) = live
        && let Some(warning) = may_overwrite(wanted, live, seen)?
    {
        plan.findings.push(warning);
    }
    let secret = wanted.written_over(live, have.now);
    let before = live.map(keys).unwrap_or_default();
    if wanted.data.is_empty() && !before.is_empty() {
        let message = format!("the source of Secret `{name}` has no keys, so the Secret stays as it is");
        return Err(Code::EMPTY_SOURCE
            .finding(message)
            .help("write a new version, or pin `version` to an earlier one"));
    }
    needs::may_change_keys(name, &before, &keys(&secret), &have.workloads)?;
    let written = secret.metadata.clone();
    let has_other_checksum = |live: &Secret| annotation(&live.metadata, CHECKSUM) != annotation(&written, CHECKSUM);
    plan.is_rotation = matches!(wanted.entry.source, Source::Vault(_)) && live.is_some_and(has_other_checksum);
    plan.chain.push(write(wanted, live, secret));
    Ok(written)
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

/// The error says why the Secret may not be overwritten. A Secret that is taken over gets a warning.
fn may_overwrite(wanted: &Wanted<'_>, live: &Secret, seen: &Seen) -> Result<Option<Finding>, Finding> {
    let name = &wanted.entry.name;
    let adoption = match &seen.ownership {
        Ownership::Foreign(whose) => {
            let refusal = Code::FOREIGN_SECRET.finding(format!("Secret `{name}` belongs to {whose}"));
            // The other writer may let it go without any change to this target.
            return Err(Finding {
                waits: true,
                ..refusal.help("remove it there, or remove the marks from the Secret")
            });
        }
        Ownership::Nobodys => {
            let kept: Vec<_> = wanted.kept_from(live).into_keys().collect();
            let remark = if kept.is_empty() { String::new() } else { format!("; it keeps {}", listed(&kept)) };
            Some(format!("Secret `{name}` exists and is nobody's, so it is taken over{remark}"))
        }
        Ownership::ReleasedBy(writer) => {
            Some(format!("Secret `{name}` is no longer wanted by {writer}, so it is taken over"))
        }
        Ownership::Ours => None,
    };
    if let Source::External(resource) = &wanted.entry.source
        && seen.fresh.is_none()
        && is_newer_than_vault(live, wanted)
    {
        let message = format!("Vault's outputs of `{}` are older than Secret `{name}`", resource.identifier);
        return Err(Code::OUTPUTS_STALE.finding(message));
    }
    Ok(adoption.map(|message| Code::ADOPTED.finding(message)))
}

/// A stamp that is absent or unreadable proves nothing.
fn is_newer_than_vault(live: &Secret, wanted: &Wanted<'_>) -> bool {
    let time = |stamp: Option<&str>| stamp?.parse::<Timestamp>().ok();
    match (time(annotation(&live.metadata, STAMP)), time(wanted.stamp.as_deref())) {
        (Some(live), Some(stored)) => live > stored,
        _ => false,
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
    let body = json!(secret);
    let object = Arc::new(Object {
        id: Identity::core("Secret", &wanted.entry.name),
        api_version: "v1".into(),
        body: body.clone(),
        place: wanted.entry.place.clone(),
        open_text: None,
        template: None,
        checksum: None,
    });
    let has_new_data = |live: &Secret| !live.data.iter().flatten().eq(secret.data.iter().flatten());
    let needs_replacing =
        |live: &Secret| !wanted.has_type_of(live) || (live.immutable == Some(true) && has_new_data(live));
    let (verb, change) = match live {
        None => (Verb::Create, change::Change::Create { object, body }),
        Some(live) if needs_replacing(live) => {
            let body = json!(successor(&secret));
            (Verb::Replace, change::Change::Replace { object, body, live: json!(live), claim_resizes: Vec::new() })
        }
        Some(live) => (Verb::Update, change::Change::Update { object, write: Write::Put(body), live: json!(live) }),
    };
    let edited_by = live.and_then(|live| last_editor(&live.metadata));
    let action = Action { edited_by, ..Action::new(verb, "Secret", &wanted.entry.name, diff) };
    // A Secret that is replaced is back before a pod misses it.
    Step::new(action, Change::Secret(change)).with_risk(Risk::None)
}

/// A replacement is created anew, so it has none of the metadata that the server sets.
fn successor(secret: &Secret) -> Secret {
    let ObjectMeta { name, labels, annotations, owner_references, .. } = secret.metadata.clone();
    Secret {
        metadata: ObjectMeta { name, labels, annotations, owner_references, ..ObjectMeta::default() },
        ..secret.clone()
    }
}

fn unread(entry: &Entry, listed: &[ObjectMeta]) -> Step<Change> {
    let exists = listed.iter().any(|secret| secret.name.as_deref() == Some(&entry.name));
    Step::new(
        Action::new(if exists { Verb::Update } else { Verb::Create }, "Secret", &entry.name, Vec::new()),
        Change::Secret(change::Change::Unknown),
    )
}

/// Deleting the output Secret loses nothing, since Vault has the outputs by then.
fn delete_output(workers: &Namespace, secret: &ObjectMeta) -> Step<Change> {
    let deletion = Steps::deletion(&Candidate::new(&Kind::SECRET.into(), secret.clone()));
    deletion.map(|change| Change::Elsewhere(workers.clone().into(), change)).with_risk(Risk::None)
}

fn keys(secret: &Secret) -> BTreeSet<&str> {
    secret.data.iter().flatten().map(|(key, _)| key.as_str()).collect()
}

/// Lists the keys that come, go and change. The values are of a type that this function cannot print.
fn differences<'a, V: PartialEq + 'a>(
    prefix: &str,
    old: impl IntoIterator<Item = (&'a String, &'a V)>,
    new: impl IntoIterator<Item = (&'a String, &'a V)>,
) -> Vec<Difference> {
    let old = BTreeMap::from_iter(old);
    let new = BTreeMap::from_iter(new);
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
