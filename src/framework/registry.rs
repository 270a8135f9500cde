//! The reconcilers, with their associated types hidden.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use smol_str::SmolStr;

use super::{
    adoption::{ManagedBy, Rules, Ruling},
    endpoint::Endpoint,
    reconciler::{Info, NotRunnable, PodReplacement, Reconciler, ReconcilerKind, RunLimits},
    target::{Bound, DesiredTarget, Runnable, State, SwitchedOff},
};
use crate::{
    catalog::{DisabledEntries, Field, PeerSwitches, Switches, View},
    config::{Adoption, Config, Restrict, Role},
    model::{Code, Finding, Report, Target},
};

pub struct Registry {
    reconcilers: Vec<(Info, Box<dyn Registered>)>,
    restrict: Restrict,
    adoption: Vec<Adoption>,
    /// The reconcilers that are off unless the repository turns them on.
    optional: Vec<&'static str>,
    /// The reconcilers that lack settings without which they cannot run.
    unavailable: Vec<&'static str>,
    /// Whether `resources/` is read although no reconciler needs it.
    pub keeps_resources: bool,
    /// Whether the reconcilers that are off have targets too, so that a review can say what it passes over.
    pub includes_off: bool,
}

impl Registry {
    pub fn new(config: &Config) -> Self {
        Self {
            reconcilers: Vec::new(),
            restrict: config.restrict.clone(),
            adoption: config.adoption.clone(),
            optional: Vec::new(),
            unavailable: Vec::new(),
            keeps_resources: false,
            includes_off: false,
        }
    }

    pub fn add(&mut self, reconciler: impl Reconciler) {
        self.reconcilers.push((reconciler.info(), Box::new(Arc::new(reconciler))));
    }

    /// If the settings do not turn it on, the repository can.
    pub fn add_optional(&mut self, is_on: bool, reconciler: impl Reconciler) {
        self.optional.extend((!is_on).then(|| reconciler.info().name));
        self.add(reconciler);
    }

    /// One that cannot run is noted, so that an adoption rule may still name it.
    pub fn add_if(&mut self, can_run: bool, reconciler: impl Reconciler) {
        if can_run { self.add(reconciler) } else { self.unavailable.push(reconciler.info().name) }
    }

