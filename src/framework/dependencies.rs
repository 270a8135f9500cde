//! Which computation has asked the snapshot what, both ways round.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use imbl::OrdMap;

use crate::catalog::{Key, MultiMap};

/// Each target has some ten keys, so only their hashes are kept. A collision repeats a computation in vain, and no more.
#[derive(Clone)]
pub struct Dependencies<R> {
    by_reader: OrdMap<Arc<R>, Arc<[u64]>>,
    readers: MultiMap<u64, Arc<R>>,
}

impl<R> Default for Dependencies<R> {
    fn default() -> Self {
        Self { by_reader: OrdMap::new(), readers: MultiMap::default() }
    }
}

impl<R: Ord + Clone> Dependencies<R> {
    pub fn readers_of(&self, key: &Key) -> impl Iterator<Item = &R> {
        self.readers.get(hash(key)).map(|reader| &**reader)
    }

    pub fn replace(&mut self, reader: &R, keys: Vec<Key>) {
        let hashes: Arc<[u64]> = keys.iter().map(hash).collect();
        if self.by_reader.get(reader).map_or(keys.is_empty(), |known| *known == hashes) {
            return;
        }
        let reader = Arc::new(reader.clone());
        for hash in self.by_reader.remove(&reader).unwrap_or_default().iter() {
            self.readers.remove(*hash, reader.clone());
        }
        for hash in hashes.iter() {
            self.readers.insert(*hash, reader.clone());
        }
        if !keys.is_empty() {
            self.by_reader.insert(reader, hashes);
        }
    }
}

fn hash(key: &Key) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
}
