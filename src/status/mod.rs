//! What people ask of the stored state, and the words for it in a terminal, a merge request or the page.
//!
//! [`app`], [`progress`] and [`trouble`] work out the answers. The commands and the page only put those into words.

pub mod adoption;
pub mod app;
pub mod facts;
pub mod links;
pub mod markdown;
pub mod progress;
pub mod text;
pub mod timeline;
pub mod trouble;
