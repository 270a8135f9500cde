//! Every target and its desired state at one commit, kept up to date at the cost of what changed.
//!
//! Two things are computed from the snapshot, each through a view that notes its reads: which targets a file defines,
//! and what a target wants. An edit repeats only the computations that read something it touched.
//!
//! What a target wants is worked out again whenever it is needed, since keeping all of that would take more memory
//! than the files do. Only a digest stays, in the index.

mod definitions;
mod dependencies;
mod index;
mod load;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use rayon::prelude::*;
use smol_str::SmolStr;

use self::{
    definitions::{Definition, Definitions},
    dependencies::Dependencies,
    index::{ChangeIndex, Evaluation},
};
use super::{
    DesiredTarget, Digest, Registry, Topic,
    adoption::{self, ManagedBy, Management, Rules},
};
use crate::{
    catalog::{Edit, Entry, Field, Key, Snapshot, View},
    config::{ADOPTION_FILE, WAVES_FILE, WavesFile},
    model::{Code, Finding, Place, Target},
    schema::Schemas,
};

/// A desired state that takes longer to work out is kept, so that a slow template is not rendered for each task.
const SLOW: Duration = Duration::from_millis(10);
/// A run asks for its desired state several times, so the last few are kept.
const MAX_RECENT: usize = 256;
/// Names are evaluated in batches, which bounds the memory of a first load.
const BATCH: usize = 1024;

/// It is immutable and cheap to clone. Desired states that derive from one another share most of their memory.
#[derive(Clone)]
pub struct DesiredState {
    pub(super) registry: Arc<Registry>,
    snapshot: Snapshot,
    rules: Rules,
    /// `resources/` is read from the first commit that needs it.
    has_resources: bool,
    definitions: Definitions,
    /// Each file's path stands with what was read to define its targets.
    file_reads: Dependencies,
    /// It is built when it is first needed, which for a plain `check` is never.
    index: Arc<OnceLock<ChangeIndex>>,
    recent: Arc<Mutex<HashMap<Target, DesiredTarget>>>,
}

impl DesiredState {
    pub fn empty(registry: Arc<Registry>) -> Self {
        Self {
            rules: registry.rules(),
            registry,
            snapshot: Snapshot::default(),
            has_resources: false,
            definitions: Definitions::default(),
            file_reads: Dependencies::default(),
            index: Arc::default(),
            recent: Arc::default(),
        }
    }

    /// Builds the index now, so that each state that derives from this one only has to update it. It blocks.
    pub fn indexed(self) -> Self {
        self.index();
        self
    }

    /// Returns the same files under the rules of `trusted`, whatever their own file of rules says.
    pub fn under_rules_of(&self, trusted: &Self) -> Self {
        self.edited_under(Vec::new(), trusted.rules.clone())
    }

    /// Adds what `schemas` find as further `catalog` findings.
    pub fn judged_by(self, schemas: Option<&Schemas>) -> Self {
        let found = schemas.map(|schemas| schemas.judge(&self.snapshot)).unwrap_or_default();
        self.with_faults(found)
    }

    /// Adds `catalog` findings for these paths. A line that has one gets no second, and an edit of the file drops them.
    pub fn with_faults(self, faults: impl IntoIterator<Item = (SmolStr, Vec<Finding>)>) -> Self {
        let mut next = self.clone();
        let mut stale = BTreeSet::new();
        for (path, mut found) in faults {
            let nothing = Definition::default();
            let known = self.definitions.of_file(&path).unwrap_or(&nothing);
            found.retain(|fault| known.faults.iter().all(|known| known.line != fault.line));
            let definition = Definition::new(&path, known.targets().into(), [&known.faults[..], &found].concat());
            next.definitions.replace(path.clone(), definition);
            stale.insert(path);
        }
        next.reindexed(stale)
    }

    pub fn catalog(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Yields all targets, in order.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.definitions.all().into_iter()
    }

    /// Returns the targets of all reconcilers within the namespace `home`, which is `CLUSTER/NAMESPACE`.
    pub(super) fn targets_in(&self, home: &str) -> Vec<&Target> {
        let mut targets = self.definitions.named(&home.into());
        targets.extend(self.definitions.starting(&format!("{home}/")));
        targets.retain(|target| target.namespace_path() == home);
        targets
    }

    pub fn has_target(&self, target: &Target) -> bool {
        self.file_of(target).is_some()
    }

    /// Returns the path of the file that defines `target`.
    pub fn file_of(&self, target: &Target) -> Option<&SmolStr> {
        self.definitions.files_of(target).next()
    }

