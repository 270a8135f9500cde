//! How a reconciler says which objects of a cluster wake a target.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::clients::kube::{Access, Kind, KindName, Namespace};

#[derive(Debug, PartialEq)]
pub struct Watch {
    pub access: Access,
    pub kind: KindName,
    /// A kind that has no namespace ignores it.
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
    /// Those that the target's last report has as `missing`, or as an action that is not done.
    Reported,
}

impl Watch {
    pub fn within(namespace: &Namespace, kind: impl Into<KindName>, objects: Objects) -> Self {
        Self { access: namespace.access.clone(), kind: kind.into(), namespace: Some(namespace.name.clone()), objects }
    }

    /// Of the Namespace itself.
    pub fn of(namespace: &Namespace) -> Self {
        Self { namespace: None, ..Self::within(namespace, Kind::NAMESPACE, Objects::named(&namespace.name)) }
    }
}

impl Objects {
    pub fn named(name: &str) -> Self {
        Self::Chosen { names: vec![name.into()], integrations: Vec::new() }
    }

    pub fn may_include(&self, name: &str, annotations: &BTreeMap<String, String>) -> bool {
        let Self::Chosen { names, integrations } = self else { return true };
        let is_marked =
            annotations.get(crate::k8s::marks::INTEGRATION).is_some_and(|found| integrations.contains(&&**found));
        is_marked || names.iter().any(|wanted| wanted == name)
    }
}
