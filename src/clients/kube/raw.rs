//! Requests about objects of any kind, as JSON.

use std::time::Duration;

use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, WARNING},
};
use kube::core::Status;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use smol_str::SmolStr;

use super::{Access, Kind, Kube, KubeError, Resource, unless_absent};
use crate::reads::{self, Source, Version};

pub(super) const JSON: &str = "application/json";

const PROJECT_REQUESTS: &str = "/apis/project.openshift.io/v1/projectrequests?";
/// OpenShift makes a project and each object of its template within one request. If that runs out of time, the project
/// stays half made, so it gets the server's whole minute.
const PROJECT_TIMEOUT: Duration = Duration::from_secs(61);

/// The server's verdict on a write. Its words can quote the object, and the live one.
pub struct Answer {
    /// The object as it would be stored, or the refusal.
    pub outcome: Result<Value, Box<Status>>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
pub struct Caller {
    pub username: String,
    pub groups: Option<Vec<String>>,
}

/// Which object it is, and in which version.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stamp {
    pub namespace: SmolStr,
    pub name: SmolStr,
    uid: String,
    resource_version: String,
}

impl Stamp {
    pub fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }

    pub fn version(&self) -> Version {
        if self.resource_version.is_empty() {
            reads::note_unverifiable();
        }
        Version::of_object(&self.uid, &self.resource_version)
    }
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
        let found = unless_absent(self.get(access, &resource.path(Some(namespace), Some(name)), JSON).await)?;
        let version = found.as_ref().map(|object| Stamp::of(object).version()).unwrap_or_default();
        reads::note(Source::Object(resource.collection(access, namespace), name.into()), version);
        Ok(found)
    }

    pub async fn serves_group(&self, access: &Access, name: &str) -> Result<bool, KubeError> {
        let served = self.call(access, |client| async move { client.list_api_groups().await }).await?;
        Ok(served.groups.iter().any(|group| group.name == name))
    }

    /// The OpenAPI document of a resource's group and version.
    pub async fn open_api(&self, access: &Access, resource: &Resource) -> Result<Option<Value>, KubeError> {
        let collection = resource.path(None, None);
        let (group_version, _) = collection.rsplit_once('/').unwrap_or_default();
        unless_absent(self.get(access, &format!("/openapi/v3{group_version}"), JSON).await)
    }

    /// Whether a namespace is known to be absent. A token that may not read namespaces cannot tell.
    pub async fn lacks_namespace(&self, access: &Access, name: &str) -> Result<bool, KubeError> {
        match self.object(access, &Kind::NAMESPACE.into(), name, name).await {
            Ok(found) => Ok(found.is_none_or(|found| !found["metadata"]["deletionTimestamp"].is_null())),
            Err(error) if error.code() == Some(403) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Asks whom the cluster takes the token for. Returns `None` if it has no way to say, or does not allow the
    /// question.
    pub async fn caller(&self, access: &Access) -> Result<Option<Caller>, KubeError> {
        const REVIEWS: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews?";
        let review = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        match self.send(access, Method::POST, REVIEWS, JSON, &review).await?.outcome {
            Ok(answer) => return Ok(Caller::deserialize(&answer["status"]["userInfo"]).ok()),
            Err(status) if matches!(status.code, 403 | 404) => {}
            Err(status) => return Err(kube::Error::Api(status).into()),
        }
        match self.get::<Value>(access, "/apis/user.openshift.io/v1/users/~", JSON).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
            user => {
                let user = user?;
                let named = serde_json::json!({"username": user["metadata"]["name"], "groups": user["groups"]});
                Ok(Caller::deserialize(&named).ok())
            }
        }
    }

    /// Whether the token may do this, in one namespace or else in all. The question stores nothing.
    pub async fn may(
        &self,
        access: &Access,
        verb: &str,
        group: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<bool, KubeError> {
        const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?";
        let attributes = serde_json::json!({"verb": verb, "group": group, "resource": plural, "namespace": namespace});
        let review = serde_json::json!({"spec": {"resourceAttributes": attributes}});
        let answer = self.send(access, Method::POST, REVIEWS, JSON, &review).await?.outcome;
        Ok(answer.map_err(kube::Error::Api)?["status"]["allowed"] == true)
    }

    /// Sends a request with a body. Outside this client, only `k8s::write` may call it. `uri` ends in `?` or `&`.
    pub async fn send(
        &self,
        access: &Access,
        method: Method,
        uri: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Answer, KubeError> {
        let limit = if uri.starts_with(PROJECT_REQUESTS) { self.timeout.max(PROJECT_TIMEOUT) } else { self.timeout };
        // The server gives up on a slow webhook a little before we give up on the server, and then names it.
        let uri = format!("{uri}timeout={}s", limit.as_secs().saturating_sub(1).max(1));
        let method = &method;
        let uri = &uri;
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
            Ok(Answer { outcome, warnings: head.headers.get_all(WARNING).iter().filter_map(warning_text).collect() })
        };
        self.call_within(limit, access, send).await
    }

    pub(super) async fn get<T: DeserializeOwned>(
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
        self.call(access, read).await.inspect_err(|error| {
            if error.code() != Some(404) {
                reads::note_unverifiable();
            }
        })
    }
}

/// A `Warning` header has the form `299 - "TEXT"`.
fn warning_text(header: &http::HeaderValue) -> Option<String> {
    let quoted = header.as_bytes().splitn(3, |byte| *byte == b' ').nth(2)?;
    serde_json::from_slice(quoted).ok()
}

pub fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
