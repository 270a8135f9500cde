//! Whether and how `terraform-resources` runs.

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Pattern, Span};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Terraform {
    /// The module of each provider, as an absolute path or any other `source`. Without one, the reconciler is off.
    pub modules: BTreeMap<String, String>,
    /// The accounts that are planned. The default is all.
    pub accounts: Option<Vec<Pattern>>,
    /// Those of them that are applied too.
    pub apply: Vec<Pattern>,
    /// The Vault folder through which outputs go to secret sync. `apply` needs it.
    pub outputs_path: String,
    /// `tofu` or `terraform`.
    pub program: PathBuf,
    /// Files that are copied into each root module, for example to pin or configure a provider.
    pub root_files: Vec<PathBuf>,
    /// Keep each state in this folder instead of in S3. All workers must share it, so it is for trying trueup out.
    pub state_dir: Option<PathBuf>,
    /// How many accounts a process runs at once. Each takes about 1 GB.
    pub slots: NonZeroU16,
    pub run_timeout: Span,
    /// Plan unmerged data too. A plan runs a module's code on its values, with the account's keys.
    pub plan_unmerged: bool,
}

impl Default for Terraform {
    fn default() -> Self {
        Self {
            modules: BTreeMap::new(),
            accounts: None,
            apply: Vec::new(),
            outputs_path: String::new(),
            program: "tofu".into(),
            root_files: Vec::new(),
            state_dir: None,
            slots: NonZeroU16::MIN,
            run_timeout: Span::seconds(2 * 3600),
            plan_unmerged: false,
        }
    }
}

impl Terraform {
    pub fn plans(&self, account: &str) -> bool {
        !self.modules.is_empty()
            && self.accounts.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(account)))
    }

    pub fn applies(&self, account: &str) -> bool {
        self.plans(account) && self.apply.iter().any(|pattern| pattern.matches(account))
    }

    /// Where Vault keeps the outputs for one Secret.
    pub fn stored_path(&self, cluster: &str, namespace: &str, secret: &str) -> String {
        format!("{}/terraform-resources/{cluster}/{namespace}/{secret}", self.outputs_path.trim_matches('/'))
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.apply.is_empty() || !self.outputs_path.is_empty(), "terraform.apply needs terraform.outputs_path");
        // A relative state_dir would lie in a working folder, and be removed with it.
        ensure!(
            self.state_dir.iter().all(|folder| folder.is_absolute())
                && self.modules.values().all(|source| !source.starts_with('.')),
            "terraform.state_dir and the folders in terraform.modules must be absolute paths"
        );
        Ok(())
    }
}
