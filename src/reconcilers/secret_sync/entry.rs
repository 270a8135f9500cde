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
    /// Whether reading `other` tells no more than reading this. A changed template could be made to fail on a guess.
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
    /// The name of its provisioner, such as an AWS account.
    pub provisioner: SmolStr,
    /// What a module may put before each output's name.
    pub prefix: SmolStr,
    /// None for one of Terraform, whose outputs come through Vault alone.
    pub module_run: Option<ModuleRun>,
    /// Where Vault keeps its outputs.
    pub stored_path: SmolStr,
    /// The Vault paths that its own declaration gives, which are the ones that an output may refer to.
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
