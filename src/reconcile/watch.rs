//! How a reconciler says which objects of a cluster wake a target.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::clients::kube::{Access, Kind};

/// Matches the objects that have one of `names`, or that carry `mark`.
#[derive(Debug, PartialEq)]
pub struct Watch {
    pub access: Access,
    pub kind: Kind,
    /// None for a kind that has no namespace.
    pub namespace: Option<SmolStr>,
    pub names: Vec<SmolStr>,
    /// An annotation's key and value.
    pub mark: Option<(&'static str, &'static str)>,
}

impl Watch {
    pub fn matches(&self, name: &str, annotations: &BTreeMap<String, String>) -> bool {
        let is_marked = self.mark.is_some_and(|(key, value)| annotations.get(key).is_some_and(|found| found == value));
        is_marked || self.names.iter().any(|wanted| wanted == name)
    }
}
