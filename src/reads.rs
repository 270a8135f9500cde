//! What a run has read from outside, and at which versions. While all of that stands, the same run would come to the
//! same result, so a resync can leave it out.
//!
//! The clients note their reads here. That keeps the bookkeeping out of every reconciler, where it could be forgotten.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smol_str::SmolStr;

tokio::task_local! {
    static NOTES: Notes;
}

/// Something that can be asked for its version. These are tuples, since every target stores several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "is", content = "of", rename_all = "lowercase")]
pub enum Source {
    /// All the objects of a collection.
    List(Collection),
    /// One object of a collection, by name.
    Object(Collection, SmolStr),
    /// The kinds that a cluster serves.
    Kinds(SmolStr),
    /// A repository's identity, and a branch of it.
    Branch(SmolStr, SmolStr),
    /// The newest version of the entry at this path.
    Vault(SmolStr),
}

/// A cluster, an `apiVersion`, a plural, and a namespace, which is empty for a kind that has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collection(pub SmolStr, pub SmolStr, pub SmolStr, pub SmolStr);

/// A version is good only for telling whether two are equal. The default stands for what is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(u64);

impl Version {
    pub fn of(text: impl std::fmt::Display) -> Self {
        Self(Sha256::digest(text.to_string()).first_chunk().copied().map_or(1, u64::from_le_bytes))
    }

    pub fn of_object(uid: &str, resource_version: &str) -> Self {
        Self::of(format_args!("{uid} {resource_version}"))
    }

    /// Returns the version of a list that has gained or lost `member`. The order does not matter.
    pub fn with(self, member: Self) -> Self {
        Self(self.0 ^ member.0)
    }
}

#[derive(Default)]
struct Noted {
    versions: BTreeMap<Source, Version>,
    lists: BTreeMap<Collection, BTreeMap<SmolStr, Version>>,
    written: Vec<Version>,
    is_unverifiable: bool,
}

/// What a run that has ended rests on.
#[derive(Debug, PartialEq)]
pub struct Reads {
    /// Each source has the version that the run has read, or has left by its own writes.
    pub sources: Vec<(Source, Version)>,
    /// These are the versions of single objects that the run has read or written.
    pub objects: Vec<Version>,
}

/// Where the reads of one run go. It is empty outside a run.
#[derive(Clone, Default)]
pub struct Notes(Option<Arc<Mutex<Noted>>>);

