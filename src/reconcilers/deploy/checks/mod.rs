//! Every check of a deploy. Validation reports what comes of them, and `deploy` writes exactly that.

mod builds;
mod choose;
mod cluster;
mod composition;
mod facts;
pub mod jobs;
mod observe;
mod observed;
mod oc_apply;
mod pool;
mod prune;
mod requests;
mod rights;
mod running;
mod uses;
mod verdict;

pub use facts::facts;
pub use observe::Checker;
pub use observed::{Observed, Purpose};
pub use verdict::Verdict;
