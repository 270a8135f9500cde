//! The entries of a namespace's file. One that is wrong fails alone.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::{
    entry::{Entry, Source, VaultEntry},
    external, marks,
};
use crate::{
    appdata::namespace,
    catalog::{Field, View},
    clients::kube::{Kind, Namespace, names},
    config::Terraform,
    framework::NotRunnable,
    k8s::{object::Identity, ownership::Claim},
    model::{Code, Finding},
};

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub namespace: Namespace,
    /// The entries that are synced and have no fault.
    pub entries: Vec<Entry>,
    pub faults: Vec<Finding>,
    /// The names of all entries, synced or not. None of them is pruned.
    pub claimed: BTreeSet<SmolStr>,
    /// The names that `managedResourceNames` lists for Secrets, if it has an item for them.
    pub managed_names: Option<BTreeSet<SmolStr>>,
    pub leftovers: Leftovers,
}

/// What becomes of our Secrets that no entry names.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Leftovers {
    Pruned,
    /// No vault-secret entry is left, which may be an accident.
    Reported,
    /// Their integration is disabled.
    Ignored,
}

/// A file that has an entry, or may have one, is the target `CLUSTER/NAMESPACE`. Without a cluster's name, the file's
/// path stands in.
pub fn target_name<'a>(view: &View<'a>, file: Field<'a>, terraform: &Terraform) -> Result<Option<String>, Finding> {
    if vault_items(view, file).is_ok_and(|items| items.is_empty())
        && external::items(view, file, terraform).is_ok_and(|items| items.is_empty())
    {
        return Ok(None);
    }
    namespace::target_name(view, file).map(Some)
}

pub fn claim<'a>(view: &View<'a>, file: Field<'a>, terraform: &Terraform) -> Claim {
    let names = secret_names(view, file, terraform);
    Claim {
        signature: marks::signature(),
        writer: "the reconciler `secret-sync`".into(),
        objects: names.iter().flatten().map(|name| Identity::core("Secret", name)).collect(),
        is_complete: names.is_ok(),
        undecided: if names.is_ok() { Vec::new() } else { vec![Kind::SECRET.into()] },
    }
}

/// The Secrets that a namespace's entries name, whether or not they are synced.
fn secret_names<'a>(view: &View<'a>, file: Field<'a>, terraform: &Terraform) -> Result<BTreeSet<SmolStr>, Finding> {
    let from_vault = vault_items(view, file)?.into_iter().filter_map(|item| vault_name(item).ok());
    Ok(from_vault.chain(external::items(view, file, terraform)?.iter().filter_map(|item| item.name().ok())).collect())
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>, terraform: &Terraform) -> Result<Self, NotRunnable> {
        if file.or_default("delete")? {
            return Err(NotRunnable::disabled_by(file.required("delete")?, "the namespace has `delete: true`"));
        }
        let cluster = namespace::cluster_of(view, file)?;
        let vault_items = vault_items(view, file)?;
        let external_items = external::items(view, file, terraform)?;
        let mut reason =
            if vault_items.is_empty() { None } else { view.disables(cluster, Some(marks::VAULT_SECRETS.name))? };
        let vault_is_off = reason.is_some();
        let mut synced = Vec::new();
        for item in &external_items {
            let integration = if item.is_terraform { "terraform-resources" } else { "external-resources" };
            match view.disables(cluster, Some(integration))? {
                None => synced.push(item),
                off => reason = reason.or(off),
            }
        }
        if (vault_is_off || vault_items.is_empty()) && synced.is_empty() {
            NotRunnable::if_disabled(reason)?;
        }
        let namespace = namespace::read(file, cluster, file.or_default("clusterAdmin")?)?;
        let managed_names = managed_names(file)?;
        let claimed = secret_names(view, file, terraform)?;

        let mut read = Vec::new();
        if !vault_is_off {
            for &item in &vault_items {
                read.push((vault_name(item).ok(), vault_entry(item, managed_names.as_ref())));
            }
        }
        for item in synced {
            let name = item.name().ok();
            if let Some(entry) = item.entry(view, &namespace, terraform).transpose() {
                read.push((name, entry));
            }
        }
        let (entries, faults) = sound_and_faulty(read);
        if faults.iter().any(|fault| Code::BROKEN_REF.is_of(fault)) {
            return Err(NotRunnable::Faulty(faults));
        }

        let leftovers = if vault_is_off {
            Leftovers::Ignored
        } else if vault_items.is_empty() {
            Leftovers::Reported
        } else {
            Leftovers::Pruned
        };
        Ok(Self { namespace, entries, faults, claimed, managed_names, leftovers })
    }
}

