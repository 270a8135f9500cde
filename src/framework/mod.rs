//! What a reconciler is, and everything that is the same for all of them.
//!
//! ```text
//! reconciler, plan ─▶ target (one desired target) ─▶ registry ─▶ desired_state (all of them) ─▶ run ─▶ steps
//! ```

mod adoption;
mod desired_state;
mod endpoint;
mod hand_over;
mod leftovers;
pub mod objects;
mod onboarding;
mod owner;
mod peer;
mod plan;
mod reconciler;
mod registry;
mod replaced_pods;
mod run;
mod steps;
mod target;
mod topic;
mod trust;
mod unreviewed;
mod watch;
mod wave_order;

pub use adoption::{ManagedBy, Management};
pub use desired_state::DesiredState;
pub use endpoint::Endpoint;
pub use plan::{Chain, Deletions, Plan, Revocation, Risk, Step};
pub use reconciler::{
    Context, Info, Layer, NotRunnable, Origin, PodReplacement, Reconciler, ReconcilerKind, RunLimits, RunOptions,
    TargetInfo,
};
pub use registry::Registry;
pub use replaced_pods::PodHealth;
pub use run::{Mode, Run};
pub use steps::{Brake, Fence, Proposal};
pub use target::{DesiredTarget, Digest};
pub use topic::Topic;
pub use trust::Trust;
pub use watch::{Objects, Watch};
