//! What a namespace's file says about the namespace itself.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::{
    appdata::namespace,
    catalog::{Field, View},
    clients::kube::{Namespace, names},
    framework::Halt,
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
    pub fn read<'a>(view: &View<'a>, file: Field<'a>) -> Result<Self, Halt> {
        let cluster = namespace::cluster_of(view, file)?;
        let is_deleted = file.or_default::<bool>("delete")?;
        let not_ours = if file.or_default("managedByExternal")? {
            Some(Halt::disabled_by(file.required("managedByExternal")?, "the namespace has `managedByExternal: true`"))
        } else {
            view.disables(cluster, Some("openshift-namespaces"))?.map(Box::new).map(Halt::Disabled)
        };
        let keeps_labels = !is_deleted && view.disables(cluster, Some("openshift-namespace-labels"))?.is_none();
        let existence = match not_ours {
            Some(reason) if !keeps_labels => return Err(reason),
            Some(_) => Existence::External,
            None if is_deleted => Existence::Absent,
            None => Existence::Present,
        };
        let (labels, faults) = match keeps_labels.then(|| labels(file)).transpose() {
            Ok(labels) => (labels, Vec::new()),
            Err(faults) => (None, faults),
        };
        let namespace = namespace::read(file, cluster, file.or_default("clusterAdmin")?)?;
        Ok(Self { namespace, existence, labels, faults, place: file.place() })
    }
}

fn labels(file: Field<'_>) -> Result<Labels, Vec<Finding>> {
    let mut labels = Labels::new();
    let mut faults = Vec::new();
    for (key, field) in file.or_default::<BTreeMap<SmolStr, Field<'_>>>("labels")? {
        match field.read::<SmolStr>() {
            _ if key.starts_with("kubernetes.io/") || key.starts_with("k8s.io/") => {
                faults.push(field.invalid("is a label that Kubernetes keeps for itself"))
            }
            Ok(value) if names::is_label_key(&key) && names::is_label_value(&value) => drop(labels.insert(key, value)),
            Ok(_) => faults.push(
                field
                    .invalid("is not a label that Kubernetes allows")
                    .help("use at most 63 letters, digits, `-`, `_` and `.`"),
            ),
            Err(fault) => faults.push(fault),
        }
    }
    if faults.is_empty() { Ok(labels) } else { Err(faults) }
}
