//! What a commit wants of one target, with its reconciler's types hidden.

use std::{
    any::Any,
    fmt::{self, Debug},
    hash::{Hash, Hasher},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::{
    adoption::ManagedBy,
    endpoint::Endpoint,
    reconciler::{Context, NotRunnable, Origin, Reconciler, TargetInfo},
    steps::{self, RunProgress, Terms},
    topic::Topic,
};
use crate::{catalog::DisabledEntries, model::Finding};

#[derive(Clone, Debug)]
pub struct DesiredTarget {
    pub(super) state: State,
    pub(super) switched_off: Option<Arc<SwitchedOff>>,
    /// This is false if the target's runs are always dry: it is shadowed, or its reconciler only validates.
    pub is_applied: bool,
    pub(super) managed_by: ManagedBy,
    pub(super) disabled_entries: DisabledEntries,
    /// These integrations of qontract-reconcile keep the target shadowed, though others are switched off.
    pub(super) still_on: Vec<&'static str>,
}

/// A digest stands for all that a commit wants of a target. Line numbers and comments do not count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digest([u8; 16]);

pub(super) type State = Result<Arc<dyn Runnable>, NotRunnable>;

/// The data switches a target off, wholly or in part.
#[derive(Debug)]
pub(super) struct SwitchedOff {
    /// The integration of qontract-reconcile whose name switches the target off. It is set only if the reconciler could
    /// have taken over from that integration.
    pub peer_integration: Option<&'static str>,
    /// What the target would want if it were on. A change to that must not pass unseen.
    pub if_on: State,
}

impl DesiredTarget {
    pub fn faulty(findings: Vec<Finding>) -> Self {
        Self {
            state: Err(NotRunnable::Faulty(findings)),
            switched_off: None,
            is_applied: true,
            managed_by: ManagedBy::Trueup,
            disabled_entries: DisabledEntries::None,
            still_on: Vec::new(),
        }
    }

    /// The integration of qontract-reconcile whose name switches this target off, wholly or in part.
    pub fn disabled_as(&self) -> Option<&'static str> {
        self.switched_off.as_ref()?.peer_integration
    }

    /// Returns the faults that keep the target from being run at all.
    pub fn faults(&self) -> &[Finding] {
        match &self.state {
            Err(NotRunnable::Faulty(faults)) => faults,
            _ => &[],
        }
    }

    pub fn describe(&self) -> TargetInfo {
        match &self.state {
            Ok(runnable) => runnable.describe(),
            Err(_) => TargetInfo::with_endpoints(Vec::new()),
        }
    }

    /// The identities of the service repositories that a run would fetch.
    pub fn repositories(&self) -> Vec<String> {
        let identity = |endpoint| match endpoint {
            Endpoint::Repository(remote) => Some(remote.identity().into()),
            _ => None,
        };
        self.describe().endpoints.into_iter().filter_map(identity).collect()
    }

    pub(super) fn topics(&self) -> Vec<Topic> {
        self.state.as_ref().map(|runnable| runnable.topics()).unwrap_or_default()
    }

    pub(super) fn digest(&self) -> Digest {
        // Digests are compared within one process only, so a random key keeps authors from making two alike.
        static KEY: std::sync::LazyLock<[u8; 16]> = std::sync::LazyLock::new(rand::random);
        let mut hasher = SipHasher13::new_with_key(&KEY);
        (self.is_applied, &self.still_on, self.switched_off.is_some()).hash(&mut hasher);
        hash_state(&self.state, &mut hasher);
        if let Some(switched_off) = &self.switched_off {
            switched_off.peer_integration.hash(&mut hasher);
            hash_state(&switched_off.if_on, &mut hasher);
        }
        Digest(hasher.finish128().as_bytes())
    }
}

fn hash_state(state: &State, hasher: &mut impl Hasher) {
    match state {
        Ok(runnable) => {
            "runnable".hash(hasher);
            runnable.hash_into(hasher);
        }
        Err(NotRunnable::Disabled(reason)) => ("disabled", &reason.message).hash(hasher),
        Err(NotRunnable::Faulty(faults)) => ("faulty", faults).hash(hasher),
    }
}

/// A desired state together with the reconciler that can bring it about.
pub(super) trait Runnable: Any + Debug + Send + Sync {
    fn hash_into(&self, hasher: &mut dyn Hasher);
    fn describe(&self) -> TargetInfo;
    fn topics(&self) -> Vec<Topic>;
    fn run<'a>(
        &'a self,
        context: Context<'a, State>,
        terms: Terms<'a>,
        progress: &'a mut RunProgress,
    ) -> BoxFuture<'a, ()>;
}

pub(super) struct Bound<R: Reconciler> {
    pub reconciler: Arc<R>,
    pub want: R::Desired,
}

impl<R: Reconciler> Bound<R> {
    fn want_of(other: &dyn Runnable) -> Option<&R::Desired> {
        (other as &dyn Any).downcast_ref::<Self>().map(|other| &other.want)
    }
}

impl<R: Reconciler> Runnable for Bound<R> {
    fn hash_into(&self, mut hasher: &mut dyn Hasher) {
        self.want.hash(&mut hasher);
    }

    fn describe(&self) -> TargetInfo {
        R::describe(&self.want)
    }

    fn topics(&self) -> Vec<Topic> {
        R::topics(&self.want)
    }

    fn run<'a>(
        &'a self,
        Context { catalog, management, origin, is_dry_run, is_offered, options }: Context<'a, State>,
        terms: Terms<'a>,
        progress: &'a mut RunProgress,
    ) -> BoxFuture<'a, ()> {
        let origin = match origin {
            Origin::Merged => Origin::Merged,
            Origin::Unmerged(trusted) => {
                Origin::Unmerged(trusted.and_then(|state| Self::want_of(state.as_deref().ok()?)))
            }
        };
        let context = Context { catalog, management, origin, is_dry_run, is_offered, options };
        steps::reconcile(&*self.reconciler, &self.want, context, terms, progress).boxed()
    }
}

impl<R: Reconciler> Debug for Bound<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.want.fmt(f)
    }
}
