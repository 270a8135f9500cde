//! What a namespace's file wants of `resources`. An entry that is wrong fails alone.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    entry::{self, Entry, Provider},
    render::Rendered,
    rules::Rules,
};
use crate::{
    appdata::{Managed, namespace},
    catalog::{Field, View},
    framework::{
        NotRunnable,
        objects::{Declared, Duty, Part, Scope},
    },
    k8s::{object::Identity, order::Stage, ownership::Claim},
    model::Finding,
};

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    /// The scope has a part for each provider that is on.
    pub scope: Scope,
    /// The entries that can be read, of the providers that are on.
    pub entries: Box<[Arc<Entry>]>,
    /// The Secrets that secret-sync's entries name.
    pub synced: Vec<Identity>,
    /// The paths and keys that the entries ask Vault for.
    pub vault_names: BTreeSet<String>,
}

impl AsRef<Scope> for Desired {
    fn as_ref(&self) -> &Scope {
        &self.scope
    }
}

/// A namespace with no entry is a target too if its file says that it has none, so that the last one is pruned.
pub fn is_target<'a>(view: &View<'a>, file: Field<'a>) -> bool {
    let has_entries = !entry::items(view, file).is_ok_and(|items| items.is_empty());
    let lists_none =
        file.optional::<Vec<Field<'_>>>("openshiftResources").is_ok_and(|own| own.is_some_and(|own| own.is_empty()));
    // Secrets are listed for secret-sync's sake.
    let types = file.or_default::<Vec<&str>>("managedResourceTypes").unwrap_or_default();
    has_entries || lists_none || types.iter().any(|kind| *kind != "Secret")
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>, synced: &Declared) -> Result<Self, NotRunnable> {
        NotRunnable::if_deleted(file)?;
        let cluster = namespace::cluster_of(view, file)?;
        let items = entry::items(view, file)?;
        let used: BTreeSet<_> = items.iter().flatten().map(|(provider, _)| *provider).collect();
        let parts = parts(view, file, cluster, &used)?;
        let is_on = |provider: Provider| parts.iter().any(|part| part.integration == provider.integration());
        let namespace = namespace::read(file, cluster, file.or_default("clusterAdmin")?)?;

        let mut rendered = Vec::new();
        let mut faults = Vec::new();
        for item in items {
            let is_on = item.as_ref().ok().is_none_or(|(provider, _)| is_on(*provider));
            match item.and_then(|(provider, item)| Entry::read(view, file, provider, item)) {
                Ok(entry) => rendered.push(Rendered::with_placeholders(&entry.into())),
                Err(fault) if is_on => faults.push(fault),
                Err(_) => {}
            }
        }
        let named = rendered.iter().flat_map(|one| &one.outcome).map(|object| object.id.clone()).collect();
        rendered.retain(|one| is_on(one.entry.provider));
        let synced = Vec::from_iter(synced(view, file).objects);
        let (sound, mut offline_findings) = Rules { parts: &parts, synced: &synced }.sound(&rendered);
        // Of most kinds, only the cluster can tell whether they have a namespace.
        let namespaced = sound
            .iter()
            .flat_map(|one| &one.outcome)
            .filter(|object| matches!(Stage::of(&object.id), Stage::Foundation(_)));
        offline_findings.extend(namespaced.filter_map(|object| object.misplacement(&namespace.name)));
        let vault_names =
            rendered.iter().flat_map(|one| &one.asked).map(|name| name.trim_matches('/').into()).collect();
        let entries = rendered.into_iter().map(|one| one.entry).collect();
        let scope = Scope { namespace, parts: parts.into(), named, faults, offline_findings };
        Ok(Self { scope, entries, synced, vault_names })
    }
}

/// Makes a part for each provider that is on. Only the providers that are `used` decide whether the target is disabled
/// or taken over.
fn parts<'a>(
    view: &View<'a>,
    file: Field<'a>,
    cluster: Field<'a>,
    used: &BTreeSet<Provider>,
) -> Result<Vec<Part>, NotRunnable> {
    let mut parts = Vec::new();
    let mut reasons = Vec::new();
    for provider in Provider::ALL {
        let is_empty = !used.contains(&provider);
        // With no entry at all, the provider `resource` stands for the target.
        let decides = !is_empty || (used.is_empty() && provider == Provider::Resource);
        if decides {
            let reason = view.disables(cluster, Some(provider.switch()))?;
            reasons.push(reason.clone());
            if reason.is_some() {
                continue;
            }
        } else if view.would_disable(cluster, provider.switch()) {
            continue;
        }
        let duty = if is_empty { Duty::Prune } else { Duty::Keep };
        match provider.managed(file) {
            Ok(managed) => parts.push(Part { integration: provider.integration(), managed, duty }),
            Err(fault) if !is_empty => return Err(fault.into()),
            Err(_) => {}
        }
    }
    // The target is disabled only if every provider that decides is off.
    let all_off: Option<Vec<Finding>> = reasons.into_iter().collect();
    NotRunnable::if_disabled(all_off.and_then(|mut reasons| reasons.pop()))?;
    Ok(parts)
}

/// The claim lists the objects that a namespace's entries want, as far as that can be told without Vault.
pub fn claim<'a>(view: &View<'a>, file: Field<'a>) -> Claim {
    let mut claim =
        Claim { signature: Provider::signature(), writer: "the reconciler `resources`".into(), ..Claim::default() };
    let Ok(items) = entry::items(view, file) else { return claim };
    claim.is_complete = true;
    for item in items {
        let provider = item.as_ref().map_or(Provider::Resource, |(provider, _)| *provider);
        let entry = item.and_then(|(provider, item)| Entry::read(view, file, provider, item));
        match entry.and_then(|entry| Rendered::with_placeholders(&entry.into()).outcome) {
            Ok(object) => claim.objects.extend([object.id.clone()]),
            Err(_) => {
                claim.is_complete = false;
                claim.undecided.extend(provider.managed(file).into_iter().flat_map(|managed: Managed| managed.types));
            }
        }
    }
    claim
}
