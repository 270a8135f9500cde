//! A private folder, and the commands of Terraform that run in it. All that they print is secret, but for errors'
//! titles.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use aws_credential_types::Credentials;
use regex::Regex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use tempfile::TempDir;
use tokio::{process::Command, sync::OwnedSemaphorePermit};
use tracing::{Instrument, info_span};

use crate::{
    clients::{rds::Region, vault::Values},
    config,
    model::{Code, Finding, clipped},
    program::{self, Limits},
    reconcilers::terraform::guard::MAX_PLAN_BYTES,
    redact::Mask,
};

/// After SIGTERM, Terraform has this long to finish the calls under way, save the state and free its lock.
const GRACE: Duration = Duration::from_secs(60);
const MAX_ERRORS: usize = 5;
const PLAN_FILE: &str = "saved.tfplan";
const PASSED_ON: [&str; 4] = ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE"];

pub struct Workspace {
    /// A program that is being stopped keeps the folder and the slot until it has ended.
    folder_and_slot: Arc<(TempDir, OwnedSemaphorePermit)>,
    program: PathBuf,
    timeout: Duration,
    keys: Credentials,
    region: Region,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoredState {
    resources: Vec<StoredResource>,
    pub outputs: Outputs,
}

#[derive(Deserialize)]
struct StoredResource {
    module: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
}

impl StoredState {
    /// Finds the address of a resource that stands outside any module, as none of ours does.
    pub fn flat_resource(&self) -> Option<String> {
        let flat = self.resources.iter().find(|resource| resource.module.is_none() && resource.mode == "managed");
        flat.map(|resource| format!("{}.{}", resource.kind, resource.name))
    }
}

#[derive(Default, Deserialize)]
pub struct Outputs(BTreeMap<String, Output>);

#[derive(Deserialize)]
struct Output {
    value: Box<RawValue>,
}

impl Outputs {
    pub fn has(&self, call: &str) -> bool {
        self.0.contains_key(call)
    }

    /// Reads a call's output `secret`, with numbers as text.
    pub fn of(&self, call: &str) -> Result<Values, Finding> {
        let values = self.0.get(call).and_then(|output| serde_json::from_str(output.value.get()).ok());
        values.ok_or_else(|| {
            Code::INVALID_OUTPUT.finding(format!("the module of `{call}` gives no map as its output `secret`"))
        })
    }
}

impl Workspace {
    pub fn new(
        settings: &config::Terraform,
        slot: OwnedSemaphorePermit,
        keys: Credentials,
        region: Region,
        files: &[(&str, Value)],
    ) -> Result<Self, Finding> {
        let write = || {
            let folder = program::private_folder()?;
            for file in &settings.root_files {
                fs::copy(file, folder.path().join(file.file_name().unwrap_or_default()))?;
            }
            for (name, json) in files {
                fs::write(folder.path().join(name), json.to_string())?;
            }
            std::io::Result::Ok(folder)
        };
        let folder = write().map_err(|error| {
            Code::TERRAFORM_FAILED
                .finding(format!("cannot write the root module, or read terraform.root_files: {error}"))
        })?;
        Ok(Self {
            folder_and_slot: Arc::new((folder, slot)),
            program: settings.program.clone(),
            timeout: settings.run_timeout.0,
            keys,
            region,
        })
    }

    pub async fn init(&self) -> Result<StoredState, Finding> {
        self.run(&["init", "-input=false", "-no-color"]).await?;
        let state = self.run(&["state", "pull"]).await?;
        if state.trim_ascii().is_empty() { Ok(StoredState::default()) } else { decoded("state pull", &state) }
    }

    /// Saves a plan, and returns it as JSON. A dry run takes no lock.
    pub async fn plan(&self, is_dry_run: bool) -> Result<Vec<u8>, Finding> {
        self.run(&["plan", "-input=false", "-no-color", &format!("-lock={}", !is_dry_run), "-out", PLAN_FILE]).await?;
        self.run(&["show", "-json", "-no-color", PLAN_FILE]).await
    }

