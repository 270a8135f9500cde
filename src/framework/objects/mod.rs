//! What the reconcilers that write Kubernetes objects of any kind have in common.

mod neighbours;
mod set;
mod steps;

pub use neighbours::{Declared, Inquiry, Neighbourhood, Neighbours, Rendered};
pub use set::{Member, ObjectSet, Part, Rendering, Scope, SetReconciler};
pub use steps::{Leftovers, Steps, written_from};
