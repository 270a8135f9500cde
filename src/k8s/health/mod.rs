//! Whether deployed objects are healthy, and if not, why.

mod custom;
mod kinds;
mod live;
mod pods;
mod progress;
mod read;
#[cfg(test)]
mod tests;
mod verdict;
mod workloads;

pub use live::World;
pub use read::{WATCHED, read};
pub use verdict::findings;
