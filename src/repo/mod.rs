//! Where desired state comes from: a work tree, a git repository, or a mirror of a remote one.

mod cache;
pub mod files;
mod history;
mod mirror;
mod reference;
mod remote;
mod services;
mod token;
pub mod work_tree;

pub use cache::remove_unused_mirrors;
pub use history::History;
pub use mirror::{Mirror, NoSuchRef, Purpose};
pub use reference::Reference;
pub use remote::Remote;
pub use services::{Checkout, FetchError, Services};
pub use token::{SpareToken, Token};
