//! What a saas file wants of one namespace. Pure.

mod destination;
mod entries;
mod lints;
mod parameters;
mod promotion;
mod schedule;
mod selector;
pub mod slos;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use destination::{Destination, Monitored};
use entries::Listed;
pub use entries::landing_in;
use parameters::Budget;
pub use parameters::{Parameter, Parameters};
pub use promotion::{Channel, Gate, Publisher};
#[cfg(test)]
pub use schedule::Schedule;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use smol_str::SmolStr;

use crate::{
    appdata::{Managed, visible},
    catalog::{Field, Schema, View},
    clients::{
        kube::{Kind, Namespace},
        vault::SecretRef,
    },
    framework::{Endpoint, NotRunnable, Objects, TargetInfo, Topic, Watch},
    model::{Code, Commit, Finding, Place, UndoneRotation},
    repo::{Reference, Remote, files},
    template::parameter,
};

const DEFAULT_HASH_LENGTH: u32 = 7;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Deploy {
    /// The saas file's name.
    pub name: SmolStr,
    pub namespace: Namespace,
    /// Those that are to be rendered, and sound.
    pub entries: Vec<Entry>,
    pub faults: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The keys of the entries that have `disable: true`.
    pub disabled: Vec<String>,
    /// Set if the cluster's file, or a hand-over of the saas file, switches qontract-reconcile's deploy off.
    pub peer_switch: Option<Box<PeerSwitch>>,
    /// `allowedSecretParameterPaths`.
    pub secret_paths: Vec<SmolStr>,
    /// The namespace's file.
    pub namespace_file: SmolStr,
    pub is_namespace_deleted: bool,
    pub environment: Option<SmolStr>,
    /// The path and version of `authentication.image`.
    pub image_credentials: Option<(SmolStr, Option<u32>)>,
    /// `authentication.code`.
    pub code_token: Option<SecretRef>,
    pub managed: Managed,
    pub image_patterns: Vec<SmolStr>,
    /// The patterns of the block rules that apply in this environment.
    pub blocked_images: Vec<SmolStr>,
    pub is_cluster_admin: bool,
    pub takes_over: bool,
    pub validates_planned_data: bool,
    /// The commits that wait for no wave. Only `deploy` reads them.
    pub hotfixes: Vec<SmolStr>,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Entry {
    /// Its name in the deploy record.
    pub key: String,
    /// Of all that decides its objects, but for the commit.
    pub config_hash: String,
    pub gate: Option<Gate>,
    pub objectives: Option<Arc<slos::Objectives>>,
    pub source: Source,
    pub parameters: Parameters,
    pub hash_length: usize,
    pub tags_with_channel: bool,
    /// It has `upstream`, so only a commit that CI has built may be deployed.
    pub awaits_build: bool,
    pub place: Place,
    /// Set on a copy that stands for a release of the deploy record, and never by the data.
    pub recorded: Option<Box<Recorded>>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Recorded {
    pub commit: Commit,
    /// By Vault path.
    pub rotations: BTreeMap<String, UndoneRotation>,
}

/// Where `disable.integrations` names qontract-reconcile's deploy.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct PeerSwitch {
    pub cluster_file: SmolStr,
    /// The cluster's file, or the one that its `disable` refers to.
    pub list_file: SmolStr,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Source {
    pub remote: Remote,
    pub reference: Reference,
    /// From the top of the repository, with no first slash.
    pub path: String,
    pub provider: Provider,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Template,
    Directory,
    Helm,
}

/// `CLUSTER/NAMESPACE/SAAS` for each namespace. Entries whose namespace cannot be told go under the file's own path.
pub fn target_names<'a>(view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
    let (name, (namespaces, faults)) = (saas.name("name")?, entries::destinations(view, saas));
    let mut budget = Budget::OF_FILE;
    let templates = saas.or_default::<Vec<Field<'_>>>("resourceTemplates");
    for level in templates.into_iter().flatten().chain([saas]) {
        budget.spend(level.or_default::<Map<_, _>>("parameters").iter().flatten(), namespaces.len(), saas)?;
    }
    let homeless = (!faults.is_empty()).then(|| saas.place().file.into());
    Ok(namespaces.iter().map(|namespace| format!("{namespace}/{name}")).chain(homeless).collect())
}

/// The repositories that saas files deploy from and apps list as their code, the registries of `imagePatterns`, and
/// each Prometheus of an SLO document.
pub fn sources(view: &View<'_>) -> Vec<Endpoint> {
    let items = |schema, key| {
        view.all(schema)
            .into_iter()
            .flatten()
            .flat_map(move |file| file.or_default::<Vec<Field<'_>>>(key).unwrap_or_default())
    };
    let listed = items(Schema::SAAS_FILE, "resourceTemplates").chain(items(Schema::APP, "codeComponents"));
    let repositories =
        listed.filter_map(|item| Remote::from_data(item.required("url").ok()?)).map(Endpoint::Repository);
    let host = |pattern: Field<'_>| {
        let start = pattern.read::<&str>().ok()?.split('/').next()?;
        Some(Endpoint::Registry(crate::clients::registry::Image::parse(&format!("{start}/any"))?.host.into()))
    };
    let registries = items(Schema::SAAS_FILE, "imagePatterns").filter_map(host);
    repositories.chain(registries).chain(slos::endpoints(view)).collect()
}

/// The `hotfixVersions` of all of the app's code.
pub fn hotfixes<'a>(view: &View<'a>, saas: Field<'a>) -> Result<Vec<SmolStr>, Finding> {
    let app = view.follow(saas.required("app")?, Schema::APP)?;
    let mut versions = Vec::new();
    for component in app.or_default::<Vec<Field<'_>>>("codeComponents")? {
        versions.extend(component.or_default::<Vec<SmolStr>>("hotfixVersions")?);
    }
    Ok(versions)
}

