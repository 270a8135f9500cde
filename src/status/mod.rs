//! Puts reports and stored state into words, for a terminal, a merge request or the page.

pub mod adoption;
pub mod facts;
pub mod links;
pub mod markdown;
pub mod progress;
pub mod text;
pub mod timeline;
