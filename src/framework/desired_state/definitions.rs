//! Which file defines which targets.

use std::sync::Arc;

use imbl::OrdMap;
use smol_str::SmolStr;

use crate::{
    catalog::MultiMap,
    model::{Finding, Target},
};

/// What one file defines.
#[derive(Default)]
pub struct Definition {
    /// They are sorted by name, and then by reconciler.
    targets: Box<[Target]>,
    pub faults: Box<[Finding]>,
}

impl Definition {
    /// A file with faults also defines its own `catalog` target.
    pub fn new(path: &str, mut targets: Vec<Target>, faults: Vec<Finding>) -> Self {
        if !faults.is_empty() {
            targets.push(Target::new(Target::CATALOG, path));
        }
        targets.sort_unstable_by(|one, other| (&one.name, &one.reconciler).cmp(&(&other.name, &other.reconciler)));
        targets.dedup();
        // Several reconcilers have a target of each name, and a clone shares its text.
        for namesakes in targets.chunk_by_mut(|one, other| one.name == other.name) {
            let name = namesakes[0].name.clone();
            namesakes.iter_mut().for_each(|target| target.name = name.clone());
        }
        Self { targets: targets.into(), faults: faults.into() }
    }

    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    pub fn named(&self, name: &str) -> &[Target] {
        let start = self.targets.partition_point(|target| *target.name < *name);
        let end = self.targets.partition_point(|target| *target.name <= *name);
        &self.targets[start..end]
    }

    fn names(&self) -> impl Iterator<Item = &SmolStr> {
        self.targets.chunk_by(|one, other| one.name == other.name).map(|namesakes| &namesakes[0].name)
    }
}

#[derive(Clone, Default)]
pub struct Definitions {
    by_file: OrdMap<SmolStr, Arc<Definition>>,
    files_by_name: MultiMap<SmolStr, SmolStr>,
}

impl Definitions {
    /// Returns the names of the file's targets, both old and new.
    pub fn replace(&mut self, path: SmolStr, definition: Definition) -> Vec<SmolStr> {
        let mut names = Vec::new();
        if let Some(old) = self.by_file.remove(&path) {
            for name in old.names() {
                self.files_by_name.remove(name.clone(), path.clone());
                names.push(name.clone());
            }
        }
        for name in definition.names() {
            self.files_by_name.insert(name.clone(), path.clone());
            names.push(name.clone());
        }
        if !definition.targets.is_empty() {
            self.by_file.insert(path, Arc::new(definition));
        }
        names
    }

    pub fn of_file(&self, path: &str) -> Option<&Definition> {
        self.by_file.get(path).map(|definition| &**definition)
    }

    /// Yields the paths of the files that define `target`. More than one is a fault.
    pub fn files_of<'a>(&'a self, target: &Target) -> impl Iterator<Item = &'a SmolStr> {
        let defines_it = |path: &&SmolStr| self.by_file[*path].named(&target.name).contains(target);
        self.files_by_name.get(target.name.clone()).filter(defines_it)
    }

    /// Yields a name once for each file that defines it.
    pub fn names(&self) -> impl Iterator<Item = &SmolStr> {
        self.by_file.values().flat_map(|definition| definition.names())
    }

    pub fn all(&self) -> Vec<&Target> {
        sorted(self.by_file.values().flat_map(|definition| definition.targets()))
    }

    /// Returns the targets of all reconcilers that have this name.
    pub fn named(&self, name: &SmolStr) -> Vec<&Target> {
        sorted(self.files_by_name.get(name.clone()).flat_map(|path| self.by_file[path].named(name)))
    }

    /// Returns the targets of all reconcilers whose names start so.
    pub fn starting(&self, start: &str) -> Vec<&Target> {
        let defined = self.files_by_name.from(start.into()).take_while(|(name, _)| name.starts_with(start));
        sorted(defined.flat_map(|(name, path)| self.by_file[path].named(name)))
    }
}

fn sorted<'a>(targets: impl Iterator<Item = &'a Target>) -> Vec<&'a Target> {
    let mut targets = Vec::from_iter(targets);
    targets.sort_unstable();
    targets.dedup();
    targets
}
