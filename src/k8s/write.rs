//! The only code that sends a write to a cluster. A dry run and the real write send the same body, but for
//! the version of the data that the real one notes.

use http::Method;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::marks::{CHECKSUM, DATA_VERSION};
use crate::{
    clients::kube::{Access, Answer, FIELD_MANAGER, Kube, KubeError, Namespace, Resource, Stamp, encoded},
    model::DataVersion,
    reads,
};

/// The right to write for real. The framework hands one to `apply`, and a test sees that nothing else makes one.
#[derive(Clone)]
pub struct Permit {
    /// What the writes are made from. It is unknown for data that are not in git.
    data: Option<DataVersion>,
    /// What a target creates in its first run surprises nobody, and so leaves no Event.
    is_first_run: bool,
}

impl Permit {
    pub fn for_apply(data: Option<DataVersion>, is_first_run: bool) -> Self {
        Self { data, is_first_run }
    }
}

/// It has no `Debug`, since it can hold secrets.
#[derive(Clone)]
pub enum Write {
    Create(Value),
    /// The whole object, with the resource version that was read.
    Put(Value),
    /// A JSON merge patch.
    Patch {
        name: String,
        patch: Value,
    },
    /// A forced server-side apply.
    Apply {
        manager: String,
        object: Value,
    },
    Delete {
        name: String,
        options: Value,
    },
}

/// What becomes of the dependents of an object that is deleted.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Propagation {
    Background,
    /// The object stays until they have gone.
    Foreground,
    Orphan,
}

impl Write {
    /// The server refuses it unless the object is still exactly at the version of `live`.
    pub(super) fn delete(live: &ObjectMeta, propagation: Propagation) -> Self {
        let preconditions = json!({"uid": live.uid, "resourceVersion": live.resource_version});
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        Self::Delete { name: live.name.clone().unwrap_or_default(), options }
    }

    pub fn body_mut(&mut self) -> &mut Value {
        match self {
            Self::Create(body)
            | Self::Put(body)
            | Self::Patch { patch: body, .. }
            | Self::Apply { object: body, .. }
            | Self::Delete { options: body, .. } => body,
        }
    }

    /// A patch or PUT that the server refuses unless the object is still at the version of `live`.
    pub fn at_version_of(&self, live: &Value) -> Self {
        let mut write = self.clone();
        write.body_mut()["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        write
    }
}

#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub kube: &'a Kube,
    pub access: &'a Access,
    pub namespace: &'a str,
    /// Without a permit, every write is a dry run.
    permit: Option<&'a Permit>,
    /// The reconciler in whose name each write leaves an Event.
    reporter: Option<&'static str>,
}

impl<'a> Writer<'a> {
    pub fn dry(kube: &'a Kube, access: &'a Access, namespace: &'a str) -> Self {
        Self { kube, access, namespace, permit: None, reporter: None }
    }

    pub fn real(kube: &'a Kube, namespace: &'a Namespace, permit: &'a Permit) -> Self {
        Self { kube, access: &namespace.access, namespace: &namespace.name, permit: Some(permit), reporter: None }
    }

    pub fn as_dry(self) -> Self {
        Self { permit: None, ..self }
    }

    pub fn reporting_as(self, reconciler: &'static str) -> Self {
        Self { reporter: Some(reconciler), ..self }
    }

    pub async fn send(self, resource: &Resource, write: &Write) -> Result<Answer, KubeError> {
        const JSON: &str = "application/json";
        let (method, name, content_type, body) = match write {
            Write::Create(object) => (Method::POST, None, JSON, object),
            Write::Put(object) => (Method::PUT, Some(name_of(object)), JSON, object),
            Write::Patch { name, patch } => (Method::PATCH, Some(&**name), "application/merge-patch+json", patch),
            Write::Apply { object, .. } => {
                (Method::PATCH, Some(name_of(object)), "application/apply-patch+yaml", object)
            }
            Write::Delete { name, options } => (Method::DELETE, Some(&**name), JSON, options),
        };
        if self.is_dry() && ignores_dry_run(resource) {
            let message = "OpenShift does not support dry run for this kind, and would really write it".into();
            return Ok(Answer {
                outcome: Err(Box::new(kube::core::Status { code: 400, message, ..Default::default() })),
                warnings: Vec::new(),
            });
        }
        let mut query = match write {
            // The server reads a deletion's options from the body alone, and so would overlook `dryRun`.
            Write::Delete { .. } if self.is_dry() => {
                return Ok(Answer { outcome: Ok(Value::Null), warnings: Vec::new() });
            }
            Write::Delete { .. } => String::new(),
            Write::Apply { manager, .. } => {
                format!("fieldValidation=Strict&fieldManager={}&force=true&", encoded(manager))
            }
            _ => format!("fieldValidation=Strict&fieldManager={FIELD_MANAGER}&"),
        };
        if self.is_dry() {
            query += "dryRun=All&";
        }
        let path = resource.path(Some(self.namespace), name);
        let noted = self.with_data_version(body);
        let body = noted.as_ref().unwrap_or(body);
        let answer = self.kube.send(self.access, method, &format!("{path}?{query}"), content_type, body).await?;
        let (Ok(stored), Some(permit)) = (&answer.outcome, self.permit) else { return Ok(answer) };
        let name = name.unwrap_or_else(|| name_of(body));
        if is_stored_as_sent(write, body, stored) {
            reads::note_written(
                resource.collection(self.access, self.namespace),
                name.into(),
                Stamp::of(stored).version(),
            );
        } else {
            reads::note_unverifiable();
        }
        let is_first_creation = permit.is_first_run && matches!(write, Write::Create(_));
        if let Some(reporter) = self.reporter
            && resource.is_namespaced
            && !is_first_creation
        {
            self.leave_event(resource, write, name, stored, reporter).await;
        }
        Ok(answer)
    }

