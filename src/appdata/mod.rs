//! The parts of cluster and namespace files that several reconcilers read, as types. Pure.

mod cluster;
mod managed;
pub mod namespace;
mod secret_ref;
pub mod visible;

pub use cluster::access;
pub use managed::Managed;
