//! An app-interface repository as data: files, the references between them, and typed access with file and line.
//!
//! ```text
//! Edit (path, bytes) ──▶ Snapshot (immutable, indexed) ──▶ View (records what is read) ──▶ Field
//! ```

mod document;
mod field;
mod multimap;
mod snapshot;
mod view;

pub use document::{Edit, Entry, MAX_FILE_BYTES, Schema, is_data_file};
pub use field::{Field, FromField};
pub use multimap::MultiMap;
pub use snapshot::{Key, Snapshot};
pub use view::View;
