//! What the reconcilers that write Kubernetes objects share.

mod keeper;
mod neighbours;
mod parts;
mod scope;
mod set;
mod steps;

pub use keeper::{ObjectKeeper, Observed};
pub use neighbours::{ClaimQuery, Declared, Neighbourhood, Neighbours, Rendered};
pub use parts::Parts;
pub use scope::{Duty, Member, Part, Rendering, Scope};
pub use set::{ObjectSet, SetReconciler};
pub use steps::{Leftovers, Steps, written_from};
