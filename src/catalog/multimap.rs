//! A persistent map from a key to several values.

use imbl::OrdSet;

/// One flat ordered set, which is far smaller than a set per key when most keys have one value.
/// `None` is never stored; it sorts first, and so marks where a key's values begin.
#[derive(Clone)]
pub struct MultiMap<K, V>(OrdSet<(K, Option<V>)>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(OrdSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone> MultiMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.0.insert((key, Some(value)));
    }

    pub fn remove(&mut self, key: K, value: V) {
        self.0.remove(&(key, Some(value)));
    }

    /// Yields the pairs from `key` on, in order.
    pub fn from(&self, key: K) -> impl Iterator<Item = (&K, &V)> {
        self.0.range((key, None)..).filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// Yields the values of `key`, in order.
    pub fn get(&self, key: K) -> impl Iterator<Item = &V> {
        self.from(key.clone()).take_while(move |(found, _)| **found == key).map(|(_, value)| value)
    }
}
