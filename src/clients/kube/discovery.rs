//! Which kinds a cluster serves. Aggregated discovery takes two requests, and a broken API group cannot hold it up.

use std::{sync::Arc, time::Duration};

use kube::core::discovery::v2::APIGroupDiscovery;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use smol_str::{SmolStr, format_smolstr};
use tokio::time::Instant;

use super::{Access, Kind, Kube, KubeError};
use crate::reads::{self, Collection, Source, Version};

const MAX_AGE: Duration = Duration::from_secs(300);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// One kind in one version.
#[derive(Clone, Debug)]
pub struct Resource {
    pub group: SmolStr,
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub is_namespaced: bool,
    /// Objects of this kind can be listed and deleted.
    pub is_prunable: bool,
    pub(super) plural: SmolStr,
}

impl Resource {
    pub fn is(&self, kind: Kind) -> bool {
        self.group == kind.group && self.kind == kind.name
    }

    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// Returns the name that the kind's CustomResourceDefinition would have.
    pub fn definition(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// Returns the URL path of the collection, or of one object if there is a `name`. A cluster-scoped kind ignores
    /// `namespace`.
    pub fn path(&self, namespace: Option<&str>, name: Option<&str>) -> String {
        let namespace = if self.is_namespaced { namespace } else { None };
        path(&self.api_version, &self.plural, namespace, name)
    }

    pub fn collection(&self, access: &Access, namespace: &str) -> Collection {
        let namespace = if self.is_namespaced { namespace } else { "" };
        Collection(access.cluster.clone(), self.api_version.clone(), self.plural.clone(), namespace.into())
    }
}

pub(super) fn path(api_version: &str, plural: &str, namespace: Option<&str>, name: Option<&str>) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
    let segments = [root].into_iter().chain(api_version.split('/')).chain(scope).chain([plural]).chain(name);
    segments.map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect()
}

impl From<Kind> for Resource {
    fn from(kind: Kind) -> Self {
        let Kind { group, version, name, plural } = kind;
        Self {
            group: SmolStr::new_static(group),
            api_version: if group.is_empty() { version.into() } else { format_smolstr!("{group}/{version}") },
            kind: SmolStr::new_static(name),
            is_namespaced: ![Kind::NAMESPACE, Kind::DEFINITION].contains(&kind),
            is_prunable: true,
            plural: SmolStr::new_static(plural),
        }
    }
}

pub struct Discovery {
    /// Within a group, the preferred version comes first.
    resources: Vec<Resource>,
    /// The `apiVersion`s whose server does not answer.
    pub broken: Vec<SmolStr>,
    read_at: Instant,
    pub version: Version,
}

impl Discovery {
    pub fn find(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        self.of_kind(kind).find(|resource| resource.api_version == api_version)
    }

    /// Whether every group has answered, and the cluster serves each `apiVersion` and kind.
    pub fn serves_all<'a>(&self, mut kinds: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        self.broken.is_empty() && kinds.all(|(api_version, kind)| self.find(api_version, kind).is_some())
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    /// Returns the resources of this kind in every group and version.
    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Resource> {
        self.resources.iter().filter(move |resource| resource.kind == kind)
    }

    fn add(&mut self, APIGroupDiscovery { metadata, versions }: APIGroupDiscovery) {
        let group = SmolStr::from(metadata.and_then(|metadata| metadata.name).unwrap_or_default());
        for served in versions {
            let version = served.version.unwrap_or_default();
            let api_version = if group.is_empty() { version.into() } else { format_smolstr!("{group}/{version}") };
            if served.freshness.as_deref() == Some("Stale") {
                self.broken.push(api_version);
                continue;
            }
            self.resources.extend(served.resources.into_iter().filter_map(|resource| {
                Some(Resource {
                    group: group.clone(),
                    api_version: api_version.clone(),
                    kind: resource.response_kind?.kind?.into(),
                    is_namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    is_prunable: ["list", "delete"].iter().all(|verb| resource.verbs.iter().any(|has| has == verb)),
                    plural: resource.resource?.into(),
                })
            }));
        }
    }
}

impl Kube {
    /// Returns the cached discovery if it is recent and `suffices`, or else a new one.
    pub async fn discovery(
        &self,
        access: &Access,
        suffices: impl Fn(&Discovery) -> bool,
    ) -> Result<Arc<Discovery>, KubeError> {
        let found = self.cached_or_new(access, suffices).await;
        match &found {
            Ok(discovery) => reads::note(Source::Kinds(access.cluster.clone()), discovery.version),
            Err(_) => reads::note_unverifiable(),
        }
        found
    }

    async fn cached_or_new(
        &self,
        access: &Access,
        suffices: impl Fn(&Discovery) -> bool,
    ) -> Result<Arc<Discovery>, KubeError> {
        let asked = Instant::now();
        let connection = self.connection(access).await;
        let cached = connection.discovery.lock().await.clone();
        if let Some(cached) = cached
            && asked - cached.read_at < MAX_AGE
            && suffices(&cached)
        {
            return Ok(cached);
        }
        let both = |client: kube::Client| async move {
            tokio::try_join!(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated())
        };
        let (core, others) = self.call(access, both).await?;
        if core.items.is_empty() {
            return Err(KubeError::Unreachable(
                "it offers no aggregated discovery, which came with Kubernetes 1.27".into(),
            ));
        }
        let mut discovery =
            Discovery { resources: Vec::new(), broken: Vec::new(), read_at: asked, version: Version::default() };
        for group in core.items.into_iter().chain(others.items) {
            discovery.add(group);
        }
        let served = discovery.resources.iter().map(|resource| Version::of(resource.path(None, None)));
        discovery.version =
            served.chain(discovery.broken.iter().map(Version::of)).fold(Version::default(), Version::with);
        Ok(connection.discovery.lock().await.insert(Arc::new(discovery)).clone())
    }
}
