//! What deploying a saas file to a namespace would do, doing it, and how it went.
//!
//! ```text
//! saas (the data) ─┬▶ render ─▶ checks (rules, dry runs, images, gates) ─┬▶ validation, which only tells
//!                  │                                                     └▶ perform, which writes and keeps the record
//!                  └▶ rollout (the health of what is live)
//! ```

mod checks;
mod claims;
mod images;
mod ownership;
mod perform;
mod record;
mod render;
mod rollback;
mod rollout;
mod saas;
mod store;
mod validation;

pub use checks::Checker;
pub use claims::SaasClaims;
pub use perform::Deployer;
pub use render::Renderer;
pub use rollout::RolloutStatus;
pub use validation::DeployValidation;
