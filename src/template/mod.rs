//! Jinja templates, in one profile for each place where the data has them. Each is rendered in a child process.

mod jinja2;
mod job;
pub mod output_format;
pub mod parameter;
pub mod resource;
mod sandbox;

pub use job::Dialect;
pub use sandbox::{as_unmerged, serve as serve_renderings};
