//! The reconcilers that are turned on, with their associated types hidden.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{
    endpoint::Endpoint,
    reconciler::{Event, Halt, Info, Mandate, Reconciler, RunLimits},
    target::{Bound, DesiredTarget, Runnable, State, SwitchedOff},
};
use crate::{
    catalog::{Field, PeerSwitches, Switches, View},
    config::{Adoption, Config, Restrict, Role},
    model::{Code, Finding, Target},
};

pub struct Registry {
    reconcilers: Vec<(Info, Box<dyn Registered>)>,
    restrict: Restrict,
    pub(super) adoption: Vec<Adoption>,
    /// The reconcilers that the settings do not turn on.
    dormant: Vec<&'static str>,
    /// Whether `resources/` is read although no reconciler needs it.
    pub keeps_resources: bool,
}

impl Registry {
    pub fn new(config: &Config) -> Self {
        Self {
            reconcilers: Vec::new(),
            restrict: config.restrict.clone(),
            adoption: config.adoption.clone(),
            dormant: Vec::new(),
            keeps_resources: false,
        }
    }

    pub fn add(&mut self, reconciler: impl Reconciler) {
        self.reconcilers.push((reconciler.info(), Box::new(Arc::new(reconciler))));
    }

    /// One that is off is noted, so that an adoption rule may still name it.
    pub fn add_if(&mut self, is_on: bool, reconciler: impl Reconciler) {
        if is_on { self.add(reconciler) } else { self.dormant.push(reconciler.info().name) }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.infos().map(|info| info.name)
    }

    /// Those that are off too.
    pub fn all_names(&self) -> Vec<&'static str> {
        self.names().chain(self.dormant.iter().copied()).collect()
    }

    pub fn limits(&self, name: &str) -> Option<RunLimits> {
        self.info(name)?.limits
    }

    pub fn writes(&self, name: &str) -> bool {
        self.info(name).is_some_and(Info::writes)
    }

    pub fn has_noted_reads(&self, name: &str) -> bool {
        self.info(name).is_some_and(|info| info.has_noted_reads)
    }

    pub fn is_monitor(&self, name: &str) -> bool {
        self.info(name).is_some_and(|info| info.mandate == Mandate::Monitor)
    }

    /// The cluster that a target is, or is on. One that is named after its file has none that is known.
    pub fn cluster_of<'a>(&self, target: &'a Target) -> Option<&'a str> {
        let is_file = target.name.starts_with("data/") && crate::catalog::is_read(&target.name);
        self.info(&target.reconciler).filter(|info| info.is_on_cluster && !is_file)?;
        target.name.split('/').next()
    }

    /// The target whose adoption rule holds for `target`.
    pub(super) fn ruling(&self, target: &Target) -> Target {
        let leader = self.info(&target.reconciler).and_then(|info| self.info(info.follows?));
        Target {
            reconciler: leader.map_or_else(|| target.reconciler.clone(), |leader| leader.name.into()),
            name: target.name.clone(),
        }
    }

    /// The targets that a file of `schema` defines, and the reasons why it could not name others.
    pub(super) fn targets<'a>(&self, view: &View<'a>, file: Field<'a>, schema: &str) -> (Vec<Target>, Vec<Finding>) {
        let (mut targets, mut faults) = (Vec::new(), Vec::new());
        for (info, reconciler) in self.reconcilers.iter().filter(|(info, _)| info.defined_by.0 == schema) {
            match contained(|| reconciler.targets(view, file)) {
                Ok(names) if names.iter().any(|name| name.len() > Target::MAX_NAME_BYTES) => {
                    faults.push(file.invalid(&format!(
                        "gives a target a `name` longer than the limit of {} bytes",
                        Target::MAX_NAME_BYTES
                    )));
                }
                Ok(names) => targets.extend(names.iter().map(|name| Target::new(info.name, name))),
                Err(fault) if faults.contains(&fault) => {}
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
        role: Role,
    ) -> Option<DesiredTarget> {
        let (info, reconciler) = self.reconcilers.iter().find(|(info, _)| info.name == target.reconciler)?;
        let read = || contained(|| reconciler.desired(view, file, &target.name));
        let takes_over =
            role == Role::TakeOver && (info.writes() || info.follows.is_some_and(|leader| self.info(leader).is_some()));
        view.replace_switches(Switches::new(
            info.name,
            if takes_over { PeerSwitches::Ignored } else { PeerSwitches::Obeyed },
        ));
        let state = read().and_then(|runnable| self.allowed(runnable, file));
        let switches = view.replace_switches(Switches::all_ignored());

        let (off, on) = (switches.integrations(true), switches.integrations(false));
        let is_switched_off = matches!(state, Err(Halt::Disabled(_))) || !takes_over && !off.is_empty();
        let peer_integration = off.first().copied().filter(|_| info.writes());
        let switched_off = is_switched_off.then(|| Arc::new(SwitchedOff { peer_integration, if_on: read() }));
        let is_taken = takes_over && info.writes() && !off.is_empty();
        let may_apply = || state.as_ref().ok().is_none_or(|runnable| runnable.describe().may_apply);
        let is_dry_only = matches!(info.mandate, Mandate::Validator | Mandate::Monitor);
        Some(DesiredTarget {
            is_applied: (role == Role::Apply && !is_dry_only || is_taken && on.is_empty()) && may_apply(),
            still_on: if is_taken { on } else { Vec::new() },
            switched_off,
            state,
        })
    }

    /// The folders of the repository that are read.
    pub(super) fn folders(&self) -> impl Iterator<Item = &'static str> {
        let reads_resources = self.keeps_resources || self.infos().any(|info| info.reads_resources);
        ["data", ".trueup"].into_iter().chain(reads_resources.then_some("resources"))
    }

    pub fn hears(&self, name: &str, event: Event<'_>) -> bool {
        self.info(name).is_some_and(|info| (info.hears)(event))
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
