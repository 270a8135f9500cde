//! A rendered Kubernetes object.

use std::fmt;

use serde_json::Value;
use smol_str::SmolStr;

use crate::model::{Code, Finding, Place};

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
    /// The error completes "an object …".
    pub fn new(body: Value, place: &Place) -> Result<Self, &'static str> {
        let text =
            |pointer| body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty()).map(SmolStr::new);
        let kind = text("/kind").ok_or("has no `kind`")?;
        let name = match text("/metadata/name") {
            None if kind == "List" => "(unnamed)".into(),
            Some(name) if !matches!(&*name, "." | "..") && !name.contains(['/', '%']) => name,
            Some(_) => return Err("has a name that is `.` or `..`, or holds `/` or `%`"),
            None => return Err("has no text as `metadata.name`"),
        };
        let api_version = text("/apiVersion").ok_or("has no `apiVersion`")?;
        let group = api_version.split_once('/').map_or("", |(group, _)| group).into();
        Ok(Self { id: Identity { group, kind, name }, api_version, body, place: place.clone() })
    }

    /// `predicate` follows the object's `Kind/name`.
    pub fn finding(&self, code: Code, predicate: impl fmt::Display) -> Finding {
        code.finding(format!("{} {predicate}", self.id)).at(&self.place)
    }
}
