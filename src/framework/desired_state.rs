//! Every target and its desired state at one commit, kept up to date at the cost of what changed.
//!
//! Two things are computed from the snapshot, each through a view that notes its reads: which targets a file defines,
//! and what a target wants. An edit repeats only the computations that read something it touched.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use imbl::{OrdMap, ordmap::DiffItem};
use rayon::prelude::*;
use smol_str::SmolStr;

use super::{DesiredTarget, Event, Registry, adoption::RepositoryRules, dependencies::Dependencies};
use crate::{
    catalog::{Edit, Entry, Field, Key, MultiMap, Snapshot, View},
    config::ADOPTION_FILE,
    model::{Code, Commit, Finding, Target},
    repo::{History, work_tree},
    schema::Schemas,
};

/// Immutable and cheap to clone; desired states that derive from one another share most of their memory.
#[derive(Clone)]
pub struct DesiredState {
    pub(super) registry: Arc<Registry>,
    snapshot: Snapshot,
    rules: RepositoryRules,
    /// The rules are those of a trusted revision, whatever this one's file says.
    has_pinned_rules: bool,
    definitions: OrdMap<SmolStr, Arc<Definition>>,
    definers: MultiMap<Target, SmolStr>,
    desired: OrdMap<Target, DesiredTarget>,
    file_reads: Dependencies<SmolStr>,
    target_reads: Dependencies<Target>,
}

/// What one file defines. A file with faults defines its own `catalog` target.
#[derive(Default)]
struct Definition {
    targets: Vec<Target>,
    faults: Vec<Finding>,
}

impl DesiredState {
    pub fn empty(registry: Arc<Registry>) -> Self {
        Self {
            registry,
            snapshot: Snapshot::default(),
            rules: RepositoryRules::default(),
            has_pinned_rules: false,
            definitions: OrdMap::new(),
            definers: MultiMap::default(),
            desired: OrdMap::new(),
            file_reads: Dependencies::default(),
            target_reads: Dependencies::default(),
        }
    }

    /// The desired state of `commit`, given that this one is that of `base`, or empty. It blocks.
    pub fn moved(&self, history: &History, base: Option<&Commit>, commit: &Commit) -> anyhow::Result<Self> {
        let edits = self.registry.folders().map(|folder| history.edits(folder, base, commit));
        Ok(self.edited(edits.collect::<Result<Vec<_>, _>>()?.concat()))
    }

    /// With the files that lie in `root`. It blocks.
    pub fn with_work_tree(&self, root: &Path) -> Self {
        self.edited(self.registry.folders().flat_map(|folder| work_tree::read(root, folder)).collect())
    }

