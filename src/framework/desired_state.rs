//! Every target and its desired state at one commit, kept up to date at the cost of what changed.
//!
//! Two things are computed from the snapshot, each through a view that notes its reads: which targets a file defines,
//! and what a target wants. An edit repeats only the computations that read something it touched.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use imbl::{OrdMap, ordmap::DiffItem};
use rayon::prelude::*;
use smol_str::SmolStr;

use super::{
    DesiredTarget, Event, Registry,
    adoption::{self, Keeper, Management, Rules},
    dependencies::Dependencies,
};
use crate::{
    catalog::{Edit, Entry, Field, Key, MultiMap, OldSwitches, Snapshot, View},
    config::{ADOPTION_FILE, AdoptionFile, WAVES_FILE, WavesFile},
    model::{Code, Commit, Finding, Place, Target},
    repo::{History, work_tree},
    schema::Schemas,
};

const OWN_FOLDER: &str = ".trueup";

/// Immutable and cheap to clone; desired states that derive from one another share most of their memory.
#[derive(Clone)]
pub struct DesiredState {
    pub(super) registry: Arc<Registry>,
    snapshot: Snapshot,
    rules: Rules,
    /// `resources/` is read from the first commit that needs it.
    has_resources: bool,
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
            rules: registry.rules(),
            registry,
            snapshot: Snapshot::default(),
            has_resources: false,
            definitions: OrdMap::new(),
            definers: MultiMap::default(),
            desired: OrdMap::new(),
            file_reads: Dependencies::default(),
            target_reads: Dependencies::default(),
        }
    }

    /// The desired state of `commit`, given that this one is that of `base`, or empty. It blocks.
    pub fn moved(&self, history: &History, base: Option<&Commit>, commit: &Commit) -> anyhow::Result<Self> {
        let mut edits = history.edits(OWN_FOLDER, base, commit)?;
        let rules = self.rules_after(&edits, || old_switches(history, commit))?;
        edits.extend(history.edits("data", base, commit)?);
        let has_resources = self.has_resources || self.registry.reads_resources(&rules);
        if has_resources {
            edits.extend(history.edits("resources", base.filter(|_| self.has_resources), commit)?);
        }
        Ok(Self { has_resources, ..self.clone() }.edited_under(edits, rules))
    }

    /// With the files that lie in `root`. It blocks.
    pub fn with_work_tree(&self, root: &Path) -> anyhow::Result<Self> {
        let mut edits = work_tree::read(root, OWN_FOLDER);
        let rules = self.rules_after(&edits, || {
            let head = History::around(root).and_then(|history| Ok((history.resolve("HEAD")?, history)));
            head.map_or(Ok(OldSwitches::new()), |(head, history)| old_switches(&history, &head))
        })?;
        edits.extend(work_tree::read(root, "data"));
        let has_resources = self.registry.reads_resources(&rules);
        if has_resources {
            edits.extend(work_tree::read(root, "resources"));
        }
        Ok(Self { has_resources, ..self.clone() }.edited_under(edits, rules))
    }

    #[cfg(test)]
    pub fn edited(&self, edits: Vec<Edit>) -> Self {
        let rules = self.rules_after(&edits, || Ok(OldSwitches::new())).unwrap();
        self.edited_under(edits, rules)
    }

    /// With the rules of `trusted`, whatever this one's own file says.
    pub fn under_rules_of(&self, trusted: &Self) -> Self {
        self.edited_under(Vec::new(), trusted.rules.clone())
    }

    pub fn catalog(&self) -> &Snapshot {
        &self.snapshot
    }

    fn rules_after(
        &self,
        edits: &[Edit],
        old_switches: impl FnOnce() -> anyhow::Result<OldSwitches>,
    ) -> anyhow::Result<Rules> {
        match edits.iter().rfind(|(path, _)| path == ADOPTION_FILE) {
            Some((_, entry)) => self.rules.with_file(entry.as_ref(), &self.registry.all_names(), old_switches),
            None => Ok(self.rules.clone()),
        }
    }

    fn edited_under(&self, edits: Vec<Edit>, rules: Rules) -> Self {
        let mut next = Self { rules, ..self.clone() };
        let mut files: BTreeSet<SmolStr> = edits.iter().map(|(path, _)| path.clone()).collect();
        let mut targets = BTreeSet::new();
        for key in next.snapshot.edit(edits) {
            files.extend(self.file_reads.readers_of(&key).cloned());
            targets.extend(self.target_reads.readers_of(&key).cloned());
        }
        if !next.rules.has_same_file_as(&self.rules) {
            targets.extend(self.targets().cloned());
        }
        if !next.rules.turns_on_the_same_as(&self.rules) {
            files.extend(self.snapshot.entries().map(|(path, _)| path.clone()));
        }
        let defined: Vec<_> = files.into_par_iter().map(|path| (next.define(&path), path)).collect();
        for ((definition, reads), path) in defined {
            next.file_reads.replace(&path, reads);
            next.redefine(path, definition, &mut targets);
        }
        next.evaluated(targets)
    }

    /// With what `schemas` find as further `catalog` findings; a line that has one gets no second. Later edits do not keep them.
    pub fn judged_by(self, schemas: Option<&Schemas>) -> Self {
        let found = schemas.map(|schemas| schemas.judge(&self.snapshot)).unwrap_or_default();
        self.with_faults(found)
    }

    /// With further `catalog` findings for these paths.
    pub fn with_faults(mut self, faults: impl IntoIterator<Item = (SmolStr, Vec<Finding>)>) -> Self {
        for (path, mut found) in faults {
            let target = Target::new(Target::CATALOG, &path);
            let known = self.desired(&target).map(DesiredTarget::faults).unwrap_or_default();
            found.retain(|fault| known.iter().all(|known| known.line != fault.line));
            let all = [known, &found].concat();
            self.desired.insert(target, DesiredTarget::faulty(all));
        }
        self
    }

    /// The targets that the file at `path` defines, or that have looked at it.
    pub(super) fn readers_of(&self, path: &SmolStr) -> Vec<&Target> {
        let defined_by = |path: &SmolStr| self.definitions.get(path).into_iter().flat_map(|defined| &defined.targets);
        let mut readers = Vec::from_iter(defined_by(path));
        for key in self.snapshot.keys_of(path) {
            readers.extend(self.target_reads.readers_of(&key));
            readers.extend(self.file_reads.readers_of(&key).flat_map(defined_by));
        }
        readers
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

    /// The targets of one reconciler whose names start so.
    pub(super) fn targets_starting<'a>(
        &'a self,
        reconciler: &'a str,
        start: &'a str,
    ) -> impl Iterator<Item = &'a Target> {
        let from_there = self.desired.range(Target::new(reconciler, start)..).map(|(target, _)| target);
        from_there.take_while(move |target| target.reconciler == reconciler && target.name.starts_with(start))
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
        let view = View::new(&self.snapshot);
        let desired = match *self.defining_files(target) {
            [] => None,
            [file] => self.registry.desired(&view, file, target, &self.rules),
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

impl Management for DesiredState {
    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn keeper(&self, target: &Target) -> Option<Keeper> {
        Some(self.desired(target)?.keeper)
    }
}

/// What `disable.integrations` listed just before the branch of `tip` got its first `take-over` rule.
fn old_switches(history: &History, tip: &Commit) -> anyhow::Result<OldSwitches> {
    // A file that was broken for a while has not ended the take-over.
    let takes_over = |bytes: &[u8]| AdoptionFile::parse(bytes).ok().is_none_or(|file| file.has_take_over());
    let Some(before) = history.last_without(tip, ADOPTION_FILE, takes_over)? else { return Ok(OldSwitches::new()) };
    let may_list =
        |bytes: &[u8]| ["disable", "integrations"].iter().any(|word| String::from_utf8_lossy(bytes).contains(word));
    let mut snapshot = Snapshot::default();
    snapshot.edit(history.edits_of_files("data", None, &before, may_list)?);
    Ok(View::new(&snapshot).all_switches())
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

#[cfg(test)]
mod tests;
