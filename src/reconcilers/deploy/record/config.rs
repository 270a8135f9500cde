//! What an entry was rendered from, beside its commit. A secret parameter is kept as its place in Vault.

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
    secret_parameters: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Secret {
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
                Parameter::Plain(value) => config.parameters.extend([(name, value)]),
                Parameter::Secret(SecretRef { path, field, version, is_base64 }) => {
                    config.secret_parameters.insert(name, Secret { path, field, version, base64: is_base64 });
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
        let plain = self.parameters.iter().map(|(name, value)| (name.clone(), Parameter::Plain(value.clone())));
        let secret =
            self.secret_parameters.clone().into_iter().map(|(name, Secret { path, field, version, base64 })| {
                (name, Parameter::Secret(SecretRef { path, field, version, is_base64: base64 }))
            });
        BTreeMap::from_iter(plain.chain(secret)).into_iter().collect()
    }

    pub fn vault_paths(&self) -> impl Iterator<Item = &str> {
        self.secret_parameters.values().map(|secret| &*secret.path)
    }

    /// Whether the saas file may still read all of its secret parameters.
    pub fn is_allowed_in(&self, deploy: &Deploy) -> bool {
        self.vault_paths().all(|path| deploy.secret_paths.iter().any(|folder| vault::is_within(path, folder)))
    }

    /// In words, and with no values.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let names = [self, other].map(|side| side.parameters.keys().chain(side.secret_parameters.keys()));
        let differs = |name: &&String| {
            self.parameters.get(*name) != other.parameters.get(*name)
                || self.secret_parameters.get(*name) != other.secret_parameters.get(*name)
        };
        let changed = BTreeSet::from_iter(names.into_iter().flatten().filter(differs));
        let source = (self.path != other.path || self.provider != other.provider).then(|| "the `path`".into());
        source.into_iter().chain(changed.into_iter().map(|name| format!("the parameter `{name}`"))).collect()
    }
}
