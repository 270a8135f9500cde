//! Jinja templates, in one profile for each place where the data has them.

mod filters;
mod jinja2;
pub mod output_format;
pub mod parameter;
pub mod resource;
mod tags;

pub use tags::Dialect;
