//! Every check of a deploy. Validation reports what comes of them, and `deploy` writes exactly that.

mod claim;
mod composition;
pub mod gates;
pub mod jobs;
mod observe;
mod oc_apply;
mod pool;
mod prune;
mod uses;
mod verdict;

pub use observe::{Checker, Observed, Purpose};
pub use verdict::Verdict;
