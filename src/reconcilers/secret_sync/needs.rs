//! Refuses to take a key from a live workload that needs it. Pure.

use std::collections::BTreeSet;

use crate::{
    catalog::is_near_miss,
    k8s::{
        pod::{Store, Use},
        workloads::Workload,
    },
    model::{Code, Finding},
};

/// The workloads of a namespace are read only when a write would take something away. Otherwise the list is empty.
pub type Workloads = Result<Vec<Workload>, Finding>;

fn uses<'a>(workloads: &'a [Workload], secret: &'a str) -> impl Iterator<Item = (&'a Workload, Use<'a>)> {
    workloads.iter().flat_map(move |workload| {
        let all = workload.uses();
        let needed =
            all.into_iter().filter(move |used| used.store == Store::Secret && used.name == secret && !used.is_optional);
        needed.map(move |used| (workload, used))
    })
}

/// Refuses to drop a key that a workload needs. A workload that takes all keys names none, so it is known to need a key
/// only when that key seems to come back misspelt.
pub fn may_change_keys(
    secret: &str,
    old: &BTreeSet<&str>,
    new: &BTreeSet<&str>,
    workloads: &Workloads,
) -> Result<(), Finding> {
    if old.is_subset(new) {
        return Ok(());
    }
    let workloads = workloads.as_ref().map_err(Finding::clone)?;
    for (Workload { kind, name, .. }, used) in uses(workloads, secret) {
        for key in old.difference(new) {
            let respelt = new.difference(old).find(|added| is_near_miss(added, key));
            if used.keys.contains(key) || (used.takes_all && respelt.is_some()) {
                let instead =
                    respelt.map(|respelt| format!("; its source has `{respelt}` instead")).unwrap_or_default();
                let finding = Code::KEY_IN_USE.finding(format!(
                    "Secret `{secret}` would lose the key `{key}`, which {kind}/{name} needs{instead}"
                ));
                return Err(finding.help(
                    "put the key back; to rename one, keep both in the source until no workload uses the old one",
                ));
            }
        }
    }
    Ok(())
}

pub fn may_delete(secret: &str, workloads: &Workloads) -> Result<(), Finding> {
    let workloads = workloads.as_ref().map_err(Finding::clone)?;
    let Some((Workload { kind, name, .. }, _)) = uses(workloads, secret).next() else { return Ok(()) };
    let message = format!("no entry names Secret `{secret}`, but {kind}/{name} needs its keys, so it is not deleted");
    Err(Code::KEY_IN_USE.finding(message).help("put the entry back, or deploy the workload without it first"))
}
