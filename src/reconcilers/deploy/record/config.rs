//! The configuration of a release: what an entry was rendered from, beside its commit.
//!
//! A secret parameter is stored as its place in Vault, and never as its value.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::{
    clients::vault::{self, SecretRef},
    model::digest,
    reconcilers::deploy::saas::{Deploy, Entry, Parameter, Parameters, Provider},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub path: String,
    pub provider: Provider,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parameters: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    secret_parameters: BTreeMap<String, SecretParameter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SecretParameter {
    path: SmolStr,
    field: SmolStr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    base64: bool,
}

impl Config {
    pub fn of(entry: &Entry) -> Self {
        let mut config = Self {
            path: entry.source.path.clone(),
            provider: entry.source.provider,
            parameters: BTreeMap::new(),
            secret_parameters: BTreeMap::new(),
        };
        for (name, parameter) in entry.parameters.iter().cloned() {
            match parameter {
                Parameter::Plain(value) => {
                    config.parameters.insert(name, value);
                }
                Parameter::Secret(SecretRef { path, field, version, is_base64 }) => {
                    let secret = SecretParameter { path, field, version, base64: is_base64 };
                    config.secret_parameters.insert(name, secret);
                }
            }
        }
        config
    }

    pub fn digest(&self) -> String {
        let mut all = json!(self);
        all.sort_all_objects();
        digest(all.to_string())
    }

    pub fn parameters(&self) -> Parameters {
        let mut by_name = BTreeMap::new();
        for (name, value) in &self.parameters {
            by_name.insert(name.clone(), Parameter::Plain(value.clone()));
        }
        for (name, secret) in self.secret_parameters.clone() {
            let SecretParameter { path, field, version, base64 } = secret;
            by_name.insert(name, Parameter::Secret(SecretRef { path, field, version, is_base64: base64 }));
        }
        by_name.into_iter().collect()
    }

    pub fn vault_paths(&self) -> impl Iterator<Item = &str> {
        self.secret_parameters.values().map(|secret| &*secret.path)
    }

    /// Whether the saas file may still read every secret parameter of this configuration.
    pub fn is_allowed_in(&self, deploy: &Deploy) -> bool {
        self.vault_paths().all(|path| deploy.secret_paths.iter().any(|folder| vault::is_within(path, folder)))
    }

    /// Names what differs between two configurations. The result holds no parameter's value.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        if self.path != other.path || self.provider != other.provider {
            differences.push("the `path`".into());
        }
        let names: BTreeSet<_> = self.parameter_names().chain(other.parameter_names()).collect();
        for name in names {
            let is_same = self.parameters.get(name) == other.parameters.get(name)
                && self.secret_parameters.get(name) == other.secret_parameters.get(name);
            if !is_same {
                differences.push(format!("the parameter `{name}`"));
            }
        }
        differences
    }

    fn parameter_names(&self) -> impl Iterator<Item = &String> {
        self.parameters.keys().chain(self.secret_parameters.keys())
    }
}
