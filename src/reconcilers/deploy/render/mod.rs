//! From the entries of a saas file to objects, as qontract-reconcile renders them.

mod checkouts;
mod clock;
mod code_token;
mod generated;
mod generator;
mod helm;
mod inputs;
mod legacy;
mod notes;
mod parameters;
mod sources;
mod template;
mod values;

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, StreamExt, stream};
use serde_json::Value;

pub use self::{checkouts::Checkouts, inputs::RenderInputs};

use self::{
    checkouts::Mirrors,
    notes::{MAX_OBJECTS, MAX_RENDERED_BYTES, Notes, too_large},
    sources::documents,
};
use super::{
    record::GeneratedValue,
    saas::{Deploy, Entry, Provider, Source},
};
use crate::{
    clients::{Clients, vault::Vault},
    config::{Config, Restrict},
    framework::{Endpoint, Origin},
    k8s::object::{InvalidObject, Object, link_rules},
    model::{Code, Commit, CommitInfo, Finding},
    redact::Mask,
    repo::{Checkout, files::File},
};

const ENTRIES_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Rendering {
    /// Each object comes with the position of its entry.
    pub objects: Vec<(usize, Object)>,
    /// There is one item for each entry, in the same order.
    pub entries: Vec<Rendered>,
    pub findings: Vec<Finding>,
    pub mask: Mask,
}

impl Rendering {
    fn add(&mut self, entry: &Entry, output: EntryOutput) {
        let EntryOutput { objects, notes, authored } = output;
        let position = self.entries.len();
        self.entries.push(Rendered {
            commit: authored.as_ref().map(|authored| authored.commit.clone()),
            authored,
            is_whole: objects.is_ok(),
            digests: notes.digests,
            generated: notes.generated,
            vault_versions: notes.vault_versions,
        });
        self.mask.join(notes.mask);
        self.findings.extend(notes.findings.into_iter().map(|finding| finding.at(&entry.place)));
        match objects {
            Ok(objects) => self.objects.extend(objects.into_iter().map(|object| (position, object))),
            Err(fault) => self.findings.push(fault.at(&entry.place)),
        }
    }

    /// Whether there is no object, although no fault explains that.
    fn is_empty_without_fault(&self, deploy: &Deploy) -> bool {
        self.objects.is_empty()
            && deploy.faults.is_empty()
            && self.entries.iter().all(|entry| entry.is_whole)
            && !self.findings.iter().any(Finding::is_error)
    }
}

/// What one entry was rendered with.
#[derive(Default)]
pub struct Rendered {
    /// The commit is known once the entry's `ref` is resolved.
    pub commit: Option<Commit>,
    pub authored: Option<CommitInfo>,
    /// Whether the entry gave all of its objects.
    pub is_whole: bool,
    pub digests: BTreeMap<String, String>,
    pub generated: BTreeMap<String, GeneratedValue>,
    /// The versions of the secret parameters that follow Vault's newest, by path.
    pub vault_versions: BTreeMap<String, u32>,
}

/// What has come of rendering one entry.
struct EntryOutput {
    objects: Result<Vec<Object>, Finding>,
    notes: Notes,
    authored: Option<CommitInfo>,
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
    pub async fn render(&self, inputs: &RenderInputs<'_>) -> Rendering {
        let deploy = inputs.deploy;
        let renders: Vec<_> = deploy.entries.iter().map(|entry| self.render_entry(inputs, entry).boxed()).collect();
        let mut outputs = stream::iter(renders).buffered(ENTRIES_AT_ONCE);
        let mut all = Rendering::default();
        let mut used_bytes = 0;
        while let Some(output) = outputs.next().await {
            // The outputs arrive in the order of the entries.
            let entry = &deploy.entries[all.entries.len()];
            used_bytes += MAX_RENDERED_BYTES - output.notes.room;
            all.add(entry, output);
            if used_bytes > MAX_RENDERED_BYTES || all.objects.len() > MAX_OBJECTS {
                all.objects.clear();
                all.findings.push(too_large().at(&entry.place));
                break;
            }
        }
        if let Some(first) = deploy.entries.first()
            && all.is_empty_without_fault(deploy)
        {
            let finding =
                Code::NOTHING_RENDERED.finding("the resource templates give no object at all").at(&first.place);
            all.findings.push(finding.help("to remove all that was deployed, set `delete: true` on the target"));
        }
        all
    }

    async fn render_entry(&self, inputs: &RenderInputs<'_>, entry: &Entry) -> EntryOutput {
        let mut notes = Notes::default();
        let checkout = match inputs.checkouts.of(entry).await {
            Ok(checkout) => checkout,
            Err(fault) => return EntryOutput { objects: Err(fault), notes, authored: None },
        };
        let objects = self.objects(inputs, entry, &checkout, &mut notes).await;
        let authored = checkout.history.authored_with_ancestors(&checkout.commit);
        EntryOutput { objects, notes, authored: Some(authored) }
    }

    async fn objects(
        &self,
        inputs: &RenderInputs<'_>,
        entry: &Entry,
        checkout: &Arc<Checkout>,
        notes: &mut Notes,
    ) -> Result<Vec<Object>, Finding> {
        let files = sources::files(checkout, &entry.source, &entry.source.path).await?;
        let documents = match entry.source.provider {
            Provider::Directory => blocking(|| read_directory(&files, notes))?,
            Provider::Template => self.process_template(inputs, entry, &checkout.commit, &files, notes).await?,
            Provider::Helm => self.render_chart(inputs, entry, checkout, files, notes).await?,
        };
        into_objects(documents, inputs.deploy, entry, notes)
    }

