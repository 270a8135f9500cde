//! Which computation has asked the snapshot what, both ways round.

use std::sync::Arc;

use imbl::OrdMap;
use smol_str::SmolStr;

use crate::catalog::{Key, MultiMap};

/// A reader is the path of a file, or the name of some targets. It is shared, since it stands beside each of its keys.
#[derive(Clone, Default)]
pub struct Dependencies {
    by_reader: OrdMap<Arc<SmolStr>, Arc<[Key]>>,
    readers: MultiMap<Key, Arc<SmolStr>>,
}

impl Dependencies {
    pub fn readers_of(&self, key: Key) -> impl Iterator<Item = &SmolStr> {
        self.readers.get(key).map(|reader| &**reader)
    }

    /// `keys` must be sorted, and hold no key twice.
    pub fn replace(&mut self, reader: &SmolStr, keys: &[Key]) {
        let known = self.by_reader.get(reader).cloned().unwrap_or_default();
        if *known == *keys {
            return;
        }
        let reader = Arc::new(reader.clone());
        for key in known.iter() {
            self.readers.remove(*key, reader.clone());
        }
        for key in keys {
            self.readers.insert(*key, reader.clone());
        }
        if keys.is_empty() {
            self.by_reader.remove(&reader);
        } else {
            self.by_reader.insert(reader, keys.into());
        }
    }
}
