//! The parameters of one entry, merged over their levels.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use smol_str::SmolStr;

use crate::{
    catalog::Field,
    clients::vault::{self, SecretRef},
    model::{Code, Finding},
};

const MAX_PER_LEVEL: usize = 2000;

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Parameter {
    Plain(Value),
    Secret(SecretRef),
}

/// The parameters are sorted by name. They are no map, since a map would take a kilobyte for even one.
pub type Parameters = Box<[(String, Parameter)]>;

pub struct Levels {
    allowed_paths: Vec<SmolStr>,
    merged: BTreeMap<String, Parameter>,
    forbidden_paths: Vec<Finding>,
}

impl Levels {
    pub fn of(saas: Field<'_>) -> Result<Self, Finding> {
        Ok(Self {
            allowed_paths: saas.or_default("allowedSecretParameterPaths")?,
            merged: BTreeMap::new(),
            forbidden_paths: Vec::new(),
        })
    }

    /// Lays a level over those so far. `fill` gets each text that may be a template.
    pub fn add(
        &mut self,
        level: Field<'_>,
        fill: impl Fn(&str, Field<'_>) -> Result<String, Finding>,
    ) -> Result<(), Finding> {
        let plain: Map<_, _> = level.or_default("parameters")?;
        let secret: Vec<Field<'_>> = level.or_default("secretParameters")?;
        if plain.len() + secret.len() > MAX_PER_LEVEL {
            return Err(level.invalid(&format!("has more than the limit of {MAX_PER_LEVEL} parameters")));
        }
        for (name, mut value) in plain {
            if let Value::String(text) = &mut value {
                let all: Field<'_> = level.required("parameters")?;
                *text = fill(text, all.get(&name).unwrap_or(all))?;
            }
            self.merged.insert(name, Parameter::Plain(value));
        }
        for item in secret {
            let name = item.name("name")?;
            let written: Field<'_> = item.required("secret")?;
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
                self.forbidden_paths.push(Code::SECRET_PATH_NOT_ALLOWED.finding(message).at(&written.place()));
            }
            self.merged.insert(name.into(), Parameter::Secret(secret));
        }
        Ok(())
    }

    pub fn into_merged(self) -> Result<Parameters, Vec<Finding>> {
        if self.forbidden_paths.is_empty() { Ok(self.merged.into_iter().collect()) } else { Err(self.forbidden_paths) }
    }
}

/// Each entry has its own copy of the levels above it, so a small file could otherwise fill the memory.
pub struct Budget {
    limit: usize,
    spent: usize,
}

impl Budget {
    pub const OF_TARGET: Self = Self { limit: 8 << 20, spent: 0 };
    pub const OF_FILE: Self = Self { limit: 256 << 20, spent: 0 };

    pub fn spend<'a>(
        &mut self,
        values: impl Iterator<Item = (&'a String, &'a Value)>,
        copies: usize,
        saas: Field<'_>,
    ) -> Result<(), Finding> {
        let bytes: usize = values.map(|(name, value)| name.len() + value.to_string().len() + size_of::<Value>()).sum();
        self.spent = self.spent.saturating_add(bytes.saturating_mul(copies));
        if self.spent > self.limit {
            return Err(saas
                .invalid(&format!("gives its targets more than the limit of {} MiB of parameters", self.limit >> 20)));
        }
        Ok(())
    }
}

pub fn plain(parameters: &Parameters) -> impl Iterator<Item = (&String, &Value)> {
    parameters.iter().filter_map(|(name, parameter)| match parameter {
        Parameter::Plain(value) => Some((name, value)),
        Parameter::Secret(_) => None,
    })
}
