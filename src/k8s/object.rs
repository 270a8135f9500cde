//! A rendered Kubernetes object.

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};
use smol_str::SmolStr;

use crate::{
    model::{Code, Finding, Place},
    redact::HIDDEN,
};

/// Why a document is no valid object. Each message completes the words "an object …".
#[derive(Debug, thiserror::Error)]
pub enum InvalidObject {
    #[error("has no text as `{0}`")]
    Lacks(&'static str),
    #[error("has a name that is `.` or `..`, or holds `/` or `%`")]
    Name(Identity),
    #[error("has no text as `metadata.name`")]
    Unnamed(Identity),
}

/// An object's identity within a namespace. It leaves out the API version, since all versions are the same object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub group: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
}

impl Identity {
    pub fn core(kind: &str, name: &str) -> Self {
        Self { group: SmolStr::default(), kind: kind.into(), name: name.into() }
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.group.is_empty() && self.kind == kind
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// An object can hold secrets, so it has no `Debug`.
pub struct Object {
    pub id: Identity,
    pub api_version: SmolStr,
    /// The body is a mapping. Its `metadata` is one too, unless the object is a `List`.
    pub body: Value,
    /// The entry of the data that rendered it.
    pub place: Place,
    /// The file of the repository that it is made from, if the entry only names that.
    pub template: Option<SmolStr>,
    /// The text that the template and its variables say in the open, if the template has made the object with secrets.
    ///
    /// Filters may have disguised those secrets. So no value of the object is shown, and no key that is not in this
    /// text.
    pub open_text: Option<Arc<str>>,
    /// The checksum to use where qontract-reconcile sums something other than the body.
    pub checksum: Option<String>,
}

impl Object {
    pub fn new(body: Value, place: &Place) -> Result<Self, InvalidObject> {
        let text = |field: &'static str| {
            let value = field.split('.').fold(&body, |holder, key| &holder[key]);
            value.as_str().filter(|text| !text.is_empty()).map(SmolStr::new).ok_or(InvalidObject::Lacks(field))
        };
        let kind = text("kind")?;
        let api_version = text("apiVersion")?;
        let name = match text("metadata.name") {
            Ok(name) => name,
            Err(_) if kind == "List" => "(unnamed)".into(),
            Err(_) => SmolStr::default(),
        };
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let id = Identity { group: group.into(), kind, name };
        if id.name.is_empty() {
            return Err(InvalidObject::Unnamed(id));
        }
        if matches!(&*id.name, "." | "..") || id.name.contains(['/', '%']) {
            return Err(InvalidObject::Name(id));
        }
        Ok(Self { id, api_version, body, place: place.clone(), template: None, open_text: None, checksum: None })
    }

    /// Whether its values, and what a server says about it, must stay out of reports.
    pub fn is_secret(&self) -> bool {
        self.id.is_core("Secret") || self.open_text.is_some()
    }

    /// The path of one of its fields, without the words that may be secret.
    pub fn shown_field(&self, field: &str) -> String {
        let Some(open) = &self.open_text else { return field.into() };
        let is_open = |word: &str| {
            let is_position = word.len() <= 2 && word.bytes().all(|byte| byte.is_ascii_digit());
            is_position || ["data", "spec", "tls", "key", "certificate"].contains(&word) || open.contains(word)
        };
        let part = |part: &str| {
            let word = part.trim_end_matches(['.', '[', ']']);
            if is_open(word) { part.into() } else { format!("{HIDDEN}{}", &part[word.len()..]) }
        };
        field.split_inclusive(['.', '[', ']']).map(part).collect()
    }

    /// The error for naming another namespace than `own`.
    pub fn misplacement(&self, own: &str) -> Option<Finding> {
        let other = self.body["metadata"]["namespace"].as_str().filter(|other| !other.is_empty() && *other != own)?;
        let other = self.shown_field(other);
        let why = format!("names the namespace `{other}`, and is deployed to `{own}`");
        Some(self.finding(Code::WRONG_NAMESPACE, why))
    }

    /// Makes a finding whose message is the object's `Kind/name`, followed by `predicate`.
    pub fn finding(&self, code: Code, predicate: impl fmt::Display) -> Finding {
        let template = self.template.as_ref().map(|file| format!(" (from `{file}`)")).unwrap_or_default();
        code.finding(format!("{} {predicate}{template}", self.id)).at(&self.place)
    }
}

/// The metadata that no writer chooses.
pub const SET_BY_SERVER: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"];

/// Keeps the chosen entries of the map at `pointer`, if there is one.
pub fn retain(object: &mut Value, pointer: &str, keeps: impl Fn(&str, &Value) -> bool) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|key, value| keeps(key, value));
    }
}

pub fn items_mut<'a>(holder: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    holder.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Turns a Secret's `stringData` into the `data` that it becomes.
///
/// If a value is not text, the Secret stays as it is, so that the server refuses it.
pub fn encode_string_data(secret: &mut Value) {
    let Some(texts) = secret["stringData"].as_object() else { return };
    let mut data = Map::new();
    for (key, text) in texts {
        let Some(text) = text.as_str() else { return };
        data.insert(key.clone(), BASE64_STANDARD.encode(text).into());
    }
    for (key, value) in secret["data"].as_object().into_iter().flatten() {
        data.entry(key).or_insert_with(|| value.clone());
    }
    retain(secret, "", |key, _| key != "stringData");
    secret["data"] = data.into();
}

/// Gives each annotated rule of a PrometheusRule a link to where it is written, as qontract-reconcile does.
pub fn link_rules(object: &mut Value, url: &str) {
    if object["kind"] != "PrometheusRule" {
        return;
    }
    for rule in items_mut(object, "/spec/groups").flat_map(|group| items_mut(group, "/rules")) {
        if let Some(Value::Object(annotations)) = rule.get_mut("annotations")
            && !annotations.is_empty()
        {
            annotations.insert("html_url".into(), url.into());
        }
    }
}