    pub fn catalog(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn edited(&self, edits: Vec<Edit>) -> Self {
        let mut next = self.clone();
        let mut files: BTreeSet<SmolStr> = edits.iter().map(|(path, _)| path.clone()).collect();
        let mut targets = BTreeSet::new();
        for key in next.snapshot.edit(edits) {
            files.extend(self.file_reads.readers_of(&key).cloned());
            targets.extend(self.target_reads.readers_of(&key).cloned());
        }
        if files.contains(ADOPTION_FILE) && !next.has_pinned_rules {
            next.rules = RepositoryRules::read(&next.snapshot, &next.registry.all_names()).0;
            targets.extend(self.targets().cloned());
        }
        let defined: Vec<_> = files.into_par_iter().map(|path| (next.define(&path), path)).collect();
        for ((definition, reads), path) in defined {
            next.file_reads.replace(&path, reads);
            next.redefine(path, definition, &mut targets);
        }
        next.evaluated(targets)
    }

    /// With the adoption rules of `trusted`, which later edits leave as they are.
    pub fn under_rules_of(&self, trusted: &Self) -> Self {
        let next = Self { rules: trusted.rules.clone(), has_pinned_rules: true, ..self.clone() };
        if self.rules.is_same_file_as(&trusted.rules) {
            next
        } else {
            next.evaluated(self.targets().cloned().collect())
        }
    }

    pub fn has_adoption_rules(&self) -> bool {
        self.rules.exist_beside(&self.registry.adoption)
    }

    /// With what `schemas` find as further `catalog` findings; a line that has one gets no second. Later edits do not keep them.
    pub fn judged_by(mut self, schemas: Option<&Schemas>) -> Self {
        for (path, mut found) in schemas.map(|schemas| schemas.judge(&self.snapshot)).unwrap_or_default() {
            let target = Target::new(Target::CATALOG, &path);
            let known = self.desired(&target).map(DesiredTarget::faults).unwrap_or_default();
            found.retain(|fault| known.iter().all(|known| known.line != fault.line));
            let all = [known, &found].concat();
            self.desired.insert(target, DesiredTarget::faulty(all));
        }
        self
    }

    /// Why the file at `path` may define fewer targets than its author means.
    pub fn faults_hiding_targets(&self, path: &str, reconciler: &str) -> Vec<Finding> {
        let named_after_it = self
            .definitions
            .get(path)
            .into_iter()
            .flat_map(|definition| &definition.targets)
            .filter(|target| target.name == path);
        let mut candidates: Vec<_> = named_after_it.collect();
        candidates.sort_by_key(|target| target.reconciler != reconciler);
        let faults = candidates.into_iter().filter_map(|target| self.desired(target)).map(DesiredTarget::faults);
        faults.into_iter().find(|faults| !faults.is_empty()).unwrap_or_default().to_vec()
    }

    /// The path of the file that defines `target`.
    pub fn file_of(&self, target: &Target) -> Option<&SmolStr> {
        self.definers.get(target.clone()).next()
    }

    fn evaluated(mut self, targets: BTreeSet<Target>) -> Self {
        let evaluated: Vec<_> = targets.into_par_iter().map(|target| (self.evaluate(&target), target)).collect();
        for ((desired, reads), target) in evaluated {
            self.target_reads.replace(&target, reads);
            match desired {
                Some(desired) => self.desired.insert(target, desired),
                None => self.desired.remove(&target),
            };
        }
        self
    }

    pub fn desired(&self, target: &Target) -> Option<&DesiredTarget> {
        self.desired.get(target)
    }

    /// Whether its reconciler could write, and is kept from it.
    pub fn is_shadowed(&self, target: &Target) -> bool {
        self.registry.writes(&target.reconciler) && self.desired(target).is_some_and(|desired| !desired.is_applied)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.desired.keys()
    }

    /// The targets of `reconcilers` that have to run again after `event`.
    pub fn woken_by(&self, event: Event<'_>, reconcilers: &BTreeSet<SmolStr>) -> Vec<Target> {
        let listeners = reconcilers.iter().filter(|name| self.registry.hears(name, event));
        let targets = listeners.flat_map(|name| {
            self.desired.range(Target::new(name, "")..).take_while(move |(target, _)| target.reconciler == *name)
        });
        targets.filter(|(_, desired)| desired.is_woken_by(event)).map(|(target, _)| target.clone()).collect()
    }

    /// The targets that are new, gone, or want something else than in `base`.
    pub fn changed_since<'a>(&'a self, base: &'a Self) -> impl Iterator<Item = &'a Target> {
        base.desired.diff(&self.desired).map(|item| match item {
            DiffItem::Add(target, _) | DiffItem::Remove(target, _) | DiffItem::Update { new: (target, _), .. } => {
                target
            }
        })
    }

    /// Those of [`Self::changed_since`] that get a report: a target that has gone gets none, but a mended file does.
    pub fn affected_since<'a>(&'a self, base: &'a Self) -> impl Iterator<Item = &'a Target> {
        self.changed_since(base).filter(|target| target.is_catalog() || self.desired(target).is_some())
    }

    /// Asks the file what it defines.
    fn define(&self, path: &SmolStr) -> (Definition, Vec<Key>) {
        let view = View::new(&self.snapshot);
        let (mut targets, faults) = match self.snapshot.get(path) {
            _ if path == ADOPTION_FILE => {
                (Vec::new(), Vec::from_iter(RepositoryRules::read(&self.snapshot, &self.registry.all_names()).1))
            }
            Some(Entry::Document(document)) => self.registry.targets(&view, document.root(), &document.schema),
            Some(Entry::Unreadable(file)) => (Vec::new(), vec![file.fault.clone()]),
            _ => Default::default(),
        };
        if !faults.is_empty() {
            targets.push(Target::new(Target::CATALOG, path));
        }
        (Definition { targets, faults }, view.into_reads())
    }

    /// Adds the file's targets, old and new, to `stale`.
    fn redefine(&mut self, path: SmolStr, definition: Definition, stale: &mut BTreeSet<Target>) {
        for target in &self.definitions.remove(&path).unwrap_or_default().targets {
            self.definers.remove(target.clone(), path.clone());
            stale.insert(target.clone());
        }
        for target in &definition.targets {
            self.definers.insert(target.clone(), path.clone());
            stale.insert(target.clone());
        }
        if !definition.targets.is_empty() {
            self.definitions.insert(path, Arc::new(definition));
        }
    }

    /// The defining files need not count among the reads, since `redefine` marks their targets.
    fn evaluate(&self, target: &Target) -> (Option<DesiredTarget>, Vec<Key>) {
        if target.is_catalog() {
            let faults = self.definitions.get(&target.name).map(|definition| definition.faults.clone());
            return (faults.filter(|faults| !faults.is_empty()).map(DesiredTarget::faulty), Vec::new());
        }
        let (role, view) =
            (self.rules.role(&self.registry.adoption, &self.registry.ruling(target)), View::new(&self.snapshot));
        let desired = match *self.defining_files(target) {
            [] => None,
            [file] => self.registry.desired(&view, file, target, role),
            ref rivals => Some(DesiredTarget::faulty(vec![defined_twice(target, rivals)])),
        };
        (desired, view.into_reads())
    }

    pub(super) fn defining_files(&self, target: &Target) -> Vec<Field<'_>> {
        let root = |path: &SmolStr| match self.snapshot.get(path) {
            Some(Entry::Document(document)) => Some(document.root()),
            _ => None,
        };
        self.definers.get(target.clone()).filter_map(root).collect()
    }
}

fn defined_twice(target: &Target, rivals: &[Field<'_>]) -> Finding {
    let paths: Vec<SmolStr> = rivals.iter().map(|file| file.place().file).collect();
    let name = rivals[1].required("name").unwrap_or(rivals[1]);
    Code::INVALID_DATA
        .finding(format!("`{}` is defined by more than one file: {}", target.name, paths.join(", ")))
        .at(&name.place())
        .help("give each file its own `name`, or remove one")
}

#[cfg(test)]
mod tests;
