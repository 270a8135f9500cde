//! Recognises an entry that has only been given another name, so that it keeps its history and its rollback. Pure.

use crate::reconcilers::deploy::{
    record::{Config, Edit, Record},
    saas::{Deploy, Entry},
};

pub fn renames(deploy: &Deploy, record: &Record) -> Vec<Edit> {
    // An entry that has a fault is not gone.
    if !deploy.faults.is_empty() {
        return Vec::new();
    }
    let is_gone = |key: &&String| !deploy.disabled.contains(key) && deploy.entries.iter().all(|own| own.key != **key);
    let mut gone = Vec::from_iter(record.entries.keys().filter(is_gone));
    let mut edits = Vec::new();
    for entry in deploy.entries.iter().filter(|entry| record.newest(&entry.key).is_none()) {
        if let Some(position) = gone.iter().position(|old| was_called(entry, old, record)) {
            edits.push(Edit::Renamed { old: gone.remove(position).clone(), new: entry.key.clone() });
        }
    }
    edits
}

fn was_called(entry: &Entry, old: &str, record: &Record) -> bool {
    let has_same_config = record.rows(old).iter().any(|row| row.config_hash == entry.config_hash);
    match record.pin(old).and_then(|pin| pin.details.as_ref()) {
        Some(pin) => has_same_config && pin.data_parameters == Config::of(entry).digest(),
        None => has_same_config,
    }
}
