//! Kubernetes objects of any kind, for every reconciler.
//!
//! ```text
//! object ─▶ marks, checksum ─▶ patch ─▶ wanted ─▶ dry_run ─▶ diff, refusal ─▶ order ─▶ change ─▶ write ─▶ health
//! ```

pub mod change;
pub mod checksum;
mod diff;
pub mod dry_run;
pub mod health;
pub mod marks;
pub mod object;
pub mod order;
pub mod patch;
pub mod pod;
pub mod prune;
mod refusal;
pub mod restart;
pub mod wanted;
pub mod workloads;
pub mod write;
