//! Watching the metadata of one kind of object.

use std::{collections::BTreeMap, pin::pin};

use futures::{StreamExt, TryStreamExt};
use kube::{
    Api,
    api::{DynamicObject, ListParams, ObjectMeta, PartialObjectMeta},
    runtime::watcher::{self, Error, Event},
};

use super::{Access, Kube, KubeError};
use crate::reads::Version;

/// The name under which the API server notes our writes.
pub const FIELD_MANAGER: &str = "trueup";

/// This annotation holds a copy of a Secret's values, and comes even with a watch of metadata alone.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What a watch tells of.
pub enum WatchEvent {
    /// From now on no change is missed. Anything may have changed before.
    Started,
    /// An object was added, changed or deleted.
    Object(ChangedObject),
}

pub struct ChangedObject {
    pub namespace: Option<String>,
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    /// The version is set if the object exists and only trueup has written to it, so that the event may be a run's own
    /// doing.
    pub version_by_trueup: Option<Version>,
}

impl ChangedObject {
    fn new(metadata: ObjectMeta, exists: bool) -> Self {
        let mut managers = metadata.managed_fields.iter().flatten().map(|fields| fields.manager.as_deref());
        let is_ours = exists && managers.all(|manager| manager == Some(FIELD_MANAGER));
        let version =
            metadata.uid.zip(metadata.resource_version).map(|(uid, version)| Version::of_object(&uid, &version));
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.remove(LAST_APPLIED);
        Self {
            namespace: metadata.namespace,
            name: metadata.name.unwrap_or_default(),
            annotations,
            version_by_trueup: if is_ours { version } else { None },
        }
    }
}

impl Kube {
    /// A kind that is not served, or not within a namespace, is a 404.
    async fn watchable(
        &self,
        access: &Access,
        name: &super::KindName,
        in_namespace: bool,
    ) -> Result<kube::api::ApiResource, KubeError> {
        let found: Option<super::Resource> = match name.known() {
            Some(kind) => Some(kind.into()),
            None => self
                .discovery(access, |_| true)
                .await?
                .of_kind(&name.kind)
                .find(|found| name.covers(&found.group, &found.kind))
                .cloned(),
        };
        let absent = KubeError::Refused { code: 404, reason: "NotFound".into(), fields: Vec::new() };
        let found = found.filter(|found| found.is_namespaced || !in_namespace).ok_or(absent)?;
        let version = found.api_version.rsplit('/').next().unwrap_or_default();
        let kind = kube::api::GroupVersionKind::gvk(&found.group, version, &found.kind);
        Ok(kube::api::ApiResource::from_gvk_with_plural(&kind, &found.plural))
    }

    /// Watches one namespace, or the whole cluster, until something goes wrong, and returns what that was.
    ///
    /// The watcher could resume after most errors. Starting again is one cure for all, a rotated token included.
    pub async fn watch(
        &self,
        access: &Access,
        kind: &super::KindName,
        namespace: Option<&str>,
        mut tell: impl FnMut(WatchEvent),
    ) -> KubeError {
        let kind = match self.watchable(access, kind, namespace.is_some()).await {
            Ok(kind) => kind,
            Err(error) => return error,
        };
        let api = |client| -> Api<PartialObjectMeta<DynamicObject>> {
            match namespace {
                Some(namespace) => Api::namespaced_with(client, namespace, &kind),
                None => Api::all_with(client, &kind),
            }
        };
        // One small list shows whether the token is good, and may read the kind.
        let proven = |client| async move {
            let api = api(client);
            api.list(&ListParams::default().limit(1)).await.map(|_| api)
        };
        let api = match self.call(access, proven).await {
            Ok(api) => api,
            Err(error) => return error,
        };
        // The time-out is also how long a connection that died in silence can go unnoticed.
        let events = kube::runtime::watcher(api, watcher::Config::default().timeout(60).page_size(200)).map_err(cause);
        let mut events = pin!(events);
        loop {
            match events.next().await {
                Some(Ok(Event::Init | Event::InitApply(_))) => {}
                Some(Ok(Event::InitDone)) => tell(WatchEvent::Started),
                Some(Ok(Event::Apply(object))) => tell(WatchEvent::Object(ChangedObject::new(object.metadata, true))),
                Some(Ok(Event::Delete(object))) => tell(WatchEvent::Object(ChangedObject::new(object.metadata, false))),
                Some(Err(error)) => return error,
                None => return KubeError::Unreachable("the watch ended".into()),
            }
        }
    }
}

fn cause(error: Error) -> KubeError {
    match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => cause.into(),
        Error::WatchError(status) => kube::Error::Api(status).into(),
        Error::NoResourceVersion => KubeError::Unreachable("the server gave no resource version".into()),
    }
}