/// Whether a saas file of this name exists, and is not deprecated.
pub fn is_active(view: &View<'_>, name: &str) -> bool {
    view.named(Schema::SAAS_FILE, name).iter().any(|file| file.or_default("deprecated") != Ok(true))
}

impl Deploy {
    pub fn read<'a>(view: &View<'a>, saas: Field<'a>, target: &str) -> Result<Self, NotRunnable> {
        if saas.place().file == target {
            return Err(NotRunnable::Faulty(entries::destinations(view, saas).1));
        }
        let (landing, mut faults) = destination::landing(view, saas, target)?;
        let (Destination { name, namespace: home, managed, is_cluster_admin, place }, namespace) =
            (Destination::of(view, saas, &landing)?, landing[0].1);
        if saas.or_default("validateTargetsInApp")? {
            require_same_app(view, saas, namespace)?;
        }

        lints::require_own_name(view, saas)?;
        let settings = view.all(Schema::SETTINGS)?;
        let environment = namespace
            .optional("environment")?
            .map(|reference| view.follow(reference, Schema::ENVIRONMENT))
            .transpose()?;
        let around = SharedFiles { view, saas, environment, settings: &settings };
        let mut entries = Vec::new();
        let mut budget = Budget::OF_TARGET;
        let mut warnings = lints::unlisted_organizations(view, saas);
        let mut disabled = Vec::new();
        for (listed, namespace) in landing {
            match around.entry(listed, namespace) {
                Ok(None) if is_disabled(view, listed.entry)? => disabled.push(listed.key()?),
                Ok(None) => {}
                Ok(Some(entry)) => {
                    warnings.extend(lints::of_entry(view, listed, environment)?);
                    warnings.dedup();
                    budget.spend(parameters::plain(&entry.parameters), 1, saas)?;
                    entries.push(entry);
                }
                Err(mut found) => {
                    found.retain(|fault| !faults.contains(fault));
                    faults.append(&mut found);
                }
            }
        }
        if faults.iter().any(|fault| Code::SECRET_PATH_NOT_ALLOWED.is_of(fault)) {
            return Err(NotRunnable::Faulty(faults));
        }
        entries.shrink_to_fit();
        Ok(Self {
            namespace: home,
            hotfixes: Vec::new(),
            managed,
            image_patterns: saas.or_default("imagePatterns")?,
            image_credentials: image_credentials(view, saas)?,
            code_token: credentials(view, saas, "code")?.map(Field::read).transpose()?,
            peer_switch: peer_switch(view, namespace),
            secret_paths: saas.or_default("allowedSecretParameterPaths")?,
            namespace_file: namespace.place().file,
            is_namespace_deleted: namespace.or_default("delete")?,
            environment: environment.map_or(Ok(None), |environment| environment.optional("name"))?,
            warnings,
            disabled,
            blocked_images: around.blocked_images()?,
            takes_over: saas.or_default("takeover")?,
            validates_planned_data: saas.optional("validatePlannedData")?.unwrap_or(true),
            place,
            name,
            entries,
            faults,
            is_cluster_admin,
        })
    }

    /// What deploying and validating have in common. They wake when what their last report names changes.
    pub fn describe(&self) -> TargetInfo {
        let repositories = self.entries.iter().map(|entry| Endpoint::Repository(entry.source.remote.clone()));
        let clusters = self.publishers().map(|publisher| &publisher.namespace).chain([&self.namespace]);
        let slos = self.entries.iter().flat_map(|entry| &entry.objectives).flat_map(|objectives| &objectives.slos);
        let endpoints = repositories
            .chain(clusters.map(|namespace| Endpoint::Cluster(namespace.access.clone())))
            .chain(slos.map(slos::Slo::endpoint));
        let needed =
            [Kind::SECRET, Kind::CONFIG_MAP].map(|kind| Watch::within(&self.namespace, kind, Objects::Reported));
        let definitions =
            Watch { namespace: None, ..Watch::within(&self.namespace, Kind::DEFINITION, Objects::Reported) };
        let record = |publisher: &Publisher| {
            Watch::within(
                &publisher.namespace,
                Kind::CONFIG_MAP,
                Objects::named(&super::ownership::record_name(&publisher.saas)),
            )
        };
        TargetInfo {
            moves_with: self.publishers().map(ToString::to_string).collect(),
            findings: [&self.faults[..], &self.warnings].concat(),
            watches: needed.into_iter().chain([definitions]).chain(self.publishers().map(record)).collect(),
            ..TargetInfo::dialling(endpoints.collect())
        }
    }

    /// `CLUSTER/NAMESPACE/SAAS`.
    pub fn target(&self) -> String {
        format!("{}/{}/{}", self.namespace.access.cluster, self.namespace.name, self.name)
    }

    pub fn publishers(&self) -> impl Iterator<Item = &Publisher> {
        self.entries.iter().flat_map(|entry| &entry.gate).flat_map(Gate::publishers)
    }

    pub fn branches(&self) -> impl Iterator<Item = Topic> {
        self.entries.iter().map(|entry| Topic::branch(&entry.source.remote, entry.source.reference.full_name()))
    }
}