    async fn process_template(
        &self,
        inputs: &RenderInputs<'_>,
        entry: &Entry,
        commit: &Commit,
        files: &[File],
        notes: &mut Notes,
    ) -> Result<Vec<Value>, Finding> {
        let path = &entry.source.path;
        let template = read_template(path, files, notes)?;
        let parameters = parameters::read(&self.vault, entry, inputs, notes).await?;
        let mut given = values::for_template(parameters, entry, commit, notes)?;
        inputs.complete(&template, entry, commit, &mut given, notes).await?;
        blocking(|| template::process(template, given, notes)).map_err(|fault| fault.about(format_args!("/{path}")))
    }

    async fn render_chart(
        &self,
        inputs: &RenderInputs<'_>,
        entry: &Entry,
        checkout: &Arc<Checkout>,
        files: Vec<File>,
        notes: &mut Notes,
    ) -> Result<Vec<Value>, Finding> {
        let deploy = inputs.deploy;
        let origin = &inputs.context.origin;
        let parameters = parameters::read(&self.vault, entry, inputs, notes).await?;
        let values = values::expanded(parameters, notes)?;
        notes.mask.hides_all_values = !notes.mask.is_empty();
        let is_trusted = origin.is_trusted(|trusted| trusted.entries.iter().any(|known| known.source == entry.source));
        let chart = helm::Chart { source: &entry.source, checkout, is_trusted, restrict: &self.restrict };
        let mask = notes.mask.clone();
        let _turn = match origin {
            Origin::Unmerged(_) => helm::UNMERGED_TURNS.acquire().await.ok(),
            Origin::Merged => None,
        };
        let chart = chart.prepare(files, &deploy.namespace.name, &values, &mask).await?;
        let first = documents("the output of helm", &chart.template(&mask).await?, notes)?;
        if inputs.record.is_some() {
            let second = chart.template_at_another_time(&mask).await?;
            let second = documents("the output of helm", &second, &mut Notes::default())?;
            require_repeatable(deploy, entry, &first, second)?;
        }
        Ok(first)
    }
}

fn read_directory(files: &[File], notes: &mut Notes) -> Result<Vec<Value>, Finding> {
    let mut all = Vec::new();
    for file in files {
        all.extend(documents(&file.path, &file.content, notes)?);
    }
    Ok(all)
}

fn read_template(path: &str, files: &[File], notes: &mut Notes) -> Result<Value, Finding> {
    if let [file] = files
        && file.path == path
        && let Ok([template]) = <[_; 1]>::try_from(documents(path, &file.content, notes)?)
    {
        return Ok(template);
    }
    Err(Code::RENDER_ERROR.finding(format!("/{path} is not a file with one document, as a template is")))
}

fn into_objects(
    documents: Vec<Value>,
    deploy: &Deploy,
    entry: &Entry,
    notes: &mut Notes,
) -> Result<Vec<Object>, Finding> {
    let Source { remote, reference, path, provider } = &entry.source;
    let view = if *provider == Provider::Template { "blob" } else { "tree" };
    let source_url = format!("{remote}/{view}/{}/{path}", reference.name());
    let mut objects = Vec::new();
    for (number, mut body) in (1..).zip(documents) {
        // The deploy passes over whatever is no manifest.
        if body.get("kind").is_none() || body.get("apiVersion").is_none() {
            continue;
        }
        link_rules(&mut body, &source_url);
        match Object::new(body, &entry.place) {
            Ok(object) => objects.push(object),
            Err(ref fault @ InvalidObject::Name(ref id)) => {
                notes.findings.push(Code::INVALID_OBJECT.finding(format!("{id} {fault}")))
            }
            Err(InvalidObject::Unnamed(id)) if !deploy.managed.has_type(&id.group, &id.kind) => {
                let message =
                    format!("a {} with no name is not among the managed types, so the deploy drops it", id.kind);
                notes.findings.push(Code::NOT_MANAGED.finding(message));
            }
            Err(fault) => return Err(Code::RENDER_ERROR.finding(format!("object {number} of /{path} {fault}"))),
        }
    }
    Ok(objects)
}

/// Whether the object is a hook that Helm would make only for a test, a rollback or a deletion.
pub fn is_for_other_event(object: &Object) -> bool {
    let events = object.body["metadata"]["annotations"]["helm.sh/hook"].as_str();
    events.is_some_and(|events| {
        !events.split(',').any(|event| event.trim().ends_with("-install") || event.trim().ends_with("-upgrade"))
    })
}

/// A chart that draws random values or reads the clock would be rewritten by every run.
fn require_repeatable(deploy: &Deploy, entry: &Entry, first: &[Value], second: Vec<Value>) -> Result<(), Finding> {
    let differing = first.iter().filter(|body| !second.contains(body));
    let mut objects = differing.filter_map(|body| Object::new(body.clone(), &entry.place).ok());
    let is_written = |object: &Object| deploy.managed.includes(&object.id) && !is_for_other_event(object);
    let Some(object) = objects.find(is_written) else { return Ok(()) };
    let why = "differs between two renderings, so the chart reads the clock or draws random values";
    Err(object.finding(Code::RENDER_ERROR, why).help("pass what is random or timed as a parameter"))
}

/// Lets the other tasks of this thread move to another while `work` runs.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}
