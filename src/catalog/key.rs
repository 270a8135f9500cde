//! The questions that can be put to a snapshot.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

/// A question whose answer changes only when an edit touches that key.
///
/// The indexes have several keys for each file and target, so only a hash is kept. Each process draws its own seed, so
/// no author can make two questions collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

impl Key {
    /// Asks what is at this path, if anything.
    pub fn path(path: &str) -> Self {
        Self::of("path", path)
    }

    /// Asks for the documents of this schema.
    pub(super) fn schema(schema: &str) -> Self {
        Self::of("schema", schema)
    }

    /// Asks for the documents that hold this `$ref`, as written.
    pub(super) fn referrers(reference: &str) -> Self {
        Self::of("referrers", reference)
    }

    /// Asks for the namespaces and saas files that have this name, and the apps that list this repository.
    pub(super) fn named(name: &str) -> Self {
        Self::of("named", name)
    }

    /// Asks for the documents that publish promotions on this channel.
    pub(super) fn channel(channel: &str) -> Self {
        Self::of("channel", channel)
    }

    /// Asks for the files that cannot be read.
    pub(super) fn unreadable() -> Self {
        Self::of("unreadable", ())
    }

    /// `kind` keeps the questions of different kinds apart.
    pub fn of(kind: &'static str, subject: impl Hash) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(SEED.hash_one((kind, subject)))
    }
}
