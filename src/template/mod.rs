//! Jinja templates, in one profile for each place where the data has them.

pub mod output_format;
pub mod parameter;
mod tags;