impl Entry {
    /// Whether anything but the data decides which commit it gets.
    pub fn is_gated(&self) -> bool {
        self.gate.is_some() || self.objectives.is_some() || self.awaits_build
    }

    pub fn is_hotfix(&self, commit: &Commit) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_hotfix(commit))
            || self.objectives.as_ref().is_some_and(|objectives| objectives.is_hotfix(commit))
    }

    /// What is fetched for it.
    pub fn reference(&self) -> Reference {
        let recorded = self.recorded.as_ref().map(|recorded| Reference::of_commit(&recorded.commit));
        recorded.unwrap_or_else(|| self.source.reference.clone())
    }
}

/// The files that all entries of one target share.
struct SharedFiles<'v, 'a> {
    view: &'v View<'a>,
    saas: Field<'a>,
    environment: Option<Field<'a>>,
    settings: &'v [Field<'a>],
}

impl<'a> SharedFiles<'_, 'a> {
    /// `None` for one that renders nothing.
    fn entry(
        &self,
        Listed { template, entry }: Listed<'a>,
        namespace: Field<'a>,
    ) -> Result<Option<Entry>, Vec<Finding>> {
        entries::require_one_destination(entry)?;
        if is_disabled(self.view, entry)? || entry.or_default("delete")? {
            return Ok(None);
        }
        let mut parameters = parameters::Levels::of(self.saas)?;
        for level in self.environment.into_iter().chain([self.saas, template]) {
            parameters.add(level, |text, _| Ok(text.into()))?;
        }
        parameters.add(entry, |text, field| {
            if !parameter::has_tags(text) {
                return Ok(text.into());
            }
            parameter::fill(text, &visible::whole(self.view, namespace)?).map_err(|why| {
                let message = field.invalid(&format!("cannot be filled in: {}", why.message)).message;
                Finding { message, ..why }.at(&field.place())
            })
        })?;

        let parameters = parameters.into_merged()?;

        let inherited = self.settings.first().map_or(Ok(None), |settings| settings.optional("hashLength"));
        let hash_length =
            template.optional("hash_length")?.map_or(inherited, |own| Ok(Some(own)))?.unwrap_or(DEFAULT_HASH_LENGTH);
        let source = Source::read(template, entry)?;
        lints::require_fitting_trigger(entry, &source.reference)?;
        Ok(Some(Entry {
            key: Listed { template, entry }.key()?,
            config_hash: self.config_hash(&source, entry, &parameters)?,
            gate: Gate::read(self.view, self.saas, Listed { template, entry }, &source.reference)?,
            objectives: slos::Objectives::read(self.view, self.saas, Listed { template, entry })?,
            source,
            parameters,
            hash_length: hash_length as usize,
            tags_with_channel: self.saas.or_default("use_channel_in_image_tag")?,
            awaits_build: entry.optional::<Field<'_>>("upstream")?.is_some(),
            place: entry.place(),
            recorded: None,
        }))
    }

    /// It is stored, so what goes into it must never change.
    fn config_hash(&self, source: &Source, entry: Field<'_>, parameters: &Parameters) -> Result<String, Finding> {
        let value = |parameter: &Parameter| match parameter {
            Parameter::Plain(value) => json!({"value": value}),
            Parameter::Secret(secret) => json!({"path": secret.path, "field": secret.field, "version": secret.version}),
        };
        let promotion = entry.optional::<Field<'_>>("promotion")?;
        let mut config = json!({
            "url": source.remote.to_string(),
            "path": source.path,
            "promotion_data": promotion.map_or(Ok(None), |promotion| promotion.optional::<Value>("promotion_data"))?,
            "types": self.saas.or_default::<Vec<&str>>("managedResourceTypes")?,
            "parameters": Value::from_iter(parameters.iter().map(|(name, parameter)| (name.clone(), value(parameter)))),
        });
        config.sort_all_objects();
        Ok(crate::model::digest(config.to_string()))
    }

    fn blocked_images(&self) -> Result<Vec<SmolStr>, Finding> {
        let mut patterns = Vec::new();
        for settings in self.settings {
            for rule in settings.or_default::<Vec<Field<'_>>>("imagePatternsBlockRules")? {
                let labels = self.environment.map_or(Ok(Map::new()), |environment| environment.or_default("labels"))?;
                if rule
                    .or_default::<Map<_, _>>("environmentLabelSelector")?
                    .iter()
                    .all(|(key, value)| labels.get(key) == Some(value))
                {
                    patterns.extend(rule.or_default::<Vec<SmolStr>>("imagePatterns")?);
                }
            }
        }
        Ok(patterns)
    }
}

