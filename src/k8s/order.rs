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
        if !is_built_in {
            Self::CustomResource
        } else if let Some(position) = FOUNDATIONS.iter().position(|kind| id.kind == *kind) {
            Self::Foundation(position)
        } else if id.kind == Kind::DEFINITION.name {
            Self::Definition
        } else if id.is_core("Pod") {
            Self::Pod
        } else {
            Self::Rest
        }
    }

    /// The stage of the custom resources that `definition` defines.
    pub fn under(definition: &Value) -> Self {
        match definition["metadata"]["annotations"]["krane.shopify.io/predeployed"].as_str() {
            Some("false") => Self::Rest,
            _ => Self::CustomResource,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stage_follows_from_the_group_and_the_kind() {
        for (group, kind, expected) in [
            ("apiextensions.k8s.io", "CustomResourceDefinition", Stage::Definition),
            ("", "ResourceQuota", Stage::Foundation(0)),
            ("rbac.authorization.k8s.io", "Role", Stage::Foundation(5)),
            ("example.com", "Role", Stage::CustomResource),
            ("", "Pod", Stage::Pod),
            ("apps", "Deployment", Stage::Rest),
            ("route.openshift.io", "Route", Stage::Rest),
        ] {
            let id = Identity { group: group.into(), kind: kind.into(), name: "a".into() };
            assert_eq!(Stage::of(&id), expected, "{group} {kind}");
        }
    }
}
