//! The parameters of one entry, merged over their levels.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use smol_str::SmolStr;

use crate::{
    catalog::Field,
    clients::vault::{self, SecretRef},
    model::{Code, Finding},
};

pub const SECRET_PATH_NOT_ALLOWED: Code = Code::rejection("secret-path-not-allowed");

#[derive(Debug, PartialEq)]
pub enum Parameter {
    Plain(Value),
    Secret(SecretRef),
}

pub type Parameters = BTreeMap<String, Parameter>;

pub struct Levels {
    allowed_paths: Vec<SmolStr>,
    merged: Parameters,
}

impl Levels {
    pub fn of(saas: Field<'_>) -> Result<Self, Finding> {
        Ok(Self { allowed_paths: saas.or_default("allowedSecretParameterPaths")?, merged: Parameters::new() })
    }

    /// Lays a level over those so far. `fill` gets each text that may be a template.
    pub fn add(
        &mut self,
        level: Field<'_>,
        fill: impl Fn(&str, Field<'_>) -> Result<String, Finding>,
    ) -> Result<(), Finding> {
        for (name, mut value) in level.or_default::<Map<_, _>>("parameters")? {
            if let Value::String(text) = &mut value {
                let all: Field<'_> = level.required("parameters")?;
                *text = fill(text, all.required(&name).unwrap_or(all))?;
            }
            self.merged.insert(name, Parameter::Plain(value));
        }
        for item in level.or_default::<Vec<Field<'_>>>("secretParameters")? {
            let (name, written): (_, Field<'_>) = (item.name("name")?, item.required("secret")?);
            let secret: SecretRef = written.read()?;
            let secret = SecretRef {
                path: fill(&secret.path, written)?.into(),
                field: fill(&secret.field, written)?.into(),
                ..secret
            };
            if !self.allowed_paths.iter().any(|folder| vault::is_within(&secret.path, folder)) {
                let message = format!(
                    "the secret parameter `{name}` reads `{}`, which is outside `allowedSecretParameterPaths`",
                    secret.path
                );
                return Err(SECRET_PATH_NOT_ALLOWED.finding(message).at(&written.place()));
            }
            self.merged.insert(name.into(), Parameter::Secret(secret));
        }
        Ok(())
    }

    pub fn into_merged(self) -> Parameters {
        self.merged
    }
}
