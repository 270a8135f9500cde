//! Reads what `--repo`, `--rev`, `--since` and `--trust` name.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use anyhow::{Context, Result, ensure};
use smol_str::SmolStr;

use super::args::Source;
use crate::{
    framework::{DesiredState, Registry},
    model::{Commit, Finding},
    repo::History,
};

pub struct Loaded {
    pub commit: Option<Commit>,
    pub desired_state: DesiredState,
    /// The merge base with `--since`.
    pub base: Option<DesiredState>,
    pub trusted: Option<DesiredState>,
    /// What the change since `base` does wrong in moving targets between the tools.
    pub hand_over_faults: BTreeMap<SmolStr, Vec<Finding>>,
}

/// With `trust`, the adoption rules are those of that revision.
pub fn load(source: &Source, trust: Option<&str>, registry: Arc<Registry>) -> Result<Loaded> {
    let empty = DesiredState::empty(registry);
    let with_data = |desired_state: DesiredState, name: &dyn Display| {
        ensure!(
            desired_state.catalog().has_data_files(),
            "{name} has no data files under data/; point --repo at an app-interface repository"
        );
        Ok(desired_state)
    };
    let on_disk = || with_data(empty.with_work_tree(&source.repo)?, &source.repo.display());
    if source.rev.is_none() && source.since.is_none() && trust.is_none() {
        return Ok(Loaded {
            commit: None,
            desired_state: on_disk()?,
            base: None,
            trusted: None,
            hand_over_faults: BTreeMap::new(),
        });
    }

    let history = History::around(&source.repo)?;
    // Each revision is read as its difference from the one before.
    let mut last = (None, if source.since.is_some() { empty.clone().indexed() } else { empty.clone() });
    let mut read = |commit: Commit| -> Result<DesiredState> {
        last = (Some(commit.clone()), last.1.moved(&history, last.0.as_ref(), &commit)?);
        Ok(last.1.clone())
    };
    let merge_base = |since: &str| {
        let base =
            history.merge_base(&history.resolve(source.rev.as_deref().unwrap_or("HEAD"))?, &history.resolve(since)?)?;
        base.with_context(|| {
            format!("there is no merge base with `{since}`; a shallow clone may need `git fetch --unshallow`")
        })
    };
    let commit = source.rev.as_deref().map(|revision| history.resolve(revision)).transpose()?;
    let desired_state = match &commit {
        Some(commit) => with_data(read(commit.clone())?, &format!("commit {}", commit.short()))?,
        None => on_disk()?,
    };
    let base = source.since.as_deref().map(|since| read(merge_base(since)?)).transpose()?;
    let trusted = trust.map(|revision| read(history.resolve(revision)?)).transpose()?;
    let reviewed = base.as_ref().filter(|_| trusted.is_some());
    let hand_over_faults = reviewed.map(|base| desired_state.hand_over_faults_since(base)).unwrap_or_default();
    let ruled = |desired_state: DesiredState| {
        trusted.as_ref().map_or(desired_state.clone(), |trusted| desired_state.under_rules_of(trusted))
    };
    Ok(Loaded { commit, desired_state: ruled(desired_state), base: base.map(ruled), trusted, hand_over_faults })
}

/// The repository's history and its newest merged commit, if the data are in git at all.
pub fn history(source: &Source, trust: Option<&str>) -> Option<(History, Commit)> {
    let history = History::around(&source.repo).ok()?;
    let merged = history.resolve(trust.or(source.rev.as_deref()).unwrap_or("HEAD")).ok()?;
    Some((history, merged))
}
