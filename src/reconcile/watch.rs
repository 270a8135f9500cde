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
    /// Those that have one of `names`, or that carry `mark`: an annotation's key and value.
    Chosen {
        names: Vec<SmolStr>,
        mark: Option<(&'static str, &'static str)>,
    },
    /// Those that the target's last report has as `missing`.
    Missing,
}

impl Objects {
    pub fn may_include(&self, name: &str, annotations: &BTreeMap<String, String>) -> bool {
        let Self::Chosen { names, mark } = self else { return true };
        let is_marked = mark.is_some_and(|(key, value)| annotations.get(key).is_some_and(|found| found == value));
        is_marked || names.iter().any(|wanted| wanted == name)
    }
}
