//! An entry of Vault, and the data's way of pointing at one of its fields.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use smol_str::SmolStr;

use super::VaultError;
use crate::model::decode_base64;

/// An entry's keys and values. It has no `Debug`, so it cannot be printed by accident.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<String, Box<RawValue>>")]
pub struct Values(pub BTreeMap<String, String>);

/// A value that is not a string becomes compact JSON, and null becomes empty. A number keeps all its digits.
impl TryFrom<BTreeMap<String, Box<RawValue>>> for Values {
    type Error = serde_json::Error;

    fn try_from(raw: BTreeMap<String, Box<RawValue>>) -> serde_json::Result<Self> {
        let text = |raw: &RawValue| {
            Ok(match serde_json::from_str(raw.get())? {
                Value::String(text) => text,
                Value::Null => String::new(),
                Value::Number(_) => raw.get().into(),
                other => other.to_string(),
            })
        };
        raw.into_iter().map(|(key, value)| Ok((key, text(&value)?))).collect::<Result<_, _>>().map(Self)
    }
}

/// A pointer to one field of an entry, which the data write as `{path, field, version?, format?}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretRef {
    pub path: SmolStr,
    pub field: SmolStr,
    pub version: Option<u32>,
    pub is_base64: bool,
}

impl SecretRef {
    pub fn pick(&self, values: &Values) -> Result<SecretString, VaultError> {
        let absent = |kind: &str| VaultError::Absent(format!("{kind} `{}` in `{}`", self.field, self.path));
        let value = values.0.get(self.field.as_str()).ok_or_else(|| absent("field"))?;
        if !self.is_base64 {
            return Ok(value.as_str().into());
        }
        let text = decode_base64(value).and_then(|bytes| String::from_utf8(bytes).ok());
        text.map(SecretString::from).ok_or_else(|| absent("base64 text as field"))
    }
}
