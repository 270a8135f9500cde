//! The changes that a plan can make to the record.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Config, JobRun, Pins, Record, Row};
use crate::model::Commit;

#[derive(Clone, Debug)]
pub enum Edit {
    /// Sets or removes the note of a Job's run.
    JobRun(String, Option<JobRun>),
    /// Makes this the entry's newest release. If it is that already, only what the row lacks is filled in.
    Deployed(String, Row, Config),
    /// Records a release of which the brake may hold a part, without making it the newest.
    Held(String, Row),
    /// The newest release of this entry is healthy.
    Healthy(String, Timestamp),
    /// The newest release of this entry fails.
    Failing(String, Timestamp),
    /// An entry has a new key.
    Renamed {
        old: String,
        new: String,
    },
    /// Marks this number of the entry's newest releases as rolled back.
    RolledBack(String, usize),
    Pins(Option<Pins>),
    Inherited(BTreeMap<String, Vec<Commit>>),
    /// Drops the releases of an entry.
    Forget(String),
}

impl Record {
    pub fn edited(&self, edits: &[Edit]) -> Self {
        let mut next = self.clone();
        for edit in edits {
            next.edit(edit.clone());
        }
        next
    }

    /// Whether `row` is the entry's newest release, and has not been rolled back.
    pub fn runs(&self, entry: &str, row: &Row) -> bool {
        self.newest(entry).is_some_and(|newest| newest.is_same_release(row) && !newest.rolled_back)
    }

    fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::JobRun(job, Some(note)) => {
                self.jobs.insert(job, note);
            }
            Edit::JobRun(job, None) => {
                self.jobs.remove(&job);
            }
            Edit::Deployed(entry, row, config) => self.deploy(entry, row, config),
            Edit::Held(entry, row) => self.hold(entry, row),
            Edit::Healthy(entry, now) => self.mark_healthy(&entry, now),
            Edit::Failing(entry, now) => self.mark_failing(&entry, now),
            Edit::Renamed { old, new } => self.rename(&old, &new),
            Edit::RolledBack(entry, count) => self.mark_rolled_back(entry, count),
            Edit::Pins(pins) => self.rollback = pins,
            Edit::Inherited(commits) => self.inherited = commits,
            Edit::Forget(entry) => {
                self.entries.remove(&entry);
                self.held.remove(&entry);
                self.inherited.remove(&entry);
            }
        }
    }

    fn deploy(&mut self, entry: String, row: Row, config: Config) {
        self.held.remove(&entry);
        self.configs.entry(row.config_hash.clone()).or_insert(config);
        if !self.runs(&entry, &row) {
            self.entries.entry(entry).or_default().insert(0, row);
        } else if let Some(newest) = self.newest_mut(&entry) {
            newest.vault_versions.extend(row.vault_versions);
        }
    }

    fn hold(&mut self, entry: String, row: Row) {
        let is_already_held = self.held.get(&entry).is_some_and(|held| held.is_same_release(&row));
        if !is_already_held && !self.runs(&entry, &row) {
            self.held.insert(entry, row);
        }
    }

    fn mark_healthy(&mut self, entry: &str, now: Timestamp) {
        if let Some(row) = self.newest_mut(entry) {
            row.healthy_at.get_or_insert(now);
        }
    }

    fn mark_failing(&mut self, entry: &str, now: Timestamp) {
        let Some(row) = self.newest_mut(entry) else { return };
        if row.is_failing() {
            return;
        }
        row.was_healthy = row.has_ever_been_healthy();
        row.healthy_at = None;
        row.failed_at = Some(now);
    }

    /// A held release becomes the newest row first, so `count` includes it.
    fn mark_rolled_back(&mut self, entry: String, count: usize) {
        let held = self.held.remove(&entry);
        let rows = self.entries.entry(entry).or_default();
        if let Some(held) = held {
            rows.insert(0, held);
        }
        for row in rows.iter_mut().take(count) {
            row.rolled_back = true;
        }
    }

    fn rename(&mut self, old: &str, new: &str) {
        rename_key(&mut self.entries, old, new);
        rename_key(&mut self.held, old, new);
        rename_key(&mut self.inherited, old, new);
        if let Some(pins) = &mut self.rollback {
            rename_key(&mut pins.entries, old, new);
        }
    }

    fn newest_mut(&mut self, entry: &str) -> Option<&mut Row> {
        self.entries.get_mut(entry)?.first_mut()
    }
}

fn rename_key<V>(map: &mut BTreeMap<String, V>, old: &str, new: &str) {
    if let Some(value) = map.remove(old) {
        map.insert(new.to_owned(), value);
    }
}
