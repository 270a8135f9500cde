//! How a reconciler says which objects of a cluster wake a target.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::clients::kube::{Access, Kind};

#[derive(Debug, PartialEq)]
pub struct Watch {
    pub access: Access,
    pub kind: Kind,
    /// None for a kind that has no namespace.
    pub namespace: Option<SmolStr>,
    pub objects: Objects,
}

#[derive(Debug, PartialEq)]
pub enum Objects {
    All,
    /// Those that have one of `names`, or the mark of one of `integrations`.
    Chosen {
        names: Vec<SmolStr>,
        integrations: Vec<&'static str>,
    },
    /// Those that the target's last report has as `missing`.
    Missing,
}

impl Objects {
    pub fn may_include(&self, name: &str, annotations: &BTreeMap<String, String>) -> bool {
        let Self::Chosen { names, integrations } = self else { return true };
        let is_marked =
            annotations.get(crate::k8s::marks::INTEGRATION).is_some_and(|found| integrations.contains(&&**found));
        is_marked || names.iter().any(|wanted| wanted == name)
    }
}
