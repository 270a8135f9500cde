//! One Secret that a namespace's file asks for, and where its values come from.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::{clients::kube::Namespace, model::Place};

pub type Texts = BTreeMap<SmolStr, SmolStr>;

#[derive(Debug, PartialEq, Hash)]
pub struct Entry {
    pub name: SmolStr,
    pub kind: SmolStr,
    pub labels: Texts,
    pub annotations: Texts,
    pub source: Source,
    pub place: Place,
}

#[derive(Debug, PartialEq, Hash)]
pub enum Source {
    Vault(VaultEntry),
    External(Box<Resource>),
}

impl Source {
    /// Says whether reading `other` reveals no more than reading this source. An external resource must be the same in
    /// all, since a changed template could be made to fail on a guess at a secret.
    pub fn vouches_for(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Vault(one), Self::Vault(other)) => one.path == other.path,
            _ => self == other,
        }
    }
}

#[derive(Debug, PartialEq, Hash)]
pub struct VaultEntry {
    pub path: SmolStr,
    pub version: Option<u32>,
    /// The key that must hold a valid Alertmanager configuration.
    pub alertmanager_key: Option<SmolStr>,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Resource {
    pub identifier: SmolStr,
    /// The name of the resource's provisioner, such as an AWS account.
    pub provisioner: SmolStr,
    /// The prefix that a module may put before each output's name.
    pub prefix: SmolStr,
    /// A resource that Terraform applies has no module run, since its outputs come through Vault alone.
    pub module_run: Option<ModuleRun>,
    /// The path at which Vault keeps the resource's outputs.
    pub stored_path: SmolStr,
    /// An output may refer only to the Vault paths that the resource's own declaration gives.
    pub declared_paths: BTreeSet<SmolStr>,
    /// The Secret's keys and their templates. Without any, its data are the outputs.
    pub templates: Texts,
}

/// Where a module of External Resources v2 runs, and the Secret that it leaves there.
#[derive(Debug, PartialEq, Hash)]
pub struct ModuleRun {
    pub workers: Namespace,
    pub output_secret: SmolStr,
}
