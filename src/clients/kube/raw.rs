//! Objects of any kind, as JSON: reads, and writes that are only ever dry runs.

use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, WARNING},
};
use kube::{
    api::{ObjectList, ObjectMeta, PartialObjectMeta},
    core::Status,
};
use serde_json::Value;

use super::{Access, Kube, KubeError, Resource, unless_absent};

const JSON: &str = "application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy)]
pub enum Write<'a> {
    Create,
    /// A JSON merge patch of the object with this name.
    Patch(&'a str),
}

/// The server's verdict on a dry run. Its words can quote the object, and the live one.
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
        unless_absent(self.get(access, &resource.path(Some(namespace), Some(name)), JSON).await)
    }

    pub async fn metadata(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Vec<ObjectMeta>, KubeError> {
        let list: ObjectList<PartialObjectMeta> =
            self.get(access, &resource.path(Some(namespace), None), METADATA_LIST).await?;
        Ok(list.into_iter().map(|object| object.metadata).collect())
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

    pub async fn dry_run(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
        write: Write<'_>,
        body: &Value,
    ) -> Result<Answer, KubeError> {
        let (method, name, content_type) = match write {
            Write::Create => (Method::POST, None, JSON),
            Write::Patch(name) => (Method::PATCH, Some(name), "application/merge-patch+json"),
        };
        // The server gives up on a slow webhook a little before we give up on the server, and then names it.
        let seconds = self.timeout.as_secs().saturating_sub(1).max(1);
        let uri = format!(
            "{}?dryRun=All&fieldValidation=Strict&fieldManager=trueup&timeout={seconds}s",
            resource.path(Some(namespace), name)
        );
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
                401 => return Err(kube::Error::Api(refusal())),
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

    async fn get<T: serde::de::DeserializeOwned>(
        &self,
        access: &Access,
        path: &str,
        accept: &str,
    ) -> Result<T, KubeError> {
        let read = |client: kube::Client| async move {
            client
                .request(Request::get(path).header(ACCEPT, accept).body(Vec::new()).map_err(kube::Error::HttpError)?)
                .await
        };
        self.call(access, read).await
    }
}
