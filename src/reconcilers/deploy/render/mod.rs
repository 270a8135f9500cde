//! From the entries of a saas file to objects, as qontract-reconcile renders them.

mod checkouts;
mod clock;
mod code_token;
mod generated;
mod generator;
mod helm;
mod legacy;
mod supplies;
mod template;
mod values;

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, StreamExt, stream};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::task::spawn_blocking;

pub use self::{checkouts::Checkouts, supplies::Supplies};

use self::checkouts::Mirrors;
use super::{
    record::GeneratedValue,
    saas::{Deploy, Entry, Parameter, Provider, Source},
};
use crate::{
    clients::{
        Clients,
        vault::{SecretRef, Vault, VaultError, Versions},
    },
    config::{Config, Restrict},
    framework::{Endpoint, Origin},
    k8s::object::{Object, Unfit},
    model::{Authored, Code, Commit, Finding},
    redact::{Mask, PLACEHOLDER},
    repo::{
        Checkout,
        files::{File, Unusable},
    },
    yaml::{self, Syntax},
};

/// What the objects of one entry may take in memory, and so may those of one target.
const MAX_RENDERED_BYTES: usize = 64 << 20;
const MAX_OBJECTS: usize = 5000;

#[derive(Default)]
pub struct Rendering {
    /// Each with the position of its entry.
    pub objects: Vec<(usize, Object)>,
    /// One for each entry, in order.
    pub entries: Vec<Rendered>,
    pub findings: Vec<Finding>,
    pub mask: Mask,
}

/// What one entry was rendered with.
#[derive(Default)]
pub struct Rendered {
    /// Known once its `ref` is resolved.
    pub commit: Option<Commit>,
    pub authored: Option<Authored>,
    /// Whether it gave all its objects.
    pub is_whole: bool,
    pub digests: BTreeMap<String, String>,
    pub generated: BTreeMap<String, GeneratedValue>,
    /// The versions of the secret parameters that follow Vault's newest, by path.
    pub vault_versions: BTreeMap<String, u32>,
}

/// What rendering one entry has to say, and what it may still use.
struct Notes {
    findings: Vec<Finding>,
    mask: Mask,
    room: usize,
    digests: BTreeMap<String, String>,
    generated: BTreeMap<String, GeneratedValue>,
    vault_versions: BTreeMap<String, u32>,
}

impl Default for Notes {
    fn default() -> Self {
        Self {
            findings: Vec::new(),
            mask: Mask::default(),
            room: MAX_RENDERED_BYTES,
            digests: BTreeMap::new(),
            generated: BTreeMap::new(),
            vault_versions: BTreeMap::new(),
        }
    }
}

impl Notes {
    fn spend(&mut self, bytes: usize) -> Result<(), Finding> {
        self.room = self.room.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}

fn too_large() -> Finding {
    Code::RENDER_ERROR.finding(format!(
        "the rendering is larger than the limit of {} MiB or {MAX_OBJECTS} objects",
        MAX_RENDERED_BYTES >> 20
    ))
}

pub struct Renderer {
    pub mirrors: Mirrors,
    vault: Arc<Vault>,
    restrict: Restrict,
}

impl Renderer {
    pub fn new(clients: &Clients, config: &Config) -> Self {
        Self {
            mirrors: Mirrors::new(&config.git, clients.vault.clone()),
            vault: clients.vault.clone(),
            restrict: config.restrict.clone(),
        }
    }

    pub fn may_dial(&self, endpoint: &Endpoint) -> bool {
        endpoint.refusal(&self.restrict).is_none()
    }

    /// An entry that cannot be rendered gives a finding and no objects.
    pub async fn render(&self, supplies: &Supplies<'_>) -> Rendering {
        let deploy = supplies.deploy;
        let one = async |entry: &Entry| {
            let mut notes = Notes::default();
            let checkout = &supplies.checkouts.of(entry).await;
            let objects = match checkout {
                Ok(checkout) => self.entry(supplies, entry, checkout, &mut notes).await,
                Err(fault) => Err(Finding::clone(fault)),
            };
            (
                objects,
                notes,
                entry.place.clone(),
                checkout.as_ref().ok().map(|checkout| checkout.history.authored_with_ancestors(&checkout.commit)),
            )
        };
        let renders: Vec<_> = deploy.entries.iter().map(|entry| one(entry).boxed()).collect();
        let mut rendered = stream::iter(renders).buffered(4);
        let mut all = Rendering::default();
        let mut used = 0;
        while let Some((objects, notes, place, authored)) = rendered.next().await {
            let position = all.entries.len();
            all.entries.push(Rendered {
                commit: authored.as_ref().map(|authored: &Authored| authored.commit.clone()),
                authored,
                is_whole: objects.is_ok(),
                digests: notes.digests,
                generated: notes.generated,
                vault_versions: notes.vault_versions,
            });
            all.mask.join(notes.mask);
            all.findings.extend(
                notes.findings.into_iter().chain(objects.as_ref().err().cloned()).map(|finding| finding.at(&place)),
            );
            all.objects.extend(objects.into_iter().flatten().map(|object| (position, object)));
            used += MAX_RENDERED_BYTES - notes.room;
            if used > MAX_RENDERED_BYTES || all.objects.len() > MAX_OBJECTS {
                all.objects.clear();
                all.findings.push(too_large().at(&place));
                break;
            }
        }
        if all.objects.is_empty()
            && !deploy.entries.is_empty()
            && deploy.faults.is_empty()
            && all.entries.iter().all(|entry| entry.is_whole)
            && !all.findings.iter().any(Finding::is_error)
        {
            let finding = Code::NOTHING_RENDERED
                .finding("the resource templates give no object at all")
                .at(&deploy.entries[0].place);
            all.findings.push(finding.help("to remove all that was deployed, set `delete: true` on the target"));
        }
        all
    }

