//! What a saas file wants of one namespace. Pure.

mod destination;
mod entries;
mod entry;
mod lints;
mod parameters;
mod promotion;
mod schedule;
mod selector;
pub mod slos;
#[cfg(test)]
mod tests;

pub use destination::{Destination, Monitored};
pub use entries::entries_in;
pub use entry::{Entry, Provider, Recorded, Source};
use entry::{SharedFiles, is_disabled, optional_in};
use parameters::Budget;
pub use parameters::{Parameter, Parameters};
pub use promotion::{Channel, Gate, Publisher};
#[cfg(test)]
pub use schedule::Schedule;
use serde_json::Map;
use smol_str::SmolStr;

use crate::{
    appdata::Managed,
    catalog::{Field, Schema, View},
    clients::{
        kube::{Kind, Namespace},
        vault::SecretRef,
    },
    framework::{Endpoint, NotRunnable, Objects, TargetInfo, Topic, Watch},
    model::{Code, Finding, Place},
    repo::Remote,
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Deploy {
    /// The saas file's name.
    pub name: SmolStr,
    pub namespace: Namespace,
    /// These entries are to be rendered, and have no fault.
    pub entries: Vec<Entry>,
    pub faults: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The keys of the entries that have `disable: true`.
    pub disabled: Vec<String>,
    /// This is set if the cluster's file, or a hand-over of the saas file, switches qontract-reconcile's deploy off.
    pub peer_switch: Option<Box<PeerSwitch>>,
    /// The folders of Vault that `allowedSecretParameterPaths` lists.
    pub secret_paths: Vec<SmolStr>,
    /// The namespace's file.
    pub namespace_file: SmolStr,
    pub is_namespace_deleted: bool,
    pub environment: Option<SmolStr>,
    /// The path and version of `authentication.image`.
    pub image_credentials: Option<(SmolStr, Option<u32>)>,
    /// The token that `authentication.code` names.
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

/// Where `disable.integrations` names qontract-reconcile's deploy.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct PeerSwitch {
    pub cluster_file: SmolStr,
    /// The cluster's file, or the one that its `disable` refers to.
    pub list_file: SmolStr,
}

/// Returns `CLUSTER/NAMESPACE/SAAS` for each namespace. Entries whose namespace cannot be told go under the file's own
/// path.
pub fn target_names<'a>(view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
    let name = saas.name("name")?;
    let (namespaces, faults) = entries::destinations(view, saas);
    let mut budget = Budget::OF_FILE;
    let templates = saas.or_default::<Vec<Field<'_>>>("resourceTemplates");
    for level in templates.into_iter().flatten().chain([saas]) {
        budget.spend(level.or_default::<Map<_, _>>("parameters").iter().flatten(), namespaces.len(), saas)?;
    }
    let mut names: Vec<_> = namespaces.iter().map(|namespace| format!("{namespace}/{name}")).collect();
    if !faults.is_empty() {
        names.push(saas.place().file.into());
    }
    Ok(names)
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
        let Destination { name, namespace: home, managed, is_cluster_admin, place } =
            Destination::of(view, saas, &landing)?;
        let (_, namespace) = landing[0];
        if saas.or_default("validateTargetsInApp")? {
            require_same_app(view, saas, namespace)?;
        }

        lints::require_own_name(view, saas)?;
        let settings = view.all(Schema::SETTINGS)?;
        let environment = match namespace.optional("environment")? {
            Some(reference) => Some(view.follow(reference, Schema::ENVIRONMENT)?),
            None => None,
        };
        let shared = SharedFiles { view, saas, environment, settings: &settings };
        let mut entries = Vec::new();
        let mut budget = Budget::OF_TARGET;
        let mut warnings = lints::unlisted_organizations(view, saas);
        let mut disabled = Vec::new();
        for (listed, namespace) in landing {
            match shared.entry(listed, namespace) {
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
            environment: optional_in(environment, "name")?,
            warnings,
            disabled,
            blocked_images: shared.blocked_images()?,
            takes_over: saas.or_default("takeover")?,
            validates_planned_data: saas.optional("validatePlannedData")?.unwrap_or(true),
            place,
            name,
            entries,
            faults,
            is_cluster_admin,
        })
    }

    /// Describes what deploying and validating have in common. Both wake when an object that their last report names
    /// changes.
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
            ..TargetInfo::with_endpoints(endpoints.collect())
        }
    }

    /// Returns the target's name, which is `CLUSTER/NAMESPACE/SAAS`.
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

/// Returns one key of `authentication`, which may be a file of its own.
fn credentials<'a>(view: &View<'a>, saas: Field<'a>, key: &str) -> Result<Option<Field<'a>>, Finding> {
    let Some(written) = saas.optional::<Field<'a>>("authentication")? else { return Ok(None) };
    let authentication = if written.reference().is_some() { view.follow_any(written)? } else { written };
    authentication.optional(key)
}

fn image_credentials<'a>(view: &View<'a>, saas: Field<'a>) -> Result<Option<(SmolStr, Option<u32>)>, Finding> {
    let Some(secret) = credentials(view, saas, "image")? else { return Ok(None) };
    Ok(Some((secret.name("path")?, secret.optional("version")?)))
}

fn peer_switch<'a>(view: &View<'a>, namespace: Field<'a>) -> Option<Box<PeerSwitch>> {
    let cluster = crate::appdata::namespace::cluster_of(view, namespace).ok()?;
    let listed = view.disabled_in(cluster).ok()?;
    let item = listed.iter().copied().find(|item| item.read() == Ok(super::ownership::INTEGRATION.name));
    let list = match item {
        Some(item) => item,
        None if view.ignores_disabled_entries() => cluster,
        None => return None,
    };
    Some(PeerSwitch { cluster_file: cluster.place().file, list_file: list.place().file }.into())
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