    /// Those that are on, or that a repository can turn on.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.infos().map(|info| info.name)
    }

    pub fn all_names(&self) -> Vec<&'static str> {
        self.names().chain(self.unavailable.iter().copied()).collect()
    }

    /// What holds for a repository that has no file of rules.
    pub fn rules(&self) -> Rules {
        Rules::new(&self.adoption, &self.optional)
    }

    pub fn limits(&self, name: &str) -> Option<RunLimits> {
        self.info(name)?.limits
    }

    pub fn writes(&self, name: &str) -> bool {
        self.info(name).is_some_and(Info::writes)
    }

    pub fn replaces_pods(&self, name: &str) -> PodReplacement {
        self.info(name).map_or(PodReplacement::Never, |info| info.replaces_pods)
    }

    pub fn has_noted_reads(&self, name: &str) -> bool {
        self.info(name).is_some_and(|info| info.has_noted_reads)
    }

    pub fn is_monitor(&self, name: &str) -> bool {
        self.info(name).is_some_and(|info| info.kind == ReconcilerKind::Monitor)
    }

    /// The cluster that a target is, or is on. One that is named after its file has none that is known.
    pub fn cluster_of<'a>(&self, target: &'a Target) -> Option<&'a str> {
        let is_file = target.name.starts_with("data/") && crate::catalog::is_read(&target.name);
        self.info(&target.reconciler).filter(|info| info.is_on_cluster && !is_file)?;
        target.name.split('/').next()
    }

    /// The reconciler that writes what this one only looks at, if that is on.
    fn leader(&self, info: &Info, rules: &Rules) -> Option<&'static str> {
        info.follows.filter(|leader| self.info(leader).is_some() && rules.is_on(leader))
    }

    /// The targets that a file of `schema` defines, and the reasons why it could not name others.
    pub(super) fn targets<'a>(
        &self,
        view: &View<'a>,
        file: Field<'a>,
        schema: &str,
        rules: &Rules,
    ) -> (Vec<Target>, Vec<Finding>) {
        let mut targets = Vec::new();
        let mut faults = Vec::new();
        for (info, reconciler) in self.reconcilers.iter().filter(|(info, _)| info.defined_by.0 == schema) {
            let is_on = rules.is_on(info.name);
            if !is_on && !self.includes_off {
                continue;
            }
            match contained(|| reconciler.targets(view, file)) {
                Ok(names) if names.iter().any(|name| name.len() > Target::MAX_NAME_BYTES) => {
                    faults.push(file.invalid(&format!(
                        "gives a target a `name` longer than the limit of {} bytes",
                        Target::MAX_NAME_BYTES
                    )));
                }
                Ok(names) => targets.extend(
                    names.iter().map(|name| Target { reconciler: SmolStr::new_static(info.name), name: name.into() }),
                ),
                Err(fault) if !is_on || faults.contains(&fault) => {}
                Err(fault) => faults.push(fault),
            }
        }
        (targets, faults)
    }

    pub(super) fn desired<'a>(
        &self,
        view: &View<'a>,
        file: Field<'a>,
        target: &Target,
        rules: &Rules,
    ) -> Option<DesiredTarget> {
        let (info, reconciler) = self.reconcilers.iter().find(|(info, _)| info.name == target.reconciler)?;
        let read = || contained(|| reconciler.desired(view, file, &target.name));
        let leader = self.leader(info, rules);
        let ruling = rules.ruling(leader.unwrap_or(info.name), &target.name);
        let peers = peer_switches(&ruling, info.writes() || leader.is_some());
        let takes_over = peers != PeerSwitches::Obeyed;
        view.replace_switches(Switches::new(info.name, peers, ruling.old_switches.clone()));
        let state = read().and_then(|runnable| self.allowed(runnable, file));
        let switches = view.replace_switches(Switches::all_ignored());

        let off = switches.integrations(true);
        let mut on = switches.integrations(false);
        let is_disabled = matches!(state, Err(NotRunnable::Disabled(_)));
        let peer_integration = off.first().copied().filter(|_| info.writes());
        let switched_off = (is_disabled || !takes_over && !off.is_empty())
            .then(|| Arc::new(SwitchedOff { peer_integration, if_on: read() }));
        let disabled_entries = switches.disabled_entries;
        let is_handed_over = peers == PeerSwitches::IgnoredWithEntries && disabled_entries == DisabledEntries::All;
        if is_handed_over {
            on.clear();
        }
        let is_taken = takes_over && info.writes() && (is_handed_over || !off.is_empty());
        let is_dry_only = matches!(info.kind, ReconcilerKind::Validator | ReconcilerKind::Monitor);
        let is_applied = (ruling.role == Role::Apply && !is_dry_only || is_taken && on.is_empty())
            && state.as_ref().ok().is_none_or(|runnable| runnable.describe().may_apply);
        let stops_peer = match disabled_entries {
            DisabledEntries::All => true,
            DisabledEntries::Some if ruling.hands_over_saas_file() => true,
            _ => !off.is_empty(),
        };
        let managed_by = match is_applied && !is_disabled && rules.is_on(info.name) {
            true => ManagedBy::Trueup,
            false if stops_peer => ManagedBy::Nobody,
            false => ManagedBy::Peer,
        };
        let still_on = if is_taken { on } else { Vec::new() };
        Some(DesiredTarget { is_applied, managed_by, disabled_entries, still_on, switched_off, state })
    }

    pub(super) fn reads_resources(&self, rules: &Rules) -> bool {
        let is_needed = |info: &Info| info.reads_resources && (self.includes_off || rules.is_on(info.name));
        self.keeps_resources || self.infos().any(is_needed)
    }

    /// Returns the targets whose reports can be derived from those of `writer`.
    pub fn derived_from(&self, writer: &Target) -> Vec<Target> {
        let derived = self.infos().filter(|info| info.derive.is_some() && info.follows == Some(&writer.reconciler));
        derived.map(|info| Target::new(info.name, &writer.name)).collect()
    }

    /// Returns the report of `follower`, if it follows from `written`, which is that of its writer.
    pub fn derive(&self, follower: &Target, written: &Report) -> Option<Report> {
        let derived = self.info(&follower.reconciler)?.derive?(follower.clone(), written)?;
        Some(Report {
            written_by: Some(written.target.reconciler.to_string()),
            owner: written.owner.clone(),
            cluster: written.cluster.clone(),
            ..derived
        })
    }

    pub fn follows_vault(&self, name: &str) -> bool {
        self.info(name).is_some_and(|info| info.follows_vault)
    }

    pub(super) fn offered_endpoints(&self, trusted: &View<'_>) -> Vec<Endpoint> {
        self.infos().flat_map(|info| (info.offered_endpoints)(trusted)).collect()
    }

    fn allowed(&self, runnable: Arc<dyn Runnable>, file: Field<'_>) -> State {
        let endpoints = if self.restrict.hosts.is_some() { runnable.describe().endpoints } else { Vec::new() };
        let refusal = endpoints.iter().find_map(|endpoint| endpoint.refusal(&self.restrict));
        refusal.map_or(Ok(runnable), |refusal| Err(refusal.at(&file.place()).into()))
    }

    fn infos(&self) -> impl Iterator<Item = &Info> {
        self.reconcilers.iter().map(|(info, _)| info)
    }

    pub(super) fn info(&self, name: &str) -> Option<&Info> {
        self.infos().find(|info| info.name == name)
    }
}

fn peer_switches(ruling: &Ruling<'_>, can_take_over: bool) -> PeerSwitches {
    match ruling.role {
        Role::TakeOver if can_take_over && ruling.names_saas_file() => PeerSwitches::IgnoredWithEntries,
        Role::TakeOver if can_take_over => PeerSwitches::Ignored,
        _ => PeerSwitches::Obeyed,
    }
}

/// A panic over one file must not take the others with it.
fn contained<T, E: From<Finding>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(panicked().into()))
}

/// The panic's own text is left out, since nobody has checked it for secrets.
pub(super) fn panicked() -> Finding {
    Code::INTERNAL_ERROR
        .finding("trueup hit a bug while working on this target")
        .help("the log names the place; please report it")
}

trait Registered: Send + Sync {
    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding>;
    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> State;
}

impl<R: Reconciler> Registered for Arc<R> {
    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        R::targets(self, view, file)
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> State {
        Ok(Arc::new(Bound { reconciler: self.clone(), want: R::desired(self, view, file, name)? }))
    }
}
