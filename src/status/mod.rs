//! Puts reports and stored state into words, for a terminal or a merge request.

pub mod facts;
pub mod markdown;
pub mod text;
