//! An app-interface repository as data: files, the references between them, and typed access with file and line.
//!
//! ```text
//! Edit (path, bytes) ──▶ Snapshot (immutable, indexed) ──▶ View (records what is read) ──▶ Field
//! ```

mod document;
mod field;
mod key;
mod multimap;
mod snapshot;
mod spelling;
mod switches;
mod unreadable;
mod view;

pub use document::{Document, Edit, Entry, MAX_FILE_BYTES, Schema, is_read};
pub use field::{Field, FromField};
pub use key::Key;
pub use multimap::MultiMap;
pub use snapshot::Snapshot;
pub use spelling::{is_near_miss, likely_word};
pub use switches::{DisabledEntries, OldSwitches, PeerSwitches, Switches};
pub use unreadable::Unreadable;
pub use view::View;