impl Notes {
    pub fn current() -> Self {
        NOTES.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `work` with these notes. A part of the run that goes to another thread needs this.
    pub fn in_scope<T>(self, work: impl FnOnce() -> T) -> T {
        NOTES.sync_scope(self, work)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Noted) -> T) -> Option<T> {
        self.0.as_ref().map(|noted| change(&mut noted.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// Returns the outcome of `run`, and what it has read. The reads are `None` if one has no version, or changed during
/// the run.
pub async fn noting<T>(run: impl Future<Output = T>) -> (T, Option<Reads>) {
    let notes = Notes(Some(Arc::default()));
    let outcome = NOTES.scope(notes.clone(), run).await;
    (outcome, notes.change(std::mem::take).and_then(Noted::condensed))
}

/// Makes a read without noting it. This suits one that only opens the way to another, such as that of a token.
pub async fn unnoted<T>(read: impl Future<Output = T>) -> T {
    NOTES.scope(Notes::default(), read).await
}

pub fn note(source: Source, version: Version) {
    Notes::current().change(|noted| {
        let earlier = noted.versions.insert(source, version);
        if earlier.is_some_and(|earlier| earlier != version) {
            noted.is_unverifiable = true;
        }
    });
}

pub fn note_list(collection: Collection, members: BTreeMap<SmolStr, Version>) {
    note(Source::List(collection.clone()), members.values().copied().fold(Version::default(), Version::with));
    Notes::current().change(|noted| noted.lists.insert(collection, members));
}

/// From now on the run rests on the version that it has written, in place of the one that it had read.
pub fn note_written(collection: Collection, name: SmolStr, version: Version) {
    Notes::current().change(|noted| {
        if let Some(members) = noted.lists.get_mut(&collection) {
            let replaced = members.insert(name.clone(), version).unwrap_or_default();
            let list = noted.versions.entry(Source::List(collection.clone())).or_default();
            *list = list.with(replaced).with(version);
        }
        noted.versions.insert(Source::Object(collection, name), version);
        noted.written.push(version);
    });
}

/// Notes a read that has failed, or of something that has no version. The next resync cannot skip the run.
pub fn note_unverifiable() {
    Notes::current().change(|noted| noted.is_unverifiable = true);
}

/// The names of what was read get stored, so a run keeps none if one of them `is_secret`.
pub fn forget_if_any_name(is_secret: impl Fn(&str) -> bool) {
    Notes::current().change(|noted| {
        noted.is_unverifiable |= noted.versions.keys().any(|source| match source {
            Source::List(Collection(.., namespace)) => is_secret(namespace),
            Source::Object(Collection(.., namespace), name) => is_secret(namespace) || is_secret(name),
            Source::Kinds(_) | Source::Branch(..) | Source::Vault(_) => false,
        });
    });
}

impl Noted {
    /// A list speaks for its members, so a target of many objects has few reads to store.
    fn condensed(self) -> Option<Reads> {
        if self.is_unverifiable {
            return None;
        }
        let mut kept = Vec::new();
        let mut objects = self.written;
        for (source, version) in self.versions {
            if matches!(source, Source::Object(..)) && version != Version::default() {
                objects.push(version);
            }
            match &source {
                Source::Object(collection, name) if let Some(members) = self.lists.get(collection) => {
                    if members.get(name).copied().unwrap_or_default() != version {
                        return None;
                    }
                }
                _ => kept.push((source, version)),
            }
        }
        objects.sort_unstable();
        objects.dedup();
        Some(Reads { sources: kept, objects })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Collection {
        Collection("prod".into(), "v1".into(), "secrets".into(), "shop".into())
    }

    async fn after_list_and_get(name: &str, version: Version) -> Option<Vec<(Source, Version)>> {
        let run = async {
            note_list(secrets(), [("db".into(), Version::of("db 1"))].into());
            note(Source::Object(secrets(), name.into()), version);
            unnoted(async { note_unverifiable() }).await;
        };
        noting(run).await.1.map(|reads| reads.sources)
    }

    #[tokio::test]
    async fn a_list_stands_for_its_members_unless_they_changed_during_the_run() {
        let list = Some(vec![(Source::List(secrets()), Version::of("db 1"))]);
        assert_eq!(after_list_and_get("db", Version::of("db 1")).await, list);
        assert_eq!(after_list_and_get("other", Version::default()).await, list);
        for (name, version) in [("db", Version::of("db 2")), ("db", Version::default()), ("other", Version::of("new"))]
        {
            assert_eq!(after_list_and_get(name, version).await, None);
        }
    }

    #[tokio::test]
    async fn a_list_follows_the_writes_of_the_run_itself() {
        let [old, updated, created] = ["db 1", "db 2", "api 1"].map(Version::of);
        let run = async {
            note_list(secrets(), [("db".into(), old)].into());
            note(Source::Object(secrets(), "db".into()), old);
            note_written(secrets(), "db".into(), updated);
            note_written(secrets(), "api".into(), created);
        };
        let reads = noting(run).await.1.unwrap();
        assert_eq!(reads.sources, [(Source::List(secrets()), updated.with(created))]);
        assert_eq!(reads.objects, [updated.min(created), updated.max(created)]);
    }

    #[tokio::test]
    async fn one_read_without_a_version_spoils_all_even_on_another_thread() {
        let run = async {
            note(Source::Vault("secret/db".into()), Version::of(1));
            let notes = Notes::current();
            tokio::task::spawn_blocking(|| notes.in_scope(note_unverifiable)).await.unwrap();
        };
        assert_eq!(noting(run).await.1, None);
    }
}
