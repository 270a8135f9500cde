//! Reads what `--repo`, `--rev`, `--since` and `--trust` name.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::args::Source;
use crate::{
    model::Commit,
    reconcile::{Estate, Registry},
    repo::{History, work_tree},
};

pub struct Loaded {
    pub commit: Option<Commit>,
    pub estate: Estate,
    /// The merge base with `--since`.
    pub base: Option<Estate>,
    pub trusted: Option<Estate>,
}

pub fn load(source: &Source, trust: Option<&str>, registry: Arc<Registry>) -> Result<Loaded> {
    let empty = Estate::empty(registry);
    let on_disk = || {
        ensure!(
            work_tree::has_folder(&source.repo, "data"),
            "{} has no data/ folder; point --repo at an app-interface repository",
            source.repo.display()
        );
        Ok(empty.with_work_tree(&source.repo))
    };
    if source.rev.is_none() && source.since.is_none() && trust.is_none() {
        return Ok(Loaded { commit: None, estate: on_disk()?, base: None, trusted: None });
    }

    let history = History::around(&source.repo)?;
    // Each revision is read as its difference from the one before.
    let mut last = (None, empty.clone());
    let mut read = |commit: Commit| -> Result<Estate> {
        last = (Some(commit.clone()), last.1.moved(&history, last.0.as_ref(), &commit)?);
        Ok(last.1.clone())
    };
    let with_data = |revision: &str| {
        let commit = history.resolve(revision)?;
        ensure!(history.has_data(&commit)?, "`{revision}` has no data/ folder");
        Ok(commit)
    };
    let merge_base = |since: &str| {
        let base =
            history.merge_base(&history.resolve(source.rev.as_deref().unwrap_or("HEAD"))?, &history.resolve(since)?)?;
        base.with_context(|| {
            format!("there is no merge base with `{since}`; a shallow clone may need `git fetch --unshallow`")
        })
    };
    let commit = source.rev.as_deref().map(with_data).transpose()?;
    Ok(Loaded {
        estate: commit.clone().map_or_else(on_disk, &mut read)?,
        base: source.since.as_deref().map(|since| read(merge_base(since)?)).transpose()?,
        trusted: trust.map(|revision| read(with_data(revision)?)).transpose()?,
        commit,
    })
}