    pub fn desired(&self, target: &Target) -> Option<DesiredTarget> {
        let kept = self.index.get().and_then(|index| index.get(target)?.kept.as_deref());
        if let Some(known) = kept.cloned().or_else(|| self.recent().get(target).cloned()) {
            return Some(known);
        }
        let desired = self.evaluate(&View::new(&self.snapshot), target)?;
        let mut recent = self.recent();
        if recent.len() >= MAX_RECENT {
            recent.clear();
        }
        recent.insert(target.clone(), desired.clone());
        Some(desired)
    }

    /// Two desired states want the same of a target if they give it the same digest.
    pub fn digest(&self, target: &Target) -> Option<Digest> {
        self.index().get(target).map(|evaluation| evaluation.digest)
    }

    /// Tells whether the target exists and trueup may write to it. The index knows that without an evaluation.
    pub fn is_applied(&self, target: &Target) -> bool {
        match self.index.get() {
            Some(index) => index.get(target).is_some_and(|evaluation| evaluation.is_applied),
            None => self.desired(target).is_some_and(|desired| desired.is_applied),
        }
    }

    /// Tells whether the target's reconciler could write, and is kept from it.
    pub fn is_shadowed(&self, target: &Target) -> bool {
        self.registry.writes(&target.reconciler) && self.has_target(target) && !self.is_applied(target)
    }

    /// Returns the targets of `reconcilers` that have to run again when there is news on any of `topics`.
    pub fn woken_by(&self, topics: &[Topic], reconcilers: &BTreeSet<SmolStr>) -> Vec<Target> {
        let mut woken = BTreeSet::new();
        for topic in topics {
            for reconciler in reconcilers {
                let names = self.index().reads.readers_of(subscription(reconciler, topic));
                woken.extend(names.map(|name| Target { reconciler: reconciler.clone(), name: name.clone() }));
            }
        }
        woken.into_iter().collect()
    }

    /// Returns the targets that are new, gone, or want something else than in `base`, in order.
    pub fn changed_since(&self, base: &Self) -> Vec<Target> {
        self.index().changed_since(base.index())
    }

    /// Returns the changed targets that get a report. A target that has gone gets none, but a mended file does.
    pub fn affected_since(&self, base: &Self) -> Vec<Target> {
        let mut changed = self.changed_since(base);
        changed.retain(|target| target.is_catalog() || self.has_target(target));
        changed
    }

    /// Returns the targets that the file at `path` defines or that have looked at it, with their namesakes.
    pub(super) fn readers_of(&self, path: &SmolStr) -> Vec<&Target> {
        let defined_by = |path: &SmolStr| self.definitions.of_file(path).into_iter().flat_map(Definition::targets);
        let mut readers = Vec::from_iter(defined_by(path));
        for key in self.snapshot.keys_of(path) {
            readers.extend(self.index().reads.readers_of(key).flat_map(|name| self.definitions.named(name)));
            readers.extend(self.file_reads.readers_of(key).flat_map(defined_by));
        }
        readers
    }

    /// Returns the reasons why the file at `path` may define fewer targets than its author means.
    pub fn faults_hiding_targets(&self, path: &str, reconciler: &str) -> Vec<Finding> {
        let Some(definition) = self.definitions.of_file(path) else { return Vec::new() };
        let mut named_after_it = Vec::from_iter(definition.named(path));
        named_after_it.sort_by_key(|target| (target.reconciler != reconciler, target.is_catalog()));
        let desired = named_after_it.into_iter().filter_map(|target| self.desired(target));
        desired.map(|desired| desired.faults().to_vec()).find(|faults| !faults.is_empty()).unwrap_or_default()
    }

