//! From the entries of a saas file to objects, as qontract-reconcile renders them.

mod generator;
mod helm;
mod legacy;
mod template;
mod values;

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, StreamExt, stream};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::saas::{Deploy, Entry, Parameter, Provider, Source};
use crate::{
    clients::{
        Clients,
        vault::{Vault, VaultError},
    },
    config::{Config, Restrict},
    framework::Origin,
    k8s::object::{Object, Unfit},
    model::{Code, Finding},
    redact::{Mask, PLACEHOLDER},
    repo::{
        Checkout, FetchError, Services,
        files::{File, Unusable},
    },
    yaml::{self, Syntax},
};

/// What the objects of one entry may take in memory, and so may those of one target.
const MAX_RENDERED_BYTES: usize = 64 << 20;
const MAX_OBJECTS: usize = 5000;

#[derive(Default)]
pub struct Rendering {
    pub objects: Vec<Object>,
    pub findings: Vec<Finding>,
    pub mask: Mask,
}

/// What rendering one entry has to say, and what it may still use.
struct Notes {
    findings: Vec<Finding>,
    mask: Mask,
    room: usize,
}

impl Default for Notes {
    fn default() -> Self {
        Self { findings: Vec::new(), mask: Mask::default(), room: MAX_RENDERED_BYTES }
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
    services: Services,
    vault: Arc<Vault>,
    restrict: Restrict,
}

impl Renderer {
    pub fn new(clients: &Clients, config: &Config) -> Self {
        Self { services: Services::new(&config.git), vault: clients.vault.clone(), restrict: config.restrict.clone() }
    }

    /// An entry that cannot be rendered gives a finding and no objects.
    pub async fn render(&self, deploy: &Deploy, origin: &Origin<'_, Deploy>) -> Rendering {
        let one = async |entry: &Entry| {
            let mut notes = Notes::default();
            let objects = self.entry(deploy, entry, origin, &mut notes).await;
            (objects, notes, entry.place.clone())
        };
        let renders: Vec<_> = deploy.entries.iter().map(|entry| one(entry).boxed()).collect();
        let (mut rendered, mut all, mut used) = (stream::iter(renders).buffered(4), Rendering::default(), 0);
        while let Some((objects, notes, place)) = rendered.next().await {
            all.mask.join(notes.mask);
            all.findings.extend(
                notes.findings.into_iter().chain(objects.as_ref().err().cloned()).map(|finding| finding.at(&place)),
            );
            all.objects.extend(objects.unwrap_or_default());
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
        deploy: &Deploy,
        entry: &Entry,
        origin: &Origin<'_, Deploy>,
        notes: &mut Notes,
    ) -> Result<Vec<Object>, Finding> {
        let Source { remote, reference, path, provider } = &entry.source;
        let checkout = Arc::new(self.services.checkout(remote, reference).await.map_err(|error| match error {
            FetchError::NotFound(what) => Code::SOURCE_NOT_FOUND.finding(what),
            FetchError::Unreachable(why) => {
                Code::UNREACHABLE.finding(why).of_service(format!("git at {}", remote.host()))
            }
        })?);
        let found = files(&checkout, &entry.source, path).await?;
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
                let given =
                    values::for_template(self.parameters(entry, origin, notes).await?, entry, &checkout.commit, notes)?;
                blocking(|| template::process(template, given, notes))
                    .map_err(|fault| fault.about(format_args!("/{path}")))?
            }
            Provider::Helm => {
                let values = values::expanded(self.parameters(entry, origin, notes).await?, notes)?;
                notes.mask.hides_all_values = !notes.mask.is_empty();
                let is_trusted =
                    origin.vouches(|trusted| trusted.entries.iter().any(|known| known.source == entry.source));
                let chart =
                    helm::Chart { source: &entry.source, checkout: &checkout, is_trusted, restrict: &self.restrict };
                documents(
                    "the output of helm",
                    &chart.template(found, &deploy.namespace.name, &values, &notes.mask).await?,
                    notes,
                )?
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
        origin: &Origin<'_, Deploy>,
        notes: &mut Notes,
    ) -> Result<BTreeMap<String, Value>, Finding> {
        let (mut values, mut last_absent) = (BTreeMap::new(), None);
        for (name, parameter) in &entry.parameters {
            let value = match (parameter, origin) {
                (Parameter::Plain(value), _) => value.clone(),
                (Parameter::Secret(_), Origin::Unmerged(_)) => {
                    notes.findings.push(Code::NOT_READ.finding(format!(
                        "the secret parameter `{name}` is not read for unmerged data, so what it fills is not compared"
                    )));
                    notes.mask.has_placeholders = true;
                    PLACEHOLDER.into()
                }
                (Parameter::Secret(secret), Origin::Merged) => match self.vault.field(secret).await {
                    Ok(value) => {
                        notes.mask.add(value.expose_secret());
                        value.expose_secret().into()
                    }
                    Err(error @ VaultError::Absent(_)) => {
                        let fault = Code::MISSING_PARAMETER.finding(format!("the secret parameter `{name}`: {error}"));
                        notes.findings.extend(last_absent.replace(fault));
                        continue;
                    }
                    Err(error) => {
                        notes.findings.extend(last_absent);
                        return Err(error.finding(format_args!("the secret parameter `{name}`")));
                    }
                },
            };
            values.insert(name.clone(), value);
        }
        last_absent.map_or(Ok(values), Err)
    }
}

/// Lets the other tasks of this thread move to another while `work` runs.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

async fn files(checkout: &Arc<Checkout>, source: &Source, path: &str) -> Result<Vec<File>, Finding> {
    let (shared, owned) = (checkout.clone(), path.to_owned());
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