    fn is_dry(self) -> bool {
        self.permit.is_none()
    }

    /// For a body that sets our marks. By this, `apply` knows what is newer than its own data.
    fn with_data_version(self, body: &Value) -> Option<Value> {
        let data = self.permit?.data.as_ref().filter(|_| body["metadata"]["annotations"][CHECKSUM].is_string())?;
        let mut noted = body.clone();
        noted["metadata"]["annotations"][DATA_VERSION] = data.to_string().into();
        Some(noted)
    }

    /// The token need not have the right, and the write stands either way.
    async fn leave_event(self, resource: &Resource, write: &Write, name: &str, object: &Value, reporter: &str) {
        let reason = match write {
            Write::Create(_) => "Created",
            Write::Delete { .. } => "Deleted",
            _ => "Updated",
        };
        let now = super::marks::stamp(jiff::Timestamp::now());
        let event = json!({
            "metadata": {"generateName": "trueup-"},
            "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, "name": name, "namespace": self.namespace, "uid": object["metadata"]["uid"]},
            "type": "Normal", "reason": reason, "message": format!("{reason} by trueup's reconciler {reporter}"),
            "source": {"component": "trueup"}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let path =
            Resource::from(crate::clients::kube::Kind::v1("", "Event", "events")).path(Some(self.namespace), None);
        self.kube.send(self.access, Method::POST, &format!("{path}?"), "application/json", &event).await.ok();
    }

    /// For a caller that must not pass on the server's words.
    pub async fn make(self, resource: &Resource, write: &Write) -> Result<Value, KubeError> {
        self.send(resource, write).await?.outcome.map_err(|status| kube::Error::Api(status).into())
    }
}

/// Tells whether the server has stored all that `body` says, and no further keys of data. An admission webhook may have
/// changed the object, and only another run can judge that.
fn is_stored_as_sent(write: &Write, body: &Value, stored: &Value) -> bool {
    if matches!(write, Write::Delete { .. }) {
        return false;
    }
    let has_sent_key = |field: &str, key: &String| body[field].get(key).is_some();
    let is_whole = matches!(write, Write::Create(_) | Write::Put(_));
    let has_further_data = ["data", "binaryData"].into_iter().any(|field| {
        let mut stored_keys = stored[field].as_object().into_iter().flat_map(|data| data.keys());
        is_whole && !stored_keys.all(|key| has_sent_key(field, key))
    });
    !has_further_data && includes(stored, body)
}

/// Tells whether `stored` has each field of `sent`. A null asks for no field, and the version is only a precondition.
fn includes(stored: &Value, sent: &Value) -> bool {
    match sent {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, value)| key == "resourceVersion" && value.is_string() || includes(&stored[key], value)),
        _ => stored == sent,
    }
}

fn ignores_dry_run(resource: &Resource) -> bool {
    const KINDS: [&str; 7] = [
        "ProjectRequest",
        "ImageStreamImport",
        "ImageStreamMapping",
        "ImageStreamTag",
        "ImageTag",
        "ImageSignature",
        "UserIdentityMapping",
    ];
    resource.group.ends_with(".openshift.io") && KINDS.contains(&&*resource.kind)
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_counts_as_stored_only_if_the_server_has_changed_nothing_of_it() {
        let sent = json!({"metadata": {"name": "a", "labels": {}, "resourceVersion": "1"}, "data": {"k": "v"}});
        let stored = |data| json!({"metadata": {"name": "a", "uid": "u", "resourceVersion": "2"}, "data": data});
        let patch = Write::Patch { name: "a".into(), patch: sent.clone() };
        for (write, data, expected) in [
            (Write::Put(sent.clone()), json!({"k": "v"}), true),
            (Write::Put(sent.clone()), json!({"k": "mutated"}), false),
            (Write::Put(sent.clone()), json!({}), false),
            (Write::Create(sent.clone()), json!({"k": "v", "injected": "x"}), false),
            (patch, json!({"k": "v", "untouched": "x"}), true),
            (Write::Delete { name: "a".into(), options: json!({}) }, json!({"k": "v"}), false),
        ] {
            assert_eq!(is_stored_as_sent(&write, &sent, &stored(data.clone())), expected, "{data}");
        }
    }
}
