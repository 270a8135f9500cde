//! Requests about objects of any kind, as JSON.

use std::collections::BTreeMap;

use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, WARNING},
};
use kube::{
    api::{ListMeta, ObjectMeta, PartialObjectMeta},
    core::Status,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Access, Kube, KubeError, Resource, names, unless_absent};

const JSON: &str = "application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

const PAGE: usize = 500;

/// The server's verdict on a write. Its words can quote the object, and the live one.
pub struct Answer {
    /// The object as it would be stored, or the refusal.
    pub outcome: Result<Value, Box<Status>>,
    pub warnings: Vec<String>,
}

impl Kube {
    pub async fn object(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, KubeError> {
        // As a path, these would mean something else than an object.
        if [namespace, name].iter().any(|segment| matches!(*segment, "" | "." | "..") || segment.contains(['/', '%'])) {
            return Ok(None);
        }
        unless_absent(self.get(access, &resource.path(Some(namespace), Some(name)), JSON).await)
    }

    pub async fn metadata(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Vec<ObjectMeta>, KubeError> {
        let list: Vec<PartialObjectMeta> =
            self.list(access, &resource.path(Some(namespace), None), "", METADATA_LIST).await?;
        Ok(list.into_iter().map(|object| object.metadata).collect())
    }

    /// Those that have all of `labels`. The items lack `apiVersion` and `kind`, unless they are custom resources.
    pub async fn objects<T: DeserializeOwned>(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<Vec<T>, KubeError> {
        // No object has a label that could be read as an operator of the selector.
        if !labels.iter().all(|(key, value)| names::is_label_key(key) && names::is_label_value(value)) {
            return Ok(Vec::new());
        }
        let selector = labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        self.list(access, &resource.path(Some(namespace), None), &selector, JSON).await
    }

    pub async fn serves_group(&self, access: &Access, name: &str) -> Result<bool, KubeError> {
        let served = self.call(access, |client| async move { client.list_api_groups().await }).await?;
        Ok(served.groups.iter().any(|group| group.name == name))
    }

    /// The OpenAPI document of a resource's group and version.
    pub async fn open_api(&self, access: &Access, resource: &Resource) -> Result<Option<Value>, KubeError> {
        let collection = resource.path(None, None);
        unless_absent(
            self.get(access, &format!("/openapi/v3{}", collection.rsplit_once('/').unwrap_or_default().0), JSON).await,
        )
    }

    /// Whether a namespace is known to be absent. A token that may not read namespaces cannot tell.
    pub async fn lacks_namespace(&self, access: &Access, name: &str) -> Result<bool, KubeError> {
        let read = |client| async move {
            kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(client).get_metadata(name).await
        };
        match unless_absent(self.call(access, read).await) {
            Ok(found) => Ok(found.is_none_or(|found| found.metadata.deletion_timestamp.is_some())),
            Err(error) if error.code() == Some(403) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// For `k8s::write` alone. `uri` ends in `?` or `&`.
    pub async fn send(
        &self,
        access: &Access,
        method: Method,
        uri: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Answer, KubeError> {
        // The server gives up on a slow webhook a little before we give up on the server, and then names it.
        let uri = format!("{uri}timeout={}s", self.timeout.as_secs().saturating_sub(1).max(1));
        let (method, uri) = (&method, &uri);
        let send = |client: kube::Client| async move {
            let request =
                Request::builder().method(method).uri(uri).header(CONTENT_TYPE, content_type).header(ACCEPT, JSON);
            let request = request.body(body.to_string().into_bytes().into()).map_err(kube::Error::HttpError)?;
            let (head, reply) = client.send(request).await?.into_parts();
            let reply = reply.collect_bytes().await?;
            let refusal = || {
                Box::new(Status { code: head.status.as_u16(), ..serde_json::from_slice(&reply).unwrap_or_default() })
            };
            let outcome = match head.status.as_u16() {
                200..300 => Ok(serde_json::from_slice(&reply).map_err(kube::Error::SerdeError)?),
                401 | 429 => return Err(kube::Error::Api(refusal())),
                _ => Err(refusal()),
            };
            // Each is `299 - "TEXT"`.
            let text = |header: &http::HeaderValue| {
                serde_json::from_slice(header.as_bytes().splitn(3, |byte| *byte == b' ').nth(2)?).ok()
            };
            Ok(Answer { outcome, warnings: head.headers.get_all(WARNING).iter().filter_map(text).collect() })
        };
        self.call(access, send).await
    }

    /// A page that fails, fails the list.
    async fn list<T: DeserializeOwned>(
        &self,
        access: &Access,
        path: &str,
        selector: &str,
        accept: &str,
    ) -> Result<Vec<T>, KubeError> {
        #[derive(serde::Deserialize)]
        struct Page<T> {
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: ListMeta,
        }

        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let query = format!("labelSelector={}&limit={PAGE}&continue={}", encoded(selector), encoded(&next));
            let page: Page<T> = self.get(access, &format!("{path}?{query}"), accept).await?;
            all.extend(page.items.unwrap_or_default());
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    async fn get<T: DeserializeOwned>(&self, access: &Access, path: &str, accept: &str) -> Result<T, KubeError> {
        let read = |client: kube::Client| async move {
            client
                .request(Request::get(path).header(ACCEPT, accept).body(Vec::new()).map_err(kube::Error::HttpError)?)
                .await
        };
        self.call(access, read).await
    }
}

pub fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
