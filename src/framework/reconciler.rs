//! What a reconciler must say.

use std::{fmt::Debug, hash::Hash, time::Duration};

use super::{adoption::Management, endpoint::Endpoint, plan::Plan, topic::Topic, watch::Watch};
use crate::{
    catalog::{Field, Schema, Snapshot, View},
    k8s::write::Permit,
    model::{Code, Commit, Facts, Finding, HeldVersions, Order, Report, Target},
    repo::History,
};

/// Keeps one kind of target equal to its desired state. Only `observe` and `apply` do I/O, and only `apply` writes.
pub trait Reconciler: Send + Sync + 'static {
    /// A commit wakes a target only if the hash of this differs.
    type Desired: Hash + Debug + Send + Sync + 'static;
    type Observed: Send + Sync;
    type Change: Send + Sync;

    fn info(&self) -> Info;

    /// The names of the targets that `file` defines. An error becomes a `catalog` report on the file.
    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding>;

    /// What `file` wants of the target `name`.
    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> Result<Self::Desired, NotRunnable>;

    fn describe(want: &Self::Desired) -> TargetInfo;

    /// Lists the inputs of this target that cannot be watched.
    fn topics(_want: &Self::Desired) -> Vec<Topic> {
        Vec::new()
    }

    /// Reads the world. A finding ends the run with no actions: a failed read, or an input to wait for.
    fn observe(
        &self,
        want: &Self::Desired,
        context: Context<'_, Self::Desired>,
    ) -> impl Future<Output = Result<Self::Observed, Finding>> + Send;

    fn plan(want: &Self::Desired, have: &Self::Observed) -> Plan<Self::Change>;

    /// Makes one change, and returns what it has to say about it. Must be safe to repeat after a crash.
    fn apply(
        &self,
        want: &Self::Desired,
        have: &Self::Observed,
        change: &Self::Change,
        permit: Permit,
    ) -> impl Future<Output = Result<Vec<Finding>, Finding>> + Send;
}

/// The facts about a reconciler.
#[derive(Clone, Copy)]
pub struct Info {
    /// The name in reports, subjects and `--only`.
    pub name: &'static str,
    /// The schema of the files that define its targets.
    pub defined_by: Schema,
    pub kind: ReconcilerKind,
    /// The name of each target starts with that of its cluster.
    pub is_on_cluster: bool,
    /// The reconciler reads only through clients that tell [`crate::reads`], so a resync can find out that a run is
    /// needless.
    pub has_noted_reads: bool,
    /// Whether it reads files under `resources/`, which are otherwise not kept in memory.
    pub reads_resources: bool,
    pub replaces_pods: PodReplacement,
    /// A reconciler whose runs are heavy sets these limits in place of the worker's.
    pub limits: Option<RunLimits>,
    /// These words tell how to delete what a target owns, since removing the target leaves it. They complete "put it
    /// back and …".
    pub to_delete: &'static str,
    /// A reconciler that only looks names here the one that writes the same targets. Where the writer takes over from
    /// qontract-reconcile, the switches of qontract-reconcile do not stop the follower either.
    pub follows: Option<&'static str>,
    /// This derives a follower's report from that of its writer, so that the follower needs no run of its own.
    pub derive: Option<fn(Target, &Report) -> Option<Report>>,
    pub layer: Layer,
    /// The targets may follow the newest version of an entry, so Vault has to be polled.
    pub follows_vault: bool,
    /// The endpoints that a trusted revision offers to any target, whether or not one uses them yet.
    pub offered_endpoints: fn(&View<'_>) -> Vec<Endpoint>,
}

impl Info {
    pub fn new(name: &'static str, defined_by: Schema) -> Self {
        Self {
            name,
            defined_by,
            kind: ReconcilerKind::Writer { prunes_at_once: false },
            is_on_cluster: false,
            has_noted_reads: false,
            reads_resources: false,
            replaces_pods: PodReplacement::Never,
            limits: None,
            follows: None,
            derive: None,
            layer: Layer::Configuration,
            to_delete: "",
            follows_vault: false,
            offered_endpoints: |_| Vec::new(),
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self.kind, ReconcilerKind::Writer { .. })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReconcilerKind {
    Writer {
        /// The first step that has a risk does the work of all, so nothing can stop the others.
        prunes_at_once: bool,
    },
    /// A linter judges the repository alone. With nothing to write, it has nothing to take over from another tool.
    Linter,
    /// A validator tells what some other tool would do. Its runs are always dry runs.
    Validator,
    /// A monitor follows something that changes by itself. So a report that says nothing new is not published, and a
    /// target that is rejected is looked at again.
    Monitor,
}

/// What a reconciler's targets are to their namespace. Before its first run, a target waits for the lower layers.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Layer {
    Namespace,
    Configuration,
    Workloads,
}

/// Whether a reconciler's plans may replace pods, and so go out in waves.
#[derive(Clone, Copy, PartialEq)]
pub enum PodReplacement {
    Never,
    /// The reports do not say what has come of the pods, and there is no record to roll back by.
    Unjudged,
    /// The reports have releases with their health, and the reconciler carries out rollbacks.
    Judged,
}

#[derive(Clone, Copy)]
pub struct RunLimits {
    pub slots: usize,
    pub run_timeout: Duration,
}

/// The facts about one target that need no look at the world.
pub struct TargetInfo {
    /// `trueup check` reports these.
    pub findings: Vec<Finding>,
    /// These findings are reported only by a run that does not look at the world, since one that does finds out better.
    pub offline_findings: Vec<Finding>,
    /// Every address that a run would dial, with the credentials that it would bring.
    pub endpoints: Vec<Endpoint>,
    /// The objects whose changes wake the target. The engine does the watching.
    pub watches: Vec<Watch>,
    /// What would live on if the target left the data: each object as `Kind/name`, or else in words.
    pub owns: Vec<String>,
    /// The reconciler's targets that this one depends on, and that the same tool must manage.
    pub moves_with: Vec<String>,
    /// This is false if the reconciler's own settings let it only plan this target.
    pub may_apply: bool,
    /// The file of the target's namespace, if another file defines the target.
    pub namespace_file: Option<smol_str::SmolStr>,
    /// The namespaces that get each release before it does, as `CLUSTER/NAMESPACE`.
    pub promoted_from: Vec<String>,
}

impl TargetInfo {
    /// There is no `Default`, since a forgotten endpoint would be dialled unchecked.
    pub fn with_endpoints(endpoints: Vec<Endpoint>) -> Self {
        Self {
            findings: Vec::new(),
            offline_findings: Vec::new(),
            owns: Vec::new(),
            moves_with: Vec::new(),
            endpoints,
            watches: Vec::new(),
            may_apply: true,
            namespace_file: None,
            promoted_from: Vec::new(),
        }
    }
}

/// What a run knows beside its desired state.
pub struct Context<'a, D> {
    /// The catalog serves look-ups that depend on what is live. A change to what they read wakes nobody.
    pub catalog: &'a Snapshot,
    pub management: &'a dyn Management,
    pub origin: Origin<'a, D>,
    pub is_dry_run: bool,
    /// Whether the trusted revision offers an endpoint to all. Merged data trusts every one.
    pub is_offered: &'a (dyn Fn(&Endpoint) -> bool + Sync),
    pub options: RunOptions<'a>,
}

/// What the caller of a run knows beside the data.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// Somebody is judging a change, so what would wait for something else is a fault of that change.
    pub is_review: bool,
    /// The target has never reported to the broker.
    pub is_first_run: bool,
    /// A worker is running the target, and would run it again at once to see what has come of its writes.
    pub is_followed_up: bool,
    /// What operators ask of this target, the oldest first.
    pub orders: &'a [Order],
    /// The git history of the data, and the newest commit in it that is merged.
    pub history: Option<(&'a History, &'a Commit)>,
    /// A fetch that any run has begun since then is recent enough for this one.
    pub fetches_since: Option<tokio::time::Instant>,
    /// The facts of the target's last run, if neither the data nor a branch is known to have changed since.
    pub last_facts: Option<&'a Facts>,
    pub held_versions: Option<&'a HeldVersions>,
}

