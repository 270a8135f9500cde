//! The external resources that namespaces declare in AWS accounts, and which of them Terraform may manage.

mod exclusions;
mod rules;
mod specs;

pub use exclusions::Exclusions;