    pub(super) fn defining_files(&self, target: &Target) -> Vec<Field<'_>> {
        let root = |path: &SmolStr| match self.snapshot.get(path) {
            Some(Entry::Document(document)) => Some(document.root()),
            _ => None,
        };
        self.definitions.files_of(target).filter_map(root).collect()
    }

    fn edited_under(&self, edits: Vec<Edit>, rules: Rules) -> Self {
        let mut next = Self { rules, ..self.clone() };
        let mut stale_files: BTreeSet<SmolStr> = edits.iter().map(|(path, _)| path.clone()).collect();
        let mut stale_names = BTreeSet::new();
        for key in next.snapshot.edit(edits) {
            stale_files.extend(self.file_reads.readers_of(key).cloned());
            if let Some(index) = self.index.get() {
                stale_names.extend(index.reads.readers_of(key).cloned());
            }
        }
        if !next.rules.has_same_file_as(&self.rules) {
            stale_names.extend(self.definitions.names().cloned());
        }
        if !next.rules.turns_on_the_same_as(&self.rules) {
            stale_files.extend(self.snapshot.entries().map(|(path, _)| path.clone()));
        }
        for batch in Vec::from_iter(stale_files).chunks(BATCH) {
            let defined: Vec<_> = batch.par_iter().map(|path| next.define(path)).collect();
            for (path, (definition, reads)) in batch.iter().zip(defined) {
                next.file_reads.replace(path, &reads);
                stale_names.extend(next.definitions.replace(path.clone(), definition));
            }
        }
        next.reindexed(stale_names)
    }

    /// Asks the file which targets it defines, and returns that with what was read.
    fn define(&self, path: &SmolStr) -> (Definition, Vec<Key>) {
        let view = View::new(&self.snapshot);
        let (targets, faults) = match self.snapshot.get(path) {
            Some(entry) if path == ADOPTION_FILE => {
                (Vec::new(), Vec::from_iter(adoption::fault(entry, &self.registry.all_names())))
            }
            Some(Entry::Resource(bytes)) if path == WAVES_FILE => (Vec::new(), Vec::from_iter(waves_fault(bytes))),
            Some(Entry::Document(document)) => {
                self.registry.targets(&view, document.root(), &document.schema, &self.rules)
            }
            Some(Entry::Unreadable(file)) => (Vec::new(), vec![file.fault.clone()]),
            _ => Default::default(),
        };
        (Definition::new(path, targets, faults), view.into_reads())
    }

    /// Parts this state's caches from those of the state that it was cloned from.
    fn reindexed(self, stale_names: BTreeSet<SmolStr>) -> Self {
        let index = match self.index.get() {
            Some(index) => OnceLock::from(self.updated(index.clone(), stale_names)),
            None => OnceLock::new(),
        };
        Self { index: Arc::new(index), recent: Arc::default(), ..self }
    }

    fn index(&self) -> &ChangeIndex {
        self.index.get_or_init(|| self.updated(ChangeIndex::default(), self.definitions.names().cloned().collect()))
    }

    fn updated(&self, mut index: ChangeIndex, stale_names: BTreeSet<SmolStr>) -> ChangeIndex {
        for batch in Vec::from_iter(stale_names).chunks(BATCH) {
            let evaluated: Vec<_> = batch.par_iter().map(|name| self.evaluate_name(name)).collect();
            for (name, (evaluations, reads)) in batch.iter().zip(evaluated) {
                index.replace(name.clone(), evaluations, &reads);
            }
        }
        index
    }

    /// The defining files need not count among the reads, since a change to one makes its names stale.
    fn evaluate_name(&self, name: &SmolStr) -> (Arc<[Evaluation]>, Vec<Key>) {
        let view = View::new(&self.snapshot);
        let mut evaluations = Vec::new();
        for target in self.definitions.named(name) {
            let started = Instant::now();
            let Some(desired) = self.evaluate(&view, target) else { continue };
            let reconciler = self.registry.info(&target.reconciler).map_or(Target::CATALOG, |info| info.name);
            for topic in desired.topics() {
                view.note(subscription(reconciler, &topic));
            }
            let digest = desired.digest();
            let is_applied = desired.is_applied;
            let kept = (started.elapsed() > SLOW).then(|| Box::new(desired));
            evaluations.push(Evaluation { reconciler, digest, is_applied, kept });
        }
        (evaluations.into(), view.into_reads())
    }

    fn evaluate<'a>(&'a self, view: &View<'a>, target: &Target) -> Option<DesiredTarget> {
        if target.is_catalog() {
            let faults = &self.definitions.of_file(&target.name)?.faults;
            return (!faults.is_empty()).then(|| DesiredTarget::faulty(faults.to_vec()));
        }
        match *self.defining_files(target) {
            [] => None,
            [file] => self.registry.desired(view, file, target, &self.rules),
            ref rivals => Some(DesiredTarget::faulty(vec![defined_twice(target, rivals)])),
        }
    }

    fn recent(&self) -> MutexGuard<'_, HashMap<Target, DesiredTarget>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Management for DesiredState {
    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn managed_by(&self, target: &Target) -> Option<ManagedBy> {
        Some(self.desired(target)?.managed_by)
    }
}

/// A target's topics are indexed like its reads.
fn subscription(reconciler: &str, topic: &Topic) -> Key {
    Key::of("topic", (reconciler, topic))
}

fn waves_fault(bytes: &[u8]) -> Option<Finding> {
    let error = WavesFile::parse(bytes).err()?;
    let words = format!("{}; until that is mended, every app has the waves of the settings", error.cause);
    Some(Code::INVALID_DATA.finding(words).at(&Place { file: WAVES_FILE.into(), line: error.line }))
}

fn defined_twice(target: &Target, rivals: &[Field<'_>]) -> Finding {
    let paths: Vec<SmolStr> = rivals.iter().map(|file| file.place().file).collect();
    let name = rivals[1].required("name").unwrap_or(rivals[1]);
    Code::INVALID_DATA
        .finding(format!("`{}` is defined by more than one file: {}", target.name, paths.join(", ")))
        .at(&name.place())
        .help("give each file its own `name`, or remove one")
}
