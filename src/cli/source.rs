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
    /// This is the state at the merge base with `--since`.
    pub base: Option<DesiredState>,
    pub trusted: Option<DesiredState>,
    /// What the change since `base` does wrong in moving targets between the tools.
    pub hand_over_faults: BTreeMap<SmolStr, Vec<Finding>>,
}

/// Reads the states that a command needs. With `trust`, the adoption rules are those of that revision.
pub fn load(source: &Source, trust: Option<&str>, registry: Arc<Registry>) -> Result<Loaded> {
    let empty = DesiredState::empty(registry);
    let require_data = |desired_state: DesiredState, name: &dyn Display| {
        ensure!(
            desired_state.catalog().has_data_files(),
            "{name} has no data files under data/; point --repo at an app-interface repository"
        );
        Ok(desired_state)
    };
    let on_disk = || require_data(empty.with_work_tree(&source.repo)?, &source.repo.display());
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
    let mut last_commit = None;
    let mut last_state = if source.since.is_some() { empty.clone().indexed() } else { empty.clone() };
    let mut read = |commit: Commit| -> Result<DesiredState> {
        last_state = last_state.moved(&history, last_commit.as_ref(), &commit)?;
        last_commit = Some(commit);
        Ok(last_state.clone())
    };
    let merge_base = |since: &str| {
        let tip = history.resolve(source.rev.as_deref().unwrap_or("HEAD"))?;
        let base = history.merge_base(&tip, &history.resolve(since)?)?;
        base.with_context(|| {
            format!("there is no merge base with `{since}`; a shallow clone may need `git fetch --unshallow`")
        })
    };
    let commit = source.rev.as_deref().map(|revision| history.resolve(revision)).transpose()?;
    let desired_state = match &commit {
        Some(commit) => require_data(read(commit.clone())?, &format!("commit {}", commit.short()))?,
        None => on_disk()?,
    };
    let base = source.since.as_deref().map(|since| read(merge_base(since)?)).transpose()?;
    let trusted = trust.map(|revision| read(history.resolve(revision)?)).transpose()?;
    let hand_over_faults = match &base {
        Some(base) if trusted.is_some() => desired_state.hand_over_faults_since(base),
        _ => BTreeMap::new(),
    };
    let under_trusted_rules = |desired_state: DesiredState| match &trusted {
        Some(trusted) => desired_state.under_rules_of(trusted),
        None => desired_state,
    };
    Ok(Loaded {
        commit,
        desired_state: under_trusted_rules(desired_state),
        base: base.map(under_trusted_rules),
        trusted,
        hand_over_faults,
    })
}

/// The repository's history and its newest merged commit, if the data are in git at all.
pub fn history(source: &Source, trust: Option<&str>) -> Option<(History, Commit)> {
    let history = History::around(&source.repo).ok()?;
    let merged = history.resolve(trust.or(source.rev.as_deref()).unwrap_or("HEAD")).ok()?;
    Some((history, merged))
}
