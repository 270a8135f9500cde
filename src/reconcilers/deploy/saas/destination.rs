//! Where a saas file deploys, whatever it deploys there.

use smol_str::SmolStr;

use super::{
    Managed,
    entries::{self, Listed},
};
use crate::{
    catalog::{DisabledEntries, Field, Schema, View},
    clients::kube::Namespace,
    framework::NotRunnable,
    k8s::health::Disclosure,
    model::{Finding, Place},
    reconcilers::deploy::ownership::INTEGRATION,
};

#[derive(Debug, PartialEq, Hash)]
pub struct Destination {
    /// The saas file's name.
    pub name: SmolStr,
    pub namespace: Namespace,
    pub managed: Managed,
    pub is_cluster_admin: bool,
    pub place: Place,
}

/// The entries of a target, each with its namespace's file. There is at least one.
type Landing<'a> = Vec<(Listed<'a>, Field<'a>)>;

pub(super) fn landing<'a>(
    view: &View<'a>,
    saas: Field<'a>,
    target: &str,
) -> Result<(Landing<'a>, Vec<Finding>), NotRunnable> {
    let namespace = target.strip_suffix(&*saas.name("name")?).and_then(|rest| rest.strip_suffix('/')).unwrap_or(target);
    let (landing, faults) = entries::entries_in(view, saas, namespace);
    if landing.is_empty() {
        return Err(NotRunnable::Faulty(faults));
    }
    Ok((landing, faults))
}

/// A target as `rollout-status` knows it, which renders nothing and reads no parameter's value.
#[derive(Debug, PartialEq, Hash)]
pub struct Monitored {
    pub destination: Destination,
    pub disclosure: Disclosure,
}

impl Monitored {
    pub fn read<'a>(view: &View<'a>, saas: Field<'a>, target: &str) -> Result<Self, NotRunnable> {
        let (landing, _) = landing(view, saas, target)?;
        let destination = Destination::of(view, saas, &landing)?;
        // Data that cannot be read may have secret parameters too.
        if has_secret_parameters(view, saas, &landing) == Ok(false) {
            return Ok(Self { destination, disclosure: Disclosure::All });
        }
        let templates = landing.iter().filter_map(|(listed, _)| listed.template.name("name").ok());
        let names = Vec::from_iter(templates.chain([destination.name.clone(), destination.namespace.name.clone()]));
        let words = names.iter().flat_map(|name| name.split('-')).map(SmolStr::new).collect();
        Ok(Self { destination, disclosure: Disclosure::OnlyWords(words) })
    }
}

fn has_secret_parameters<'a>(view: &View<'a>, saas: Field<'a>, landing: &Landing<'a>) -> Result<bool, Finding> {
    let mut levels = vec![saas];
    for (listed, namespace) in landing {
        levels.extend([listed.template, listed.entry]);
        if let Some(environment) = namespace.optional("environment")? {
            levels.push(view.follow(environment, Schema::ENVIRONMENT)?);
        }
    }
    let has_none =
        |level: Field<'_>| level.or_default::<Vec<Field<'_>>>("secretParameters").is_ok_and(|list| list.is_empty());
    Ok(!levels.into_iter().all(has_none))
}

fn disabled_entries(landing: &Landing<'_>) -> DisabledEntries {
    let disabled = landing.iter().filter(|(listed, _)| listed.entry.or_default("disable") == Ok(true)).count();
    if disabled == 0 {
        DisabledEntries::None
    } else if disabled == landing.len() {
        DisabledEntries::All
    } else {
        DisabledEntries::Some
    }
}

impl Destination {
    pub(super) fn of<'a>(view: &View<'a>, saas: Field<'a>, landing: &Landing<'a>) -> Result<Self, NotRunnable> {
        let (first, namespace) = landing[0];
        let is_cluster_admin = saas.or_default("clusterAdmin")?;
        let cluster = view.follow(namespace.required("cluster")?, Schema::CLUSTER)?;
        let disabled = disabled_entries(landing);
        view.note_disabled_entries(disabled);
        NotRunnable::if_disabled(view.disables(cluster, Some(INTEGRATION.name))?)?;
        if disabled == DisabledEntries::All && !view.ignores_disabled_entries() {
            return Err(NotRunnable::disabled_by(first.entry, "every entry for this namespace has `disable: true`"));
        }
        let namespace = crate::appdata::namespace::read(namespace, cluster, is_cluster_admin)?;
        Ok(Self {
            name: saas.name("name")?,
            namespace,
            managed: Managed::read(saas)?,
            is_cluster_admin,
            place: saas.place(),
        })
    }
}
