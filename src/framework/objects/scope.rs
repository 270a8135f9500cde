//! Which objects a target may write and prune, and what it wants of them. Pure.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    appdata::Managed,
    clients::kube::{Access, Namespace},
    framework::{Endpoint, Objects, TargetInfo, Watch},
    k8s::{
        marks::Integration,
        object::{Identity, Object},
        ownership::Signature,
    },
    model::{Code, Facts, Finding, Place},
    redact::Mask,
};

/// No namespace can have this name.
const WHOLE_CLUSTER: &str = "-";

/// What a target may write and prune, as far as the data alone tell.
#[derive(Debug, PartialEq, Hash)]
pub struct Scope {
    pub namespace: Namespace,
    pub parts: Box<[Part]>,
    /// The objects that the data name. They are watched, and never pruned.
    pub named: BTreeSet<Identity>,
    pub faults: Vec<Finding>,
    /// These findings are reported only where the cluster is not asked.
    pub offline_findings: Vec<Finding>,
}

/// The objects that have the marks of one integration.
#[derive(Debug, PartialEq, Hash)]
pub struct Part {
    pub integration: Integration,
    pub managed: Managed,
    pub duty: Duty,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Duty {
    Keep,
    /// The part also prunes the objects of its types that are nobody's.
    KeepAlone,
    /// The data name no object of the part, so all that is left to do is to prune.
    Prune,
    /// The key that turns the part on is gone, so its objects are only pointed out.
    PointOut,
}

impl Duty {
    pub fn writes(self) -> bool {
        matches!(self, Self::Keep | Self::KeepAlone)
    }
}

impl Scope {
    pub fn new(namespace: Namespace, parts: Vec<Part>) -> Self {
        Self {
            namespace,
            parts: parts.into(),
            named: BTreeSet::new(),
            faults: Vec::new(),
            offline_findings: Vec::new(),
        }
    }

    /// Returns the scope of a cluster's objects that belong to no namespace.
    pub fn of_cluster(access: Access, parts: Vec<Part>) -> Self {
        Self::new(Namespace { access, name: WHOLE_CLUSTER.into() }, parts)
    }

    pub fn is_whole_cluster(&self) -> bool {
        self.namespace.name == WHOLE_CLUSTER
    }

    pub fn signature(&self) -> Signature {
        Signature { integrations: self.parts.iter().map(|part| part.integration.name).collect(), caller: None }
    }

    pub fn writes(&self, integration: Integration) -> bool {
        self.parts.iter().any(|part| part.integration == integration && part.duty.writes())
    }

    /// A watch of the objects of one kind.
    pub fn watch(&self, kind: crate::clients::kube::KindName, objects: Objects) -> Watch {
        let mut watch = Watch::within(&self.namespace, kind, objects);
        if self.is_whole_cluster() {
            watch.namespace = None;
        }
        watch
    }

    pub fn describe(&self) -> TargetInfo {
        let mut watches = Vec::new();
        if !self.is_whole_cluster() {
            watches.push(Watch::of_namespace(&self.namespace));
        }
        for Part { integration, managed, duty } in self.parts.iter().filter(|part| part.duty.writes()) {
            watches.extend(managed.types.iter().map(|kind| {
                let names = self.named.iter().filter(|id| kind.covers(&id.group, &id.kind)).map(|id| id.name.clone());
                let chosen = Objects::Chosen { names: names.collect(), integrations: vec![integration.name] };
                self.watch(kind.clone(), if *duty == Duty::KeepAlone { Objects::All } else { chosen })
            }));
        }
        TargetInfo {
            findings: self.faults.clone(),
            owns: self.named.iter().map(ToString::to_string).collect(),
            offline_findings: self.offline_findings.clone(),
            watches,
            ..TargetInfo::with_endpoints(vec![Endpoint::Cluster(self.namespace.access.clone())])
        }
    }

    /// The object that `body` stands for, if it is one that the part of `integration` may write.
    pub fn object(&self, integration: Integration, body: Value, place: &Place) -> Result<Object, Finding> {
        let name = body["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let unfit = |fault| Code::INVALID_DATA.finding(format!("the object `{name}` {fault}")).at(place);
        let object = Object::new(body, place).map_err(unfit)?;
        if self.parts.iter().any(|part| part.integration == integration && part.managed.includes(&object.id)) {
            Ok(object)
        } else {
            Err(object.finding(Code::UNMANAGED_NAME, "is not among the `managedResourceNames` of its type"))
        }
    }
}

#[derive(Default)]
pub struct Rendering {
    pub members: Vec<Member>,
    /// These objects are neither written nor pruned.
    pub left_alone: BTreeSet<Identity>,
    /// This is false if an object could not be rendered. Any leftover may then be that object.
    pub is_whole: bool,
    pub findings: Vec<Finding>,
    pub mask: Mask,
    pub facts: Facts,
}

impl Rendering {
    pub fn whole() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub fn add(&mut self, integration: Integration, object: Result<Object, Finding>) {
        match object {
            Ok(object) => self.members.push(Member { object: object.into(), integration, is_unread: false }),
            Err(fault) => self.findings.push(fault),
        }
    }
}

pub struct Member {
    pub object: Arc<Object>,
    pub integration: Integration,
    /// The object is made of placeholders, which no server could judge.
    pub is_unread: bool,
}
