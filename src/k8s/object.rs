//! A rendered Kubernetes object.

use std::fmt;

use serde_json::Value;
use smol_str::SmolStr;

use crate::model::{Code, Finding, Place};

/// Completes "an object …".
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("has no text as `{0}`")]
    Lacks(&'static str),
    #[error("has a name that is `.` or `..`, or holds `/` or `%`")]
    Name(Identity),
    #[error("has no text as `metadata.name`")]
    Unnamed(Identity),
}

/// The version is no part of it.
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

/// It has no `Debug`, since it can hold secrets.
pub struct Object {
    pub id: Identity,
    pub api_version: SmolStr,
    /// A mapping, whose `metadata` is one too unless this is a `List`.
    pub body: Value,
    /// The entry of the saas file that rendered it.
    pub place: Place,
}

impl Object {
    pub fn new(body: Value, place: &Place) -> Result<Self, Unfit> {
        let text = |field: &'static str| {
            let value = field.split('.').fold(&body, |holder, key| &holder[key]);
            value.as_str().filter(|text| !text.is_empty()).map(SmolStr::new).ok_or(Unfit::Lacks(field))
        };
        let (kind, api_version) = (text("kind")?, text("apiVersion")?);
        let name = text("metadata.name")
            .unwrap_or_else(|_| if kind == "List" { "(unnamed)".into() } else { SmolStr::default() });
        let id = Identity { group: api_version.split_once('/').map_or("", |(group, _)| group).into(), kind, name };
        if id.name.is_empty() {
            return Err(Unfit::Unnamed(id));
        } else if matches!(&*id.name, "." | "..") || id.name.contains(['/', '%']) {
            return Err(Unfit::Name(id));
        }
        Ok(Self { id, api_version, body, place: place.clone() })
    }

    /// `predicate` follows the object's `Kind/name`.
    pub fn finding(&self, code: Code, predicate: impl fmt::Display) -> Finding {
        code.finding(format!("{} {predicate}", self.id)).at(&self.place)
    }
}
