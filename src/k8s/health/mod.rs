//! Whether deployed objects are healthy, and if not, why.

mod cause;
mod custom;
mod kinds;
mod live;
mod nodes;
mod pods;
mod progress;
mod read;
#[cfg(test)]
mod tests;
mod verdict;
mod workloads;

pub use cause::Disclosure;
pub use live::World;
pub use read::{INERT, WATCHED, read, read_replaced};
pub use verdict::{failing, findings, findings_within};