impl<'a> RunOptions<'a> {
    pub fn held_versions(&self) -> &'a HeldVersions {
        self.held_versions.unwrap_or(HeldVersions::NONE)
    }
}

pub enum Origin<'a, D> {
    Merged,
    /// Anyone may have written the desired state. With it comes what the trusted revision wants of the same target.
    Unmerged(Option<&'a D>),
}

impl<D> Origin<'_, D> {
    pub fn is_merged(&self) -> bool {
        matches!(self, Self::Merged)
    }

    /// Whether the desired state is merged, or the trusted one `agrees` with it.
    pub fn is_trusted(&self, agrees: impl FnOnce(&D) -> bool) -> bool {
        match self {
            Self::Merged => true,
            Self::Unmerged(trusted) => trusted.is_some_and(agrees),
        }
    }
}

/// Why a target is not run at all.
#[derive(Clone, Debug, PartialEq)]
pub enum NotRunnable {
    /// The data switch the target off. The reason is boxed, since every target has room for this enum.
    Disabled(Box<Finding>),
    Faulty(Vec<Finding>),
}

impl NotRunnable {
    pub fn disabled_by(field: Field<'_>, reason: &str) -> Self {
        Self::Disabled(Code::DISABLED.finding(reason).at(&field.place()).into())
    }

    /// Stops for a namespace that has `delete: true`.
    pub fn if_deleted(namespace: Field<'_>) -> Result<(), Self> {
        if namespace.or_default("delete")? {
            Err(Self::disabled_by(namespace.required("delete")?, "the namespace has `delete: true`"))
        } else {
            Ok(())
        }
    }

    /// Stops for the reason that [`View::disables`] gives, if it gives one.
    pub fn if_disabled(reason: Option<Finding>) -> Result<(), Self> {
        match reason {
            Some(reason) => Err(Self::Disabled(reason.into())),
            None => Ok(()),
        }
    }
}

impl From<Finding> for NotRunnable {
    fn from(finding: Finding) -> Self {
        Self::Faulty(vec![finding])
    }
}
