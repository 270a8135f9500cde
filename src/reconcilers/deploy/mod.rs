//! What deploying a saas file to a namespace would do, and how it went. Nothing here writes: the deploy stays with
//! qontract-reconcile.
//!
//! ```text
//! saas (the data) ─┬▶ render (objects from service repositories) ─▶ validation (rules, dry runs, compositions)
//!                  └▶ rollout (the health of what is live)
//! ```

mod ownership;
mod render;
mod rollout;
mod saas;
mod validation;

pub use rollout::RolloutStatus;
pub use validation::DeployValidation;

use crate::model::Code;
