//! Runs `helm template` on a private copy of a chart, with none of our credentials.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{process::Command, sync::Semaphore};
use url::Url;

use super::{
    Notes, clock,
    sources::{self, documents},
};
use crate::{
    config::Restrict,
    k8s::pod::items,
    model::{Code, Finding},
    program::{self, Limits, Stopped},
    reconcilers::deploy::saas::Source,
    redact::Mask,
    repo::{
        Checkout,
        files::{File, joined},
    },
    slots,
};

const LIMITS: Limits = Limits {
    time: Duration::from_secs(60),
    grace: Duration::ZERO,
    output_bytes: 16 << 20,
    memory_bytes: Some(512 << 20),
};
/// Go collects its garbage in time only if it knows of a limit.
const SOFT_MEMORY_LIMIT: &str = "400MiB";
const MAX_DEPENDENCIES: usize = 50;
const MAX_ERROR_LINES: usize = 5;

/// A branch may name one chart in any number of targets, and each run of helm may use all of its memory.
pub static UNMERGED_TURNS: Semaphore = Semaphore::const_new(2);

pub struct Chart<'a> {
    pub source: &'a Source,
    pub checkout: &'a Arc<Checkout>,
    /// Whether the trusted revision names this very chart, and so vouches for the repositories of its dependencies.
    pub is_trusted: bool,
    pub restrict: &'a Restrict,
}

/// A chart with its dependencies and values, in a private folder.
pub struct Prepared {
    home: TempDir,
    arguments: Vec<String>,
}

impl Prepared {
    pub async fn template(&self, mask: &Mask) -> Result<Vec<u8>, Finding> {
        let arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        run(self.home.path(), &arguments, Code::RENDER_ERROR, mask).await
    }

    /// Renders the chart as on another day. That rewrites the private copy, which cannot be used again.
    pub async fn template_at_another_time(self, mask: &Mask) -> Result<Vec<u8>, Finding> {
        tokio::task::block_in_place(|| clock::turn_back(self.home.path()))
            .map_err(|error| Code::UNREACHABLE.finding(format!("cannot copy the chart: {error}")))?;
        self.template(mask).await.map(|output| clock::restored(&output))
    }
}

impl Chart<'_> {
    pub async fn prepare(
        &self,
        mut files: Vec<File>,
        namespace: &str,
        values: &BTreeMap<String, Value>,
        mask: &Mask,
    ) -> Result<Prepared, Finding> {
        let metadata = self.metadata(&files)?;
        let origins = dependency_origins(metadata.values())?;
        let mut repositories = Vec::new();
        for origin in &origins {
            match origin.strip_prefix("file://") {
                Some(folder) => files.extend(sources::files(self.checkout, self.source, &self.inside(folder)?).await?),
                None => repositories.push(self.allowed(origin)?),
            }
        }
        let as_written: Vec<File> = files.extract_if(.., |file| metadata.contains_key(&file.path)).collect();
        // Helm reads YAML by other rules, so it is given the checked metadata as JSON while it fetches dependencies.
        files.extend(metadata.into_iter().map(|(path, document)| File { path, content: document.to_string().into() }));
        let uncopied = |error| Code::UNREACHABLE.finding(format!("cannot copy the chart: {error}"));
        let home = write(&files, values).map_err(uncopied)?;
        let helm = async |code: Code, arguments: &[&str]| run(home.path(), arguments, code, mask).await;
        let chart = format!("./repository/{}", self.source.path);

        for (number, url) in repositories.iter().filter(|url| url.scheme() == "https").enumerate() {
            helm(Code::UNREACHABLE, &["repo", "add", &format!("r{number}"), url.as_str()]).await?;
        }
        if !repositories.is_empty() {
            crate::reads::note_unverifiable();
        }
        if !origins.is_empty() {
            let code = if repositories.is_empty() { Code::RENDER_ERROR } else { Code::UNREACHABLE };
            helm(code, &["dependency", "build", &chart]).await?;
        }
        // The original files are put back, so that templates see the metadata with the types that Helm gives them.
        for File { path, content } in as_written {
            fs::write(home.path().join("repository").join(path), content).map_err(uncopied)?;
        }
        let skips_schema = !(repositories.is_empty() && files.iter().all(has_no_outside_schema));
        let skip = format!("--skip-schema-validation={skips_schema}");
        let arguments = ["template", &chart, "--namespace", namespace, "--values", "values.json", &skip];
        Ok(Prepared { home, arguments: arguments.map(String::from).into() })
    }

    /// The files that helm may take dependencies from, by path.
    fn metadata(&self, files: &[File]) -> Result<BTreeMap<String, Value>, Finding> {
        let mut found = BTreeMap::new();
        for name in ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"] {
            let path = joined(&self.source.path, name);
            if let Some(file) = files.iter().find(|file| Some(&file.path) == path.as_ref()) {
                let first = documents(&file.path, &file.content, &mut Notes::default())?.into_iter().next();
                found.insert(file.path.clone(), first.unwrap_or_default());
            } else if name == "Chart.yaml" {
                // A packed chart could hold anything.
                return Err(
                    Code::RENDER_ERROR.finding(format!("/{} is not a folder with a Chart.yaml", self.source.path))
                );
            }
        }
        Ok(found)
    }

    /// Resolves the folder of a `file://` dependency, which must lie inside the chart's repository.
    fn inside(&self, folder: &str) -> Result<String, Finding> {
        if !folder.starts_with('/')
            && let Some(path) = joined(&self.source.path, folder)
        {
            return Ok(path);
        }
        Err(Code::RENDER_ERROR.finding(format!("the chart's dependency at `{folder}` lies outside its repository")))
    }

    fn allowed(&self, origin: &str) -> Result<Url, Finding> {
        let is_plain = |url: &Url| matches!(url.scheme(), "https" | "oci") && !origin.contains(['@', '\\']);
        let url = Url::parse(origin).ok().filter(is_plain);
        let url = url.ok_or_else(|| {
            Code::RENDER_ERROR
                .finding("a dependency of the chart has a `repository` that is not a plain https, oci or file URL")
        })?;
        let host = url.host_str().unwrap_or_default();
        if !self.restrict.allows_host(host) {
            let message = format!("the chart has a dependency on the host `{host}`, which is not among restrict.hosts");
            return Err(Code::NOT_ALLOWED.finding(message));
        }
        if !self.is_trusted {
            let message = format!(
                "the trusted revision does not name this chart at this ref, \
                 so its dependency on `{host}` is not fetched"
            );
            return Err(Code::ENDPOINT_CHANGED.finding(message));
        }
        Ok(url)
    }
}

