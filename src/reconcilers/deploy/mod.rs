//! What deploying a saas file to a namespace would do. Nothing here writes: the deploy stays with qontract-reconcile.
//!
//! ```text
//! saas (the data) ─▶ render (objects from service repositories) ─▶ validation (rules, dry runs, pruning)
//! ```

mod mask;
mod object;
mod ownership;
mod render;
mod saas;
mod validation;

pub use validation::DeployValidation;

use crate::model::Code;

const RENDER_ERROR: Code = Code::rejection("render-error");
