//! What a namespace's file wants of `resources`. An entry that is wrong fails alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    entry::{self, Entry, Provider},
    render::Rendered,
    rules::Rules,
};
use crate::{
    appdata::{Managed, namespace},
    catalog::{Field, View},
    clients::kube::Namespace,
    framework::Halt,
    framework::objects::Named,
    k8s::{object::Identity, order::Stage},
    model::Finding,
};

#[derive(Debug, PartialEq)]
pub struct Desired {
    pub namespace: Namespace,
    /// Those that can be read, of the providers that are on.
    pub entries: Box<[Arc<Entry>]>,
    pub faults: Vec<Finding>,
    /// For each provider that is on and has an entry. They are boxed, since a map takes room for eleven.
    pub managed: BTreeMap<Provider, Box<Managed>>,
    /// What the entries give without Vault, also those that are off. None of it is pruned.
    pub named: BTreeSet<Identity>,
    /// The Secrets that secret-sync's entries name.
    pub synced: Vec<Identity>,
    pub offline_findings: Vec<Finding>,
    /// The paths and keys that its entries ask Vault for.
    pub vault_names: BTreeSet<String>,
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>, synced: &Named) -> Result<Self, Halt> {
        if file.or_default("delete")? {
            return Err(Halt::disabled_by(file.required("delete")?, "the namespace has `delete: true`"));
        }
        let (cluster, items) = (namespace::cluster_of(view, file)?, entry::items(view, file)?);
        let (mut managed, mut reason) = (BTreeMap::new(), None);
        for provider in
            Provider::ALL.into_iter().filter(|provider| items.iter().flatten().any(|(own, _)| own == provider))
        {
            match (view.disables(cluster, Some(provider.switch()))?, provider.types()) {
                (None, Some(types)) => drop(managed.insert(provider, Managed::with_types(file, types)?.into())),
                (None, None) => drop(managed.insert(provider, Managed::read(file)?.into())),
                (off, _) => reason = off,
            }
        }
        Halt::if_disabled(reason.filter(|_| managed.is_empty()))?;
        let namespace = namespace::read(file, cluster, file.or_default("clusterAdmin")?)?;

        let (mut rendered, mut faults) = (Vec::new(), Vec::new());
        for item in items {
            let is_on = item.as_ref().ok().is_none_or(|(provider, _)| managed.contains_key(provider));
            match item.and_then(|(provider, item)| Entry::read(view, file, provider, item)) {
                Ok(entry) => rendered.push(Rendered::with_placeholders(&entry.into())),
                Err(fault) => faults.extend(is_on.then_some(fault)),
            }
        }
        let named = rendered.iter().flat_map(|one| &one.outcome).map(|object| object.id.clone()).collect();
        rendered.retain(|one| managed.contains_key(&one.entry.provider));
        let synced = synced(view, file)?;
        let (sound, mut offline_findings) = Rules { managed: &managed, synced: &synced }.sound(&rendered);
        // Of most kinds, only the cluster can tell whether they have a namespace.
        let namespaced = sound
            .iter()
            .flat_map(|one| &one.outcome)
            .filter(|object| matches!(Stage::of(&object.id), Stage::Foundation(_)));
        offline_findings.extend(namespaced.filter_map(|object| object.misplacement(&namespace.name)));
        let vault_names =
            rendered.iter().flat_map(|one| &one.asked).map(|name| name.trim_matches('/').into()).collect();
        let entries = rendered.into_iter().map(|one| one.entry).collect();
        Ok(Self { namespace, entries, faults, managed, named, synced, offline_findings, vault_names })
    }
}

/// The objects that a namespace's entries give, as far as they can be told without Vault.
pub fn object_names<'a>(view: &View<'a>, file: Field<'a>) -> Vec<Identity> {
    let items = entry::items(view, file).into_iter().flatten().flatten();
    let entries = items.filter_map(|(provider, item)| Entry::read(view, file, provider, item).ok());
    entries.filter_map(|entry| Some(Rendered::with_placeholders(&entry.into()).outcome.ok()?.id.clone())).collect()
}