impl Source {
    fn read(template: Field<'_>, entry: Field<'_>) -> Result<Self, Finding> {
        let [url, path, reference]: [Field<'_>; 3] =
            [template.required("url")?, template.required("path")?, entry.required("ref")?];
        let providers =
            [("openshift-template", Provider::Template), ("directory", Provider::Directory), ("helm", Provider::Helm)];
        Ok(Self {
            remote: Remote::from_data(url.read()?)
                .ok_or_else(|| url.not_a("a plain https or ssh URL of a repository, with no credentials"))?,
            reference: Reference::branch_or_commit(reference.read()?)
                .map_err(|_| reference.mismatch("a branch or a 40-digit commit"))?,
            path: files::joined("", path.read()?).ok_or_else(|| path.mismatch("a path inside the repository"))?,
            provider: template
                .optional::<Field<'_>>("provider")?
                .map_or(Ok(Provider::Template), |provider| provider.one_of(&providers))?,
        })
    }
}

/// One key of `authentication`.
fn credentials<'a>(view: &View<'a>, saas: Field<'a>, key: &str) -> Result<Option<Field<'a>>, Finding> {
    let Some(written) = saas.optional::<Field<'a>>("authentication")? else { return Ok(None) };
    let authentication = if written.reference().is_some() { view.follow_any(written)? } else { written };
    authentication.optional(key)
}

fn image_credentials<'a>(view: &View<'a>, saas: Field<'a>) -> Result<Option<(SmolStr, Option<u32>)>, Finding> {
    credentials(view, saas, "image")?.map(|secret| Ok((secret.name("path")?, secret.optional("version")?))).transpose()
}

fn peer_switch<'a>(view: &View<'a>, namespace: Field<'a>) -> Option<Box<PeerSwitch>> {
    let cluster = crate::appdata::namespace::cluster_of(view, namespace).ok()?;
    let listed = view.disabled_in(cluster).ok()?;
    let item = listed.iter().copied().find(|item| item.read() == Ok(super::ownership::INTEGRATION.name));
    let list = item.or(view.ignores_disabled_entries().then_some(cluster))?;
    Some(PeerSwitch { cluster_file: cluster.place().file, list_file: list.place().file }.into())
}

fn is_disabled(view: &View<'_>, entry: Field<'_>) -> Result<bool, Finding> {
    Ok(entry.or_default("disable")? && !view.ignores_disabled_entries())
}

fn require_same_app<'a>(view: &View<'a>, saas: Field<'a>, namespace: Field<'a>) -> Result<(), Finding> {
    let own = view.follow(saas.required("app")?, Schema::APP)?;
    let theirs = view.follow(namespace.required("app")?, Schema::APP)?;
    let parent = own.optional::<Field<'_>>("parentApp")?.and_then(Field::reference);
    if own.place() == theirs.place() || parent.is_some_and(|parent| theirs.is_named_by(parent)) {
        return Ok(());
    }
    let message = format!(
        "namespace `{}` belongs to the app `{}`, which is neither `{}` nor its parent",
        namespace.name("name")?,
        theirs.name("name")?,
        own.name("name")?
    );
    Err(Code::TARGET_OUTSIDE_APP.finding(message).at(&saas.required::<Field<'_>>("validateTargetsInApp")?.place()))
}
