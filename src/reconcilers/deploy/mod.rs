//! What deploying a saas file to a namespace would do, doing it, and how it went.
//!
//! ```text
//! saas (the data) ─┬▶ release (which one) ─▶ render ─▶ checks (rules, dry runs, images) ─┬▶ validation, which only tells
//!                  │                                                                     └▶ perform, which writes
//!                  └▶ rollout (the health of what is live)
//! ```

mod checks;
mod claims;
mod images;
mod ownership;
mod perform;
mod record;
mod release;
mod render;
mod rollout;
mod saas;
mod store;
mod take_over;
mod validation;

pub use checks::Checker;
pub use claims::SaasClaims;
pub use perform::Deployer;
pub use render::Renderer;
pub use rollout::RolloutStatus;
pub use validation::DeployValidation;