    /// Terraform refuses the saved plan if the state has moved since.
    pub async fn apply(&self) -> Result<(), Finding> {
        self.run(&["apply", "-input=false", "-no-color", PLAN_FILE]).await.map(drop)
    }

    pub async fn outputs(&self) -> Result<Outputs, Finding> {
        decoded("output", &self.run(&["output", "-json", "-no-color"]).await?)
    }

    async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>, Finding> {
        let folder = self.folder_and_slot.0.path();
        let step = arguments[0];
        let mut command = Command::new(&self.program);
        let is_passed_on =
            |name: &str| program::is_plumbing(name) || PASSED_ON.iter().any(|start| name.starts_with(start));
        command
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .envs(program::variables(is_passed_on))
            .env("HOME", folder)
            .envs([
                ("AWS_ACCESS_KEY_ID", self.keys.access_key_id()),
                ("AWS_SECRET_ACCESS_KEY", self.keys.secret_access_key()),
                ("AWS_REGION", self.region.as_str()),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("CHECKPOINT_DISABLE", "1"),
                ("TF_IN_AUTOMATION", "1"),
            ]);
        let limits = Limits { time: self.timeout, grace: GRACE, output_bytes: MAX_PLAN_BYTES, memory_bytes: None };
        let ended = program::run(&mut command, limits, self.folder_and_slot.clone())
            .instrument(info_span!("terraform", step))
            .await;
        let ended = ended.map_err(|stopped| {
            Code::TERRAFORM_FAILED.finding(format!("`{} {step}` {stopped}", self.program.display()))
        })?;
        if ended.status.success() {
            return Ok(ended.stdout);
        }
        let said = Mask::of([self.keys.secret_access_key(), self.keys.access_key_id()]).hide(&ended.stderr);
        Err(failure(step, ended.status, &said))
    }
}

fn decoded<T: DeserializeOwned>(step: &str, json: &[u8]) -> Result<T, Finding> {
    serde_json::from_slice(json)
        .map_err(|_| Code::TERRAFORM_FAILED.finding(format!("`{step}` has not printed the JSON expected")))
}

/// An error's title and address are passed on. Its details and source lines can quote values, and so can quoted text.
fn failure(step: &str, status: std::process::ExitStatus, stderr: &str) -> Finding {
    static LOCK_ID: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^\s*ID:\s+([\w-]+)"));
    if stderr.contains("Error acquiring the state lock")
        && let Some(lock) = LOCK_ID.captures(stderr)
    {
        let finding = Code::STATE_LOCKED.finding(format!("the state is locked, with the id {}", &lock[1]));
        return finding.help("if no run holds it any more, free it with `force-unlock` and that id");
    }
    let errors: Vec<String> = format!("\n{stderr}").split("\nError: ").skip(1).take(MAX_ERRORS).map(summary).collect();
    let why = if errors.is_empty() { status.to_string() } else { errors.join("; ") };
    Code::TERRAFORM_FAILED.finding(format!("`{step}` has failed: {why}"))
}

/// One error is told by its title, and by the address of its resource or the message of its validation rule.
fn summary(error: &str) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|'[^']*'"#));
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^\s+with (\S+),$"));
    // The message of a validation rule is its module's author's own, so it may be shown.
    static RULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\n\n(\S[^\n]*(?:\n[^\n]+)*)\n\nThis was checked by"));
    let first_line = error.lines().next().unwrap_or_default();
    let title = clipped(QUOTED.replace_all(first_line, "(hidden)").into(), 350);
    match ADDRESS.captures(error).or_else(|| RULE.captures(error)) {
        Some(found) => format!("{title} ({})", found[1].replace('\n', " ")),
        None => title,
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_quotes_no_value() {
        for (error, expected) in [
            ("Bad password \"tulip\" or 'tulip'\n\n  on main.tf: tulip", "Bad password (hidden) or (hidden)"),
            ("Denied\n\n  with module.a.b,\n  on main.tf: tulip", "Denied (module.a.b)"),
            ("Invalid\n\n  on main.tf: tulip\n\nToo\nlarge.\n\nThis was checked by a rule", "Invalid (Too large.)"),
        ] {
            assert_eq!(summary(error), expected);
        }
    }
}