/// The `repository` of each dependency.
fn dependency_origins<'a>(metadata: impl Iterator<Item = &'a Value>) -> Result<BTreeSet<String>, Finding> {
    /// Helm reads keys in any letter case.
    fn field<'a>(holder: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
        let fields = holder.as_object().into_iter().flatten();
        fields.filter(move |(name, _)| name.to_uppercase() == key).map(|(_, value)| value)
    }

    let dependencies = metadata.flat_map(|document| field(document, "DEPENDENCIES")).flat_map(items);
    let written = dependencies.flat_map(|dependency| field(dependency, "REPOSITORY")).filter_map(Value::as_str);
    let origins: BTreeSet<_> = written.filter(|origin| !origin.is_empty()).map(String::from).collect();
    if origins.len() > MAX_DEPENDENCIES {
        return Err(Code::RENDER_ERROR
            .finding(format!("the chart's dependencies come from more than the limit of {MAX_DEPENDENCIES} places")));
    }
    Ok(origins)
}

/// A schema of values can make helm fetch any URL or file. A packed subchart may hold such a schema.
fn has_no_outside_schema(file: &File) -> bool {
    fn is_closed(schema: &Value) -> bool {
        match schema {
            Value::Array(items) => items.iter().all(is_closed),
            Value::Object(entries) => entries.iter().all(|(key, value)| match (key.as_str(), value.as_str()) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target)) => target.starts_with('#'),
                ("$schema", Some(draft)) => {
                    ["http://json-schema.org/", "https://json-schema.org/"].iter().any(|home| draft.starts_with(home))
                }
                _ => is_closed(value),
            }),
            _ => true,
        }
    }

    match file.path.rsplit('/').next() {
        Some("values.schema.json") => serde_json::from_slice(&file.content).is_ok_and(|schema| is_closed(&schema)),
        _ => !file.path.ends_with(".tgz"),
    }
}

fn write(files: &[File], values: &BTreeMap<String, Value>) -> std::io::Result<TempDir> {
    let home = program::private_folder()?;
    for file in files {
        let path = home.path().join("repository").join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(path, &file.content)?;
    }
    fs::write(home.path().join("values.json"), serde_json::to_vec(values)?)?;
    Ok(home)
}

/// Runs helm, and returns its output. An ordinary failure gives a finding with `code`.
async fn run(home: &Path, arguments: &[&str], code: Code, mask: &Mask) -> Result<Vec<u8>, Finding> {
    let mut helm = Command::new("helm");
    helm.args(arguments).current_dir(home).env_clear().envs(program::variables(program::is_plumbing)).env("HOME", home);
    helm.env("GOMEMLIMIT", SOFT_MEMORY_LIMIT);
    let running = program::run(&mut helm, LIMITS, ());
    let is_download = Code::UNREACHABLE.name == code.name;
    let outcome = if is_download { slots::waiting_for("chart repositories", running).await } else { running.await };
    match outcome {
        Ok(ended) if ended.status.success() => Ok(ended.stdout),
        Ok(ended) => {
            let said = mask.hide(&ended.stderr);
            let lines: Vec<_> = said
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with("Use --debug"))
                .take(MAX_ERROR_LINES)
                .collect();
            Err(code.finding(format!("helm {} failed: {}", arguments[0], lines.join(" "))))
        }
        Err(stopped @ Stopped::Broken(_)) => Err(Code::UNREACHABLE.finding(format!("helm {stopped}"))),
        Err(stopped) => Err(code.finding(format!("helm {stopped}"))),
    }
}