    async fn entry(
        &self,
        supplies: &Supplies<'_>,
        entry: &Entry,
        checkout: &Arc<Checkout>,
        notes: &mut Notes,
    ) -> Result<Vec<Object>, Finding> {
        let (Source { remote, reference, path, provider }, deploy, origin) =
            (&entry.source, supplies.deploy, &supplies.context.origin);
        let found = files(checkout, &entry.source, path).await?;
        let documents = match provider {
            Provider::Directory => {
                let read = |notes: &mut Notes| {
                    found.iter().map(|file| documents(&file.path, &file.content, notes)).collect::<Result<Vec<_>, _>>()
                };
                blocking(|| read(notes))?.into_iter().flatten().collect()
            }
            Provider::Template => {
                let template = match &found[..] {
                    [file] if file.path == *path => <[_; 1]>::try_from(documents(path, &file.content, notes)?).ok(),
                    _ => None,
                };
                let [template] = template.ok_or_else(|| {
                    Code::RENDER_ERROR.finding(format!("/{path} is not a file with one document, as a template is"))
                })?;
                let mut given = values::for_template(
                    self.parameters(entry, supplies, notes).await?,
                    entry,
                    &checkout.commit,
                    notes,
                )?;
                supplies.complete(&template, entry, &checkout.commit, &mut given, notes).await?;
                blocking(|| template::process(template, given, notes))
                    .map_err(|fault| fault.about(format_args!("/{path}")))?
            }
            Provider::Helm => {
                let values = values::expanded(self.parameters(entry, supplies, notes).await?, notes)?;
                notes.mask.hides_all_values = !notes.mask.is_empty();
                let is_trusted =
                    origin.vouches(|trusted| trusted.entries.iter().any(|known| known.source == entry.source));
                let chart = helm::Chart { source: &entry.source, checkout, is_trusted, restrict: &self.restrict };
                let mask = notes.mask.clone();
                let _turn = match origin {
                    Origin::Unmerged(_) => helm::UNMERGED_TURNS.acquire().await.ok(),
                    Origin::Merged => None,
                };
                let chart = chart.prepare(found, &deploy.namespace.name, &values, &mask).await?;
                let first = documents("the output of helm", &chart.template(&mask).await?, notes)?;
                if supplies.record.is_some() {
                    let second = chart.template_at_another_time(&mask).await?;
                    let second = documents("the output of helm", &second, &mut Notes::default())?;
                    require_repeatable(deploy, entry, &first, second)?;
                }
                first
            }
        };
        let mut objects = Vec::new();
        for (number, mut body) in (1..).zip(documents) {
            // The deploy passes over whatever is no manifest.
            if body.get("kind").is_none() || body.get("apiVersion").is_none() {
                continue;
            }
            let view = if *provider == Provider::Template { "blob" } else { "tree" };
            crate::k8s::object::link_rules(&mut body, &format!("{remote}/{view}/{}/{path}", reference.name()));
            match Object::new(body, &entry.place) {
                Ok(object) => objects.push(object),
                Err(ref fault @ Unfit::Name(ref id)) => {
                    notes.findings.push(Code::INVALID_OBJECT.finding(format!("{id} {fault}")))
                }
                Err(Unfit::Unnamed(id)) if !deploy.managed.has_type(&id.group, &id.kind) => {
                    let message =
                        format!("a {} with no name is not among the managed types, so the deploy drops it", id.kind);
                    notes.findings.push(Code::NOT_MANAGED.finding(message));
                }
                Err(fault) => return Err(Code::RENDER_ERROR.finding(format!("object {number} of /{path} {fault}"))),
            }
        }
        Ok(objects)
    }

