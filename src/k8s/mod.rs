//! Kubernetes objects of any kind, for every reconciler.
//!
//! ```text
//! object ─▶ marks, checksum ─▶ patch ─▶ dry_run ─▶ diff, refusal ─▶ write ─▶ restart ─▶ prune ─▶ health
//! ```

pub mod checksum;
mod diff;
pub mod dry_run;
pub mod health;
pub mod marks;
pub mod object;
pub mod patch;
pub mod pod;
pub mod prune;
mod refusal;
pub mod restart;
pub mod workloads;
pub mod write;
