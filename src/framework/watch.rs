//! How a reconciler says which objects of a cluster wake a target.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::{
    clients::kube::{Access, Kind, KindName, Namespace},
    k8s::{
        marks::{CALLER, INTEGRATION},
        ownership::Signature,
    },
};

#[derive(Debug, PartialEq)]
pub struct Watch {
    pub access: Access,
    pub kind: KindName,
    /// The namespace is ignored for a cluster-scoped kind.
    pub namespace: Option<SmolStr>,
    pub objects: Objects,
}

#[derive(Debug, PartialEq)]
pub enum Objects {
    All,
    /// The objects that have one of `names`, or the mark of one of `integrations`.
    Chosen {
        names: Vec<SmolStr>,
        integrations: Vec<&'static str>,
    },
    /// The objects that have the marks of this writer.
    Signed(Signature),
    /// The objects that the target's last report has as `missing`, or as an action that is not done.
    Reported,
}

impl Watch {
    pub fn within(namespace: &Namespace, kind: impl Into<KindName>, objects: Objects) -> Self {
        Self { access: namespace.access.clone(), kind: kind.into(), namespace: Some(namespace.name.clone()), objects }
    }

    /// Watches the Namespace object itself.
    pub fn of_namespace(namespace: &Namespace) -> Self {
        Self { namespace: None, ..Self::within(namespace, Kind::NAMESPACE, Objects::named(&namespace.name)) }
    }
}

impl Objects {
    pub fn named(name: &str) -> Self {
        Self::Chosen { names: vec![name.into()], integrations: Vec::new() }
    }

    pub fn may_include(&self, name: &str, annotations: &BTreeMap<String, String>) -> bool {
        let mark = |key| annotations.get(key).map(String::as_str);
        let is_of = |integrations: &[&str]| mark(INTEGRATION).is_some_and(|found| integrations.contains(&found));
        match self {
            Self::All | Self::Reported => true,
            Self::Chosen { names, integrations } => is_of(integrations) || names.iter().any(|wanted| wanted == name),
            Self::Signed(Signature { integrations, caller }) => {
                is_of(integrations) && mark(CALLER) == caller.as_deref()
            }
        }
    }
}
