//! Every check of a deploy. Validation reports what comes of them, and `deploy` writes exactly that.

mod composition;
pub mod gates;
pub mod jobs;
mod observe;
mod observed;
mod oc_apply;
mod pool;
mod prune;
mod rights;
mod uses;
mod verdict;

pub use observe::Checker;
pub use observed::{Observed, Purpose};
pub use verdict::Verdict;
