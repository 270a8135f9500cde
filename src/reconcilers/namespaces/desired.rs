//! What a namespace's file says about the namespace itself.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::{
    appdata::namespace,
    catalog::{Field, View},
    clients::kube::{Namespace, names},
    framework::NotRunnable,
    model::{Finding, Place},
};

pub type Labels = BTreeMap<SmolStr, SmolStr>;

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub namespace: Namespace,
    pub existence: Existence,
    /// `None` leaves the labels alone: they are switched off, or one of them is wrong.
    pub labels: Option<Labels>,
    pub faults: Vec<Finding>,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Existence {
    Present,
    Absent,
    /// Something else creates and deletes it.
    External,
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>) -> Result<Self, NotRunnable> {
        let cluster = namespace::cluster_of(view, file)?;
        let is_deleted = file.or_default::<bool>("delete")?;
        let not_ours = if file.or_default("managedByExternal")? {
            Some(NotRunnable::disabled_by(
                file.required("managedByExternal")?,
                "the namespace has `managedByExternal: true`",
            ))
        } else {
            view.disables(cluster, Some("openshift-namespaces"))?.map(Box::new).map(NotRunnable::Disabled)
        };
        let keeps_labels = !is_deleted && view.disables(cluster, Some("openshift-namespace-labels"))?.is_none();
        let existence = match not_ours {
            Some(reason) if !keeps_labels => return Err(reason),
            Some(_) => Existence::External,
            None if is_deleted => Existence::Absent,
            None => Existence::Present,
        };
        let mut labels = None;
        let mut faults = Vec::new();
        if keeps_labels {
            match read_labels(file) {
                Ok(read) => labels = Some(read),
                Err(found) => faults = found,
            }
        }
        let namespace = namespace::read(file, cluster, file.or_default("clusterAdmin")?)?;
        Ok(Self { namespace, existence, labels, faults, place: file.place() })
    }
}

fn read_labels(file: Field<'_>) -> Result<Labels, Vec<Finding>> {
    let mut labels = Labels::new();
    let mut faults = Vec::new();
    for (key, field) in file.or_default::<BTreeMap<SmolStr, Field<'_>>>("labels")? {
        match label_value(&key, field) {
            Ok(value) => {
                labels.insert(key, value);
            }
            Err(fault) => faults.push(fault),
        }
    }
    if faults.is_empty() { Ok(labels) } else { Err(faults) }
}

fn label_value(key: &str, field: Field<'_>) -> Result<SmolStr, Finding> {
    if key.starts_with("kubernetes.io/") || key.starts_with("k8s.io/") {
        return Err(field.invalid("is a label that Kubernetes keeps for itself"));
    }
    let value: SmolStr = field.read()?;
    if !names::is_label_key(key) || !names::is_label_value(&value) {
        let fault = field.invalid("is not a label that Kubernetes allows");
        return Err(fault.help("use at most 63 letters, digits, `-`, `_` and `.`"));
    }
    Ok(value)
}
