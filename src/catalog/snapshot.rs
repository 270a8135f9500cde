//! All data files at one moment. The maps are persistent, so the next snapshot costs only what changed.

use std::{cmp::Ordering, collections::HashSet, sync::Arc};

use imbl::OrdMap;
use rayon::prelude::*;
use smol_str::SmolStr;

use super::{Document, Edit, Entry, Key, MultiMap, Unreadable};

#[derive(Clone, Default)]
pub struct Snapshot {
    entries: OrdMap<SmolStr, Entry>,
    index: MultiMap<Key, ByPath>,
    unreadable: OrdMap<SmolStr, Arc<Unreadable>>,
}

impl Snapshot {
    /// Applies the edits, and returns every key whose answer they may have changed.
    pub fn edit(&mut self, edits: Vec<Edit>) -> HashSet<Key> {
        let new_keys: Vec<_> =
            edits.par_iter().map(|(_, entry)| entry.as_ref().map(index_keys).unwrap_or_default()).collect();
        let mut touched = HashSet::new();
        for ((path, entry), keys) in edits.into_iter().zip(new_keys) {
            let is_visible = match (self.get(&path), &entry) {
                (Some(Entry::Document(old)), Some(Entry::Document(new))) => !old.looks_the_same_to_others(new),
                _ => true,
            };
            let old_keys = self.remove(&path);
            if is_visible {
                touched.insert(Key::path(&path));
                touched.extend(old_keys.iter().chain(&keys));
            }
            if let Some(entry) = entry {
                self.insert(path, entry, &keys);
            }
        }
        touched
    }

    /// Returns the keys under which the file was indexed.
    fn remove(&mut self, path: &str) -> Vec<Key> {
        let Some(entry) = self.entries.remove(path) else { return Vec::new() };
        let keys = index_keys(&entry);
        if let Entry::Document(document) = entry {
            keys.iter().for_each(|key| self.index.remove(*key, ByPath(document.clone())));
        }
        self.unreadable.remove(path);
        keys
    }

    fn insert(&mut self, path: SmolStr, entry: Entry, keys: &[Key]) {
        match &entry {
            Entry::Document(document) => keys.iter().for_each(|key| self.index.insert(*key, ByPath(document.clone()))),
            Entry::Unreadable(file) => self.unreadable.extend([(path.clone(), file.clone())]),
            Entry::Barrier(_) | Entry::Resource(_) => {}
        }
        self.entries.insert(path, entry);
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&SmolStr, &Entry)> {
        self.entries.iter()
    }

    /// Yields the paths that hold something else than in `base`.
    pub fn changed_since<'a>(&'a self, base: &'a Self) -> impl Iterator<Item = &'a SmolStr> {
        let is_new =
            |(path, entry): &(&SmolStr, &Entry)| base.get(path).is_none_or(|old| !old.has_same_content_as(entry));
        let gone = base.entries.keys().filter(|path| self.get(path).is_none());
        self.entries().filter(is_new).map(|(path, _)| path).chain(gone)
    }

    /// Returns the keys whose answer holds the file at `path`.
    pub fn keys_of(&self, path: &str) -> Vec<Key> {
        self.get(path).into_iter().flat_map(index_keys).chain([Key::path(path)]).collect()
    }

    pub fn has_data_files(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry, Entry::Document(_) | Entry::Unreadable(_)))
    }

    /// Yields the documents that are indexed under `key`, in the order of their paths.
    pub(super) fn documents(&self, key: Key) -> impl Iterator<Item = &Document> {
        self.index.get(key).map(|document| &*document.0)
    }

    pub(super) fn unreadable_files(&self) -> impl Iterator<Item = &Unreadable> {
        self.unreadable.values().map(|file| &**file)
    }
}

fn index_keys(entry: &Entry) -> Vec<Key> {
    match entry {
        Entry::Document(document) => document.index_keys(),
        Entry::Unreadable(_) => vec![Key::unreadable()],
        Entry::Barrier(_) | Entry::Resource(_) => Vec::new(),
    }
}

/// A document that is compared by its path alone.
#[derive(Clone)]
struct ByPath(Arc<Document>);

impl Ord for ByPath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.path.cmp(&other.0.path)
    }
}

impl PartialOrd for ByPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByPath {
    fn eq(&self, other: &Self) -> bool {
        self.0.path == other.0.path
    }
}

impl Eq for ByPath {}
