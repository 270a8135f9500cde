//! A namespace's file.

use super::cluster;
use crate::{
    catalog::{Field, Schema, View},
    clients::kube::{Namespace, names},
    model::Finding,
};

pub fn read(namespace: Field<'_>, cluster: Field<'_>, as_admin: bool) -> Result<Namespace, Finding> {
    let name = namespace.name("name")?;
    if !names::is_dns_label(&name) {
        return Err(namespace.required::<Field<'_>>("name")?.mismatch("a name that Kubernetes allows for a namespace"));
    }
    Ok(Namespace { access: cluster::access(cluster, as_admin)?, name })
}

pub fn cluster_of<'a>(view: &View<'a>, namespace: Field<'a>) -> Result<Field<'a>, Finding> {
    view.follow(namespace.required("cluster")?, Schema::CLUSTER)
}

/// Returns `CLUSTER/NAMESPACE`. If the cluster's name cannot be read, the file's path stands in.
pub fn target_name<'a>(view: &View<'a>, namespace: Field<'a>) -> Result<String, Finding> {
    let name = namespace.name("name")?;
    match cluster_of(view, namespace).and_then(|cluster| cluster.name("name")) {
        Ok(cluster) => Ok(format!("{cluster}/{name}")),
        Err(_) => Ok(namespace.place().file.into()),
    }
}

/// The items of `openshiftResources`: its own, and those of its `sharedResources`.
pub fn resources<'a>(view: &View<'a>, namespace: Field<'a>) -> Result<Vec<Field<'a>>, Finding> {
    let mut items: Vec<Field<'a>> = namespace.or_default("openshiftResources")?;
    for reference in namespace.or_default::<Vec<Field<'_>>>("sharedResources")? {
        let shared = view.follow(reference, Schema::SHARED_RESOURCES)?;
        items.extend(shared.or_default::<Vec<Field<'a>>>("openshiftResources")?);
    }
    Ok(items)
}
