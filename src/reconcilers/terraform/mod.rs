//! The external resources that namespaces declare in AWS accounts, which of them Terraform may manage, and its runs.

mod exclusions;
pub mod guard;
mod resources;
mod rules;
mod specs;

pub use exclusions::Exclusions;
pub use resources::{NAME as TERRAFORM_RESOURCES, Resources};
