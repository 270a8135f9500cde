//! Kubernetes objects of any kind, for every reconciler.
//!
//! ```text
//! object ─▶ marks, checksum ─▶ ownership ─▶ patch, wanted, replacement ─▶ dry_run ─▶ order ─▶ change ─▶ write ─▶ health
//! ```

pub mod change;
pub mod checksum;
mod controlled;
mod declared;
mod diff;
pub mod dry_run;
pub mod health;
pub mod jobs;
pub mod live;
mod managed_fields;
pub mod marks;
pub mod object;
pub mod order;
pub mod ownership;
pub mod patch;
pub mod pod;
pub mod prune;
mod refusal;
mod replacement;
pub mod restart;
pub mod serving;
pub mod wanted;
pub mod workloads;
pub mod write;
