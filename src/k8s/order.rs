//! The order in which objects are written, so that each finds what it needs. Pure.

use serde_json::Value;

use super::object::Identity;
use crate::clients::kube::Kind;

const FOUNDATIONS: [&str; 8] = [
    "ResourceQuota",
    "NetworkPolicy",
    "ConfigMap",
    "PersistentVolumeClaim",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "Secret",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Definition,
    Foundation(usize),
    CustomResource,
    Pod,
    #[default]
    Rest,
}

impl Stage {
    pub fn of(id: &Identity) -> Self {
        let is_built_in =
            !id.group.contains('.') || [".k8s.io", ".openshift.io"].iter().any(|end| id.group.ends_with(end));
        match FOUNDATIONS.iter().position(|kind| id.kind == *kind) {
            _ if !is_built_in => Self::CustomResource,
            Some(position) => Self::Foundation(position),
            None if id.kind == Kind::DEFINITION.name => Self::Definition,
            None if id.is_core("Pod") => Self::Pod,
            None => Self::Rest,
        }
    }

    /// That of the objects which `definition` defines.
    pub fn under(definition: &Value) -> Self {
        match definition["metadata"]["annotations"]["krane.shopify.io/predeployed"].as_str() {
            Some("false") => Self::Rest,
            _ => Self::CustomResource,
        }
    }
}
