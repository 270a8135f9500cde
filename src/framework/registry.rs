//! The reconcilers, with their associated types hidden.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use smol_str::SmolStr;

use super::{
    adoption::{ManagedBy, Rules},
    endpoint::Endpoint,
    peer::{Peer, peer_switches},
    reconciler::{Info, NotRunnable, PodReplacement, Reconciler, ReconcilerKind, RunLimits},
    target::{Bound, DesiredTarget, Runnable, State, SwitchedOff},
};
use crate::{
    catalog::{Field, Switches, View},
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

    /// Adds a reconciler that the repository can turn on if the settings do not.
    pub fn add_optional(&mut self, is_on: bool, reconciler: impl Reconciler) {
        if !is_on {
            self.optional.push(reconciler.info().name);
        }
        self.add(reconciler);
    }

    /// Adds a reconciler if it can run. Otherwise only its name is kept, so that an adoption rule may still use it.
    pub fn add_if(&mut self, can_run: bool, reconciler: impl Reconciler) {
        if can_run { self.add(reconciler) } else { self.unavailable.push(reconciler.info().name) }
    }

    /// Lists the reconcilers that are on, or that a repository can turn on.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.infos().map(|info| info.name)
    }

    pub fn all_names(&self) -> Vec<&'static str> {
        self.names().chain(self.unavailable.iter().copied()).collect()
    }

    /// Returns the rules for a repository that has no adoption file.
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

    /// Returns the cluster that a target is, or is on. It is unknown for a target that is named after its file.
    pub fn cluster_of<'a>(&self, target: &'a Target) -> Option<&'a str> {
        let is_file = target.name.starts_with("data/") && crate::catalog::is_read(&target.name);
        let info = self.info(&target.reconciler)?;
        if !info.is_on_cluster || is_file {
            return None;
        }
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
            match catch_panic(|| reconciler.targets(view, file)) {
                Ok(names) if names.iter().any(|name| name.len() > Target::MAX_NAME_BYTES) => {
                    faults.push(file.invalid(&format!(
                        "gives a target a `name` longer than the limit of {} bytes",
                        Target::MAX_NAME_BYTES
                    )));
                }
                Ok(names) => targets.extend(
                    names.iter().map(|name| Target { reconciler: SmolStr::new_static(info.name), name: name.into() }),
                ),
                Err(fault) => {
                    if is_on && !faults.contains(&fault) {
                        faults.push(fault);
                    }
                }
            }
        }
        (targets, faults)
    }

    /// Reads what `file` wants of `target`, and decides which tool manages it.
    pub(super) fn desired<'a>(
        &self,
        view: &View<'a>,
        file: Field<'a>,
        target: &Target,
        rules: &Rules,
    ) -> Option<DesiredTarget> {
        let (info, reconciler) = self.reconcilers.iter().find(|(info, _)| info.name == target.reconciler)?;
        let read = || catch_panic(|| reconciler.desired(view, file, &target.name));
        let leader = self.leader(info, rules);
        let ruling = rules.ruling(leader.unwrap_or(info.name), &target.name);
        let can_take_over = info.writes() || leader.is_some();
        let peer_switches = peer_switches(&ruling, can_take_over);

        view.replace_switches(Switches::new(info.name, peer_switches, ruling.old_switches.clone()));
        let state = read().and_then(|runnable| self.require_allowed_hosts(runnable, file));
        let found = view.replace_switches(Switches::all_ignored());
        let peer = Peer::new(peer_switches, &found);

        let is_disabled = matches!(state, Err(NotRunnable::Disabled(_)));
        let mut switched_off = None;
        if is_disabled || peer.switches_trueup_off() {
            let peer_integration = if info.writes() { peer.first_integration_off() } else { None };
            // The view ignores the switches by now, so this second read gives what the target would want.
            switched_off = Some(Arc::new(SwitchedOff { peer_integration, if_on: read() }));
        }

        let is_peer_stopped = peer.is_stopped(&ruling);
        let is_taken_over = info.writes() && peer.is_taken_over();
        let still_on = if is_taken_over { peer.into_still_on() } else { Vec::new() };
        let is_wholly_taken_over = is_taken_over && still_on.is_empty();
        let is_dry_only = matches!(info.kind, ReconcilerKind::Validator | ReconcilerKind::Monitor);
        let is_applied_by_rule = ruling.role == Role::Apply && !is_dry_only;
        let is_applied = (is_applied_by_rule || is_wholly_taken_over) && may_apply(&state);

        let managed_by = if is_applied && !is_disabled && rules.is_on(info.name) {
            ManagedBy::Trueup
        } else if is_peer_stopped {
            ManagedBy::Nobody
        } else {
            ManagedBy::Peer
        };
        let disabled_entries = found.disabled_entries;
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
        let derive = self.info(&follower.reconciler)?.derive?;
        let derived = derive(follower.clone(), written)?;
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

    fn require_allowed_hosts(&self, runnable: Arc<dyn Runnable>, file: Field<'_>) -> State {
        if self.restrict.hosts.is_none() {
            return Ok(runnable);
        }
        for endpoint in runnable.describe().endpoints {
            if let Some(refusal) = endpoint.refusal(&self.restrict) {
                return Err(refusal.at(&file.place()).into());
            }
        }
        Ok(runnable)
    }

    fn infos(&self) -> impl Iterator<Item = &Info> {
        self.reconcilers.iter().map(|(info, _)| info)
    }

    pub(super) fn info(&self, name: &str) -> Option<&Info> {
        self.infos().find(|info| info.name == name)
    }
}

/// Whether the reconciler's own settings let it write to the target.
fn may_apply(state: &State) -> bool {
    match state {
        Ok(runnable) => runnable.describe().may_apply,
        Err(_) => true,
    }
}

/// A panic over one file must not take the others with it.
fn catch_panic<T, E: From<Finding>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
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