/// Two entries that want one name both fail, even if one of them has another fault as well.
fn sound_and_faulty(read: Vec<(Option<SmolStr>, Result<Entry, Finding>)>) -> (Vec<Entry>, Vec<Finding>) {
    let mut uses = BTreeMap::<SmolStr, usize>::new();
    for name in read.iter().filter_map(|(name, _)| name.clone()) {
        *uses.entry(name).or_default() += 1;
    }
    let mut entries = Vec::new();
    let mut faults = Vec::new();
    for (_, entry) in read {
        match entry.and_then(allowed_by_kubernetes) {
            Ok(Entry { name, place, .. }) if uses[&name] > 1 => {
                let finding =
                    Code::DUPLICATE_NAME.finding(format!("more than one entry wants the Secret `{name}`")).at(&place);
                faults.push(finding.help("give each its own `name` or `output_resource_name`"));
            }
            Ok(entry) => entries.push(entry),
            Err(fault) => faults.push(fault),
        }
    }
    entries.shrink_to_fit();
    (entries, faults)
}

fn allowed_by_kubernetes(entry: Entry) -> Result<Entry, Finding> {
    let Some(forbidden) = forbidden_part(&entry) else { return Ok(entry) };
    let message = format!("Secret `{}`: Kubernetes does not allow {forbidden}", entry.name);
    Err(Code::INVALID_SECRET.finding(message).at(&entry.place))
}

/// Names the first part of the Secret's metadata that Kubernetes would refuse.
fn forbidden_part(entry: &Entry) -> Option<String> {
    if !names::is_dns_subdomain(&entry.name) {
        return Some("this name".into());
    }
    for (key, value) in &entry.labels {
        if !names::is_label_key(key) || !names::is_label_value(value) {
            return Some(format!("its label `{key}`"));
        }
    }
    let key = entry.annotations.keys().find(|key| !names::is_annotation_key(key))?;
    Some(format!("its annotation `{key}`"))
}

fn vault_items<'a>(view: &View<'a>, file: Field<'a>) -> Result<Vec<Field<'a>>, Finding> {
    let mut items = namespace::resources(view, file)?;
    // An item whose provider cannot be read may be one of ours, and so must stop the pruning.
    items.retain(|item| item.selects("provider", "vault-secret").unwrap_or(true));
    Ok(items)
}

fn vault_name(item: Field<'_>) -> Result<SmolStr, Finding> {
    match item.optional::<SmolStr>("name")?.filter(|name| !name.is_empty()) {
        Some(name) => Ok(name),
        None => Ok(item.name("path")?.rsplit('/').next().unwrap_or_default().into()),
    }
}

fn vault_entry(item: Field<'_>, managed_names: Option<&BTreeSet<SmolStr>>) -> Result<Entry, Finding> {
    item.selects("provider", "vault-secret")?;
    let name = vault_name(item)?;
    if managed_names.is_some_and(|managed| !managed.contains(&name)) {
        let finding = Code::UNMANAGED_NAME.finding(format!("Secret `{name}` is not among the `managedResourceNames`"));
        return Err(finding.at(&item.place()).help("add it to the `resourceNames` of `Secret`"));
    }
    let alertmanager_key = if item.or_default("validate_alertmanager_config")? {
        Some(item.optional("alertmanager_config_key")?.unwrap_or("alertmanager.yaml".into()))
    } else {
        None
    };
    Ok(Entry {
        name,
        kind: item.optional::<SmolStr>("type")?.filter(|kind| !kind.is_empty()).unwrap_or(marks::OPAQUE.into()),
        labels: item.or_default("labels")?,
        annotations: item.or_default("annotations")?,
        source: Source::Vault(VaultEntry {
            path: item.name("path")?,
            version: item.optional("version")?,
            alertmanager_key,
        }),
        place: item.place(),
    })
}

fn managed_names(namespace: Field<'_>) -> Result<Option<BTreeSet<SmolStr>>, Finding> {
    let mut managed: Option<BTreeSet<SmolStr>> = None;
    for item in namespace.or_default::<Vec<Field<'_>>>("managedResourceNames")? {
        if item.selects("resource", "Secret")? {
            managed.get_or_insert_default().extend(item.or_default::<Vec<SmolStr>>("resourceNames")?);
        }
    }
    Ok(managed)
}
