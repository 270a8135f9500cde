//! Reads a desired state from git or from a work tree. Everything here blocks.

use std::path::Path;

use anyhow::Result;

use super::DesiredState;
use crate::{
    catalog::{Edit, OldSwitches, Snapshot, View},
    config::{ADOPTION_FILE, AdoptionFile},
    framework::adoption::Rules,
    model::Commit,
    repo::{History, work_tree},
};

const OWN_FOLDER: &str = ".trueup";

impl DesiredState {
    /// Returns the desired state of `commit`, given that this one is that of `base`, or empty.
    pub fn moved(&self, history: &History, base: Option<&Commit>, commit: &Commit) -> Result<Self> {
        let mut edits = history.edits(OWN_FOLDER, base, commit)?;
        let rules = self.rules_after(&edits, || old_switches(history, commit))?;
        edits.extend(history.edits("data", base, commit)?);
        let has_resources = self.has_resources || self.registry.reads_resources(&rules);
        if has_resources {
            let base = if self.has_resources { base } else { None };
            edits.extend(history.edits("resources", base, commit)?);
        }
        Ok(Self { has_resources, ..self.edited_under(edits, rules) })
    }

    /// Adds the files that lie in `root`.
    pub fn with_work_tree(&self, root: &Path) -> Result<Self> {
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
        Ok(Self { has_resources, ..self.edited_under(edits, rules) })
    }

    #[cfg(test)]
    pub fn edited(&self, edits: Vec<Edit>) -> Self {
        let rules = self.rules_after(&edits, || Ok(OldSwitches::new())).unwrap();
        self.edited_under(edits, rules)
    }

    fn rules_after(&self, edits: &[Edit], old_switches: impl FnOnce() -> Result<OldSwitches>) -> Result<Rules> {
        match edits.iter().rfind(|(path, _)| path == ADOPTION_FILE) {
            Some((_, entry)) => self.rules.with_file(entry.as_ref(), &self.registry.all_names(), old_switches),
            None => Ok(self.rules.clone()),
        }
    }
}

/// Returns what `disable.integrations` listed just before the branch of `tip` got its first `take-over` rule.
fn old_switches(history: &History, tip: &Commit) -> Result<OldSwitches> {
    // A file that was broken for a while has not ended the take-over.
    let takes_over = |bytes: &[u8]| AdoptionFile::parse(bytes).ok().is_none_or(|file| file.has_take_over());
    let Some(before) = history.last_without(tip, ADOPTION_FILE, takes_over)? else { return Ok(OldSwitches::new()) };
    let may_list =
        |bytes: &[u8]| ["disable", "integrations"].iter().any(|word| String::from_utf8_lossy(bytes).contains(word));
    let mut snapshot = Snapshot::default();
    snapshot.edit(history.edits_of_files("data", None, &before, may_list)?);
    Ok(View::new(&snapshot).all_switches())
}
