//! Where desired state comes from: a work tree, a git repository, or a mirror of a remote one.

mod history;
mod mirror;
mod remote;
pub mod work_tree;

pub use history::History;
pub use mirror::Mirror;
pub use remote::{Branch, Remote};