    /// For unmerged data no secret is read, so nothing tells even whether it exists.
    async fn parameters(
        &self,
        entry: &Entry,
        supplies: &Supplies<'_>,
        notes: &mut Notes,
    ) -> Result<BTreeMap<String, Value>, Finding> {
        let mut values = BTreeMap::new();
        let mut last_absent = None;
        for (name, parameter) in &entry.parameters {
            let value = match (parameter, &supplies.context.origin) {
                (Parameter::Plain(value), _) => value.clone(),
                (Parameter::Secret(_), Origin::Unmerged(_)) => {
                    notes.findings.push(Code::NOT_READ.finding(format!(
                        "the secret parameter `{name}` is not read for unmerged data, so what it fills is not compared"
                    )));
                    notes.mask.has_placeholders = true;
                    PLACEHOLDER.into()
                }
                (Parameter::Secret(secret), Origin::Merged) => {
                    match self.secret(secret, entry, supplies, notes).await {
                        Ok(value) => {
                            notes.mask.add(value.expose_secret());
                            value.expose_secret().into()
                        }
                        Err(error @ VaultError::Absent(_)) => {
                            let fault =
                                Code::MISSING_PARAMETER.finding(format!("the secret parameter `{name}`: {error}"));
                            notes.findings.extend(last_absent.replace(fault));
                            continue;
                        }
                        Err(error) => {
                            notes.findings.extend(last_absent);
                            return Err(error.finding(format_args!("the secret parameter `{name}`")));
                        }
                    }
                }
            };
            values.insert(name.clone(), value);
        }
        last_absent.map_or(Ok(values), Err)
    }

    /// Notes the version that it has used, which is Vault's newest unless that is undone or has to wait.
    async fn secret(
        &self,
        secret: &SecretRef,
        entry: &Entry,
        supplies: &Supplies<'_>,
        notes: &mut Notes,
    ) -> Result<SecretString, VaultError> {
        let mut undone = supplies.context.occasion.restraint().vault.clone();
        undone.extend(entry.recorded.iter().flat_map(|recorded| recorded.rotations.clone()));
        let seen = Versions::undoing(undone);
        let values = self.vault.follow(&secret.path, secret.version, &seen).await;
        for (path, newest) in seen.newest() {
            // An entry of KV version 1 has no number.
            if newest.number > 0 {
                notes.vault_versions.insert(path.clone(), seen.used(&path, newest.number));
            }
            supplies.versions.note(path, newest);
        }
        secret.pick(&values?)
    }
}

/// Whether Helm would make it only for a test, a rollback or a deletion.
pub fn is_for_other_event(object: &Object) -> bool {
    let events = object.body["metadata"]["annotations"]["helm.sh/hook"].as_str();
    events.is_some_and(|events| {
        !events.split(',').any(|event| event.trim().ends_with("-install") || event.trim().ends_with("-upgrade"))
    })
}

/// A chart that draws random values or reads the clock would be rewritten by every run.
fn require_repeatable(deploy: &Deploy, entry: &Entry, first: &[Value], second: Vec<Value>) -> Result<(), Finding> {
    let differing = first
        .iter()
        .filter(|body| !second.contains(body))
        .filter_map(|body| Object::new(body.clone(), &entry.place).ok());
    match differing.into_iter().find(|object| deploy.managed.includes(&object.id) && !is_for_other_event(object)) {
        Some(object) => Err(object
            .finding(
                Code::RENDER_ERROR,
                "differs between two renderings, so the chart reads the clock or draws random values",
            )
            .help("pass what is random or timed as a parameter")),
        None => Ok(()),
    }
}

/// Lets the other tasks of this thread move to another while `work` runs.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

async fn files(checkout: &Arc<Checkout>, source: &Source, path: &str) -> Result<Vec<File>, Finding> {
    let shared = checkout.clone();
    let owned = path.to_owned();
    let read = spawn_blocking(move || shared.history.files(&shared.commit, &owned))
        .await
        .map_err(anyhow::Error::from)
        .flatten();
    if let Some(damage) = read.as_ref().err().filter(|error| !error.is::<Unusable>()) {
        checkout.discard(damage).await;
    }
    read.map_err(|error| {
        let code = match error.downcast_ref() {
            Some(Unusable::Absent) => Code::SOURCE_NOT_FOUND,
            Some(_) => Code::RENDER_ERROR,
            None => Code::UNREACHABLE,
        };
        code.finding(format!("/{path} at `{}` of {} {error:#}", source.reference.name(), source.remote))
    })
}

fn documents(path: &str, content: &[u8], notes: &mut Notes) -> Result<Vec<Value>, Finding> {
    let nodes = yaml::parse_all(content, Syntax::of(path))
        .map_err(|error| Code::RENDER_ERROR.finding(format!("{path}, line {}: {}", error.line, error.cause)))?;
    let values = nodes.iter().map(|node| node.to_json(&mut notes.room).ok_or_else(too_large));
    values.filter(|value| !matches!(value, Ok(Value::Null))).collect()
}
