//! The live objects of one namespace, as one look at it finds them.
//!
//! Pruning has to list each managed kind anyway, so that list also answers the reads of single objects.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kube::api::ObjectMeta;
use serde_json::Value;
use smol_str::SmolStr;
use tokio::sync::OnceCell;

use super::{object::Object, wanted};
use crate::{
    clients::kube::{Kind, Kube, KubeError, Namespace, Resource, Stamp},
    reads::{self, Source},
};

/// A list brings this many whole objects more than the target has, since others' objects may come first. The rest come
/// as metadata, so a neighbour's large objects cost no more than that.
const ROOM_FOR_OTHERS: usize = 32;

pub struct LiveObjects<'a> {
    kube: &'a Kube,
    pub namespace: &'a Namespace,
    lists: Vec<List<'a>>,
}

/// One kind, which is listed when it is first needed.
struct List<'a> {
    resource: &'a Resource,
    whole: usize,
    listed: OnceCell<Result<Arc<Listed>, KubeError>>,
}

pub struct Listed {
    pub metadata: Vec<ObjectMeta>,
    /// Every listed object by its name. It is `None` if only its metadata were read.
    bodies: HashMap<SmolStr, Option<Value>>,
}

impl<'a> LiveObjects<'a> {
    /// `listed` are the kinds that pruning will list, and `objects` what the target wants.
    pub fn new(
        kube: &'a Kube,
        namespace: &'a Namespace,
        listed: impl Iterator<Item = &'a Resource>,
        objects: &[&Object],
    ) -> Self {
        let list = |resource| List { resource, whole: whole_objects(resource, objects), listed: OnceCell::new() };
        let lists = listed.filter(|resource| has_reliable_list(resource)).map(list).collect();
        Self { kube, namespace, lists }
    }

    pub fn list<'l>(&'l self, resource: &'l Resource) -> BoxFuture<'l, Result<Arc<Listed>, KubeError>> {
        let Some(list) = self.planned_list(resource) else { return self.read_list(resource, 0).boxed() };
        list.listed.get_or_init(|| self.read_list(resource, list.whole)).map(Clone::clone).boxed()
    }

    /// A list that has failed says nothing, so the object is then read by itself.
    pub async fn object(&self, resource: &Resource, name: &str) -> Result<Option<Value>, KubeError> {
        let Namespace { access, name: namespace } = self.namespace;
        if self.planned_list(resource).is_some()
            && let Ok(listed) = self.list(resource).await
        {
            match listed.bodies.get(name) {
                None => return Ok(None),
                Some(Some(body)) => {
                    let source = Source::Object(resource.collection(access, namespace), name.into());
                    reads::note(source, Stamp::of(body).version());
                    return Ok(Some(body.clone()));
                }
                Some(None) => {}
            }
        }
        self.kube.object(access, resource, namespace, name).await
    }

    fn planned_list(&self, resource: &Resource) -> Option<&List<'a>> {
        let is_same = |other: &Resource| other.api_version == resource.api_version && other.kind == resource.kind;
        self.lists.iter().find(|list| is_same(list.resource))
    }

    async fn read_list(&self, resource: &Resource, whole: usize) -> Result<Arc<Listed>, KubeError> {
        let Namespace { access, name } = self.namespace;
        let listing = match self.kube.listing(access, resource, name, whole).await {
            // Others' objects may be too large to come in time.
            Err(KubeError::Unreachable(_)) if whole > 0 && !resource.is(Kind::JOB) => {
                self.kube.listing(access, resource, name, 0).await?
            }
            listing => listing?,
        };
        let mut listed = Listed { metadata: Vec::new(), bodies: HashMap::new() };
        for mut body in listing.whole {
            let Some(fields) = body.as_object_mut() else { continue };
            fields.insert("apiVersion".into(), resource.api_version.as_str().into());
            fields.insert("kind".into(), resource.kind.as_str().into());
            listed.add(wanted::metadata(&body), Some(body));
        }
        for metadata in listing.rest {
            listed.add(metadata, None);
        }
        Ok(Arc::new(listed))
    }
}

impl Listed {
    pub fn body(&self, name: &str) -> Option<&Value> {
        self.bodies.get(name)?.as_ref()
    }

    fn add(&mut self, metadata: ObjectMeta, body: Option<Value>) {
        self.bodies.insert(metadata.name.as_deref().unwrap_or_default().into(), body);
        self.metadata.push(metadata);
    }
}

/// OpenShift makes these lists up from other objects or from a cache, so they can lack what a single read finds.
fn has_reliable_list(resource: &Resource) -> bool {
    const MADE_UP: [&str; 3] = ["ImageStreamTag", "ImageTag", "Project"];
    !(resource.group.ends_with(".openshift.io") && MADE_UP.contains(&&*resource.kind))
}

/// Returns how many objects of a kind are listed whole.
fn whole_objects(resource: &Resource, objects: &[&Object]) -> usize {
    // Only its status tells whether a Job has ended, which its deletion depends on.
    if resource.is(Kind::JOB) {
        return usize::MAX;
    }
    // The values of other people's Secrets are never read.
    if resource.is(Kind::SECRET) {
        return 0;
    }
    let is_of_kind = |object: &&&Object| object.api_version == resource.api_version && object.id.kind == resource.kind;
    match objects.iter().filter(is_of_kind).count() {
        0 => 0,
        wanted => wanted + ROOM_FOR_OTHERS,
    }
}
