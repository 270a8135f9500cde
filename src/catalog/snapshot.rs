//! All data files at one moment. The maps are persistent, so the next snapshot costs only what changed.

use std::collections::HashSet;

use imbl::OrdMap;
use smol_str::SmolStr;

use super::{Edit, Entry, MultiMap};

/// A question that can be put to a snapshot. Its answer changes only when an edit touches that key.
///
/// The index has several for each file, so no variant has a second field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// What is at this path, if anything.
    Path(SmolStr),
    /// The documents of this schema.
    Schema(SmolStr),
    /// The documents that hold a `$ref` to this path, as written.
    Referrers(SmolStr),
    /// The documents that are indexed under this name.
    Named(SmolStr),
    /// The files that cannot be read.
    Unreadable,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    entries: OrdMap<SmolStr, Entry>,
    index: MultiMap<Key, SmolStr>,
}

impl Snapshot {
    /// Applies the edits, and returns every key whose answer they may have changed.
    pub fn edit(&mut self, edits: Vec<Edit>) -> HashSet<Key> {
        let mut touched = HashSet::new();
        for (path, entry) in edits {
            for key in self.entries.remove(&path).iter().flat_map(index_keys) {
                self.index.remove(key.clone(), path.clone());
                touched.insert(key);
            }
            if let Some(entry) = entry {
                for key in index_keys(&entry) {
                    self.index.insert(key.clone(), path.clone());
                    touched.insert(key);
                }
                self.entries.insert(path.clone(), entry);
            }
            touched.insert(Key::Path(path));
        }
        touched
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&SmolStr, &Entry)> {
        self.entries.iter()
    }

    /// The paths that hold something else than in `base`.
    pub fn changed_since<'a>(&'a self, base: &'a Self) -> impl Iterator<Item = &'a SmolStr> {
        let is_new =
            |(path, entry): &(&SmolStr, &Entry)| base.get(path).is_none_or(|old| !old.has_same_content_as(entry));
        let gone = base.entries.keys().filter(|path| self.get(path).is_none());
        self.entries().filter(is_new).map(|(path, _)| path).chain(gone)
    }

    /// The questions whose answer holds the file at `path`.
    pub fn keys_of(&self, path: &SmolStr) -> Vec<Key> {
        self.get(path).into_iter().flat_map(index_keys).chain([Key::Path(path.clone())]).collect()
    }

    pub fn has_data_files(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry, Entry::Document(_) | Entry::Unreadable(_)))
    }

    /// The entries under an index key, by path.
    pub(super) fn indexed(&self, key: Key) -> impl Iterator<Item = &Entry> {
        self.index.get(key).filter_map(|path| self.entries.get(path))
    }
}

fn index_keys(entry: &Entry) -> Vec<Key> {
    match entry {
        Entry::Document(document) => {
            let referrers = document.references().into_iter().cloned().map(Key::Referrers);
            let named = document.indexed_names().into_iter().map(Key::Named);
            referrers.chain(named).chain([Key::Schema(document.schema.clone())]).collect()
        }
        Entry::Unreadable(_) => vec![Key::Unreadable],
        Entry::Barrier(_) | Entry::Resource(_) => Vec::new(),
    }
}
