//! Reads commits straight from git's object store. Everything here blocks.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use gix::{
    ObjectId, Repository, ThreadSafeRepository, Tree,
    diff::tree::{Recorder, State, recorder::Change},
    objs::{
        TreeRefIter,
        tree::{EntryKind, EntryMode},
    },
};
use jiff::Timestamp;
use rayon::prelude::*;
use smol_str::SmolStr;

use crate::{
    catalog::{Edit, Entry, MAX_FILE_BYTES, is_read},
    model::{Commit, CommitInfo, DataVersion, Target, clipped},
};

const OBJECT_CACHE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct History {
    pub(super) git: ThreadSafeRepository,
    /// The folder of a commit's tree that holds `data/`.
    top: PathBuf,
}

impl History {
    pub(super) fn of_bare(folder: &Path) -> Result<Self> {
        Ok(Self { git: gix::open_opts(folder, gix::open::Options::isolated())?.into_sync(), top: PathBuf::new() })
    }

    /// Returns a second handle on a bare repository. The packs that are read through it leave the memory when it is
    /// dropped.
    pub fn reopened(&self) -> Result<Self> {
        Self::of_bare(self.git.git_dir())
    }

    /// The repository that holds `folder`, which may lie below its top.
    pub fn around(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let git =
            gix::discover(&folder).ok().with_context(|| format!("{} is not in a git repository", folder.display()))?;
        let top = git.workdir().map(Path::canonicalize).transpose()?;
        let below_top = top.and_then(|top| folder.strip_prefix(top).ok()).unwrap_or(Path::new(""));
        Ok(Self { top: below_top.into(), git: git.into_sync() })
    }

    pub fn resolve(&self, revision: &str) -> Result<Commit> {
        let git = self.git.to_thread_local();
        let id = git
            .rev_parse_single(revision)
            .ok()
            .with_context(|| format!("the repository has no revision `{revision}`"))?;
        let commit = id.object()?.peel_to_commit().with_context(|| format!("`{revision}` is not a commit"))?;
        Ok(commit.id.to_string().parse()?)
    }

    pub fn contains(&self, commit: &Commit) -> bool {
        id_of(commit).is_ok_and(|id| self.git.to_thread_local().has_object(id))
    }

    /// Describes a commit. The author and the subject are empty if it cannot be read.
    pub fn authored(&self, commit: &Commit) -> CommitInfo {
        let git = self.git.to_thread_local();
        let found = id_of(commit).ok().and_then(|id| git.find_commit(id).ok());
        let committed_at = found.as_ref().and_then(|found| Timestamp::from_second(found.time().ok()?.seconds).ok());
        let words = found.and_then(|found| {
            Some((found.author().ok()?.name.to_string(), found.message().ok()?.summary().to_string()))
        });
        let (author, subject) = words.unwrap_or_default();
        CommitInfo {
            commit: commit.clone(),
            author: clipped(author, 100),
            subject: clipped(subject, 200),
            committed_at,
            ancestors: Vec::new(),
        }
    }

    /// Describes a commit, with as many of its last ancestors as can be read.
    pub fn authored_with_ancestors(&self, commit: &Commit) -> CommitInfo {
        const MAX_ANCESTORS: usize = 20;
        let git = self.git.to_thread_local();
        let walk = id_of(commit).ok().and_then(|id| git.rev_walk([id]).all().ok());
        let ancestors = walk.into_iter().flatten().skip(1).map_while(|step| step.ok()?.id.to_string().parse().ok());
        CommitInfo { ancestors: ancestors.take(MAX_ANCESTORS).collect(), ..self.authored(commit) }
    }

    /// Returns the commits that a branch has gone through after `base`, from `tip` backwards. Returns `None` if `base`
    /// is not found within `most` of them.
    pub fn steps_since(&self, tip: &Commit, base: &Commit, most: usize) -> Option<Vec<Commit>> {
        let git = self.git.to_thread_local();
        let mut steps = Vec::new();
        for step in git.rev_walk([id_of(tip).ok()?]).first_parent_only().all().ok()?.take(most + 1) {
            let commit: Commit = step.ok()?.id.to_string().parse().ok()?;
            if commit == *base {
                return Some(steps);
            }
            steps.push(commit);
        }
        None
    }

    pub fn version(&self, commit: &Commit) -> Result<DataVersion> {
        let seconds = self.git.to_thread_local().find_commit(id_of(commit)?)?.time()?.seconds;
        Ok(DataVersion { commit: commit.clone(), committed_at: Timestamp::from_second(seconds)? })
    }

    /// The newest `most` commits that `tip` has and `base` has not, but for `tip` itself.
    pub fn brought_by(&self, tip: &Commit, base: &Commit, most: usize) -> Result<Vec<Commit>> {
        let git = self.git.to_thread_local();
        let walk = git.rev_walk([id_of(tip)?]).with_hidden([id_of(base)?]).all()?;
        walk.skip(1).take(most).map(|step| Ok(step?.id.to_string().parse()?)).collect()
    }

    pub fn merge_base(&self, one: &Commit, other: &Commit) -> Result<Option<Commit>> {
        let git = self.git.to_thread_local();
        let base = git.merge_base(id_of(one)?, id_of(other)?)?;
        Ok(base.map(|id| id.to_string().parse()).transpose()?)
    }

    /// Whether `commit` is `ancestor`, or descends from it.
    pub fn descends(&self, commit: &Commit, ancestor: &Commit) -> Result<bool> {
        Ok(self.contains(ancestor) && self.merge_base(commit, ancestor)?.as_ref() == Some(ancestor))
    }

    /// Shows `visit` each state that these files have had in the last `most` commits of a branch, the newest first, until
    /// it breaks. A file that is absent or too large is empty.
    pub fn each_state(
        &self,
        tip: &Commit,
        paths: &[&str],
        most: usize,
        mut visit: impl FnMut(&[Vec<u8>]) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut git = self.git.to_thread_local();
        git.object_cache_size_if_unset(OBJECT_CACHE_BYTES);
        let mut last = Vec::new();
        for step in git.rev_walk([id_of(tip)?]).first_parent_only().all()?.take(most) {
            let tree = step?.object()?.tree()?;
            let mut ids = Vec::new();
            for path in paths {
                let entry = tree.lookup_entry_by_path(self.top.join(path))?;
                ids.push(entry.filter(|entry| entry.mode().is_blob()).map(|entry| entry.object_id()));
            }
            if ids == last {
                continue;
            }
            let content = |id: &Option<ObjectId>| match *id {
                Some(id) if git.find_header(id)?.size() <= MAX_FILE_BYTES => Ok(git.find_blob(id)?.take_data()),
                _ => anyhow::Ok(Vec::new()),
            };
            if visit(&ids.iter().map(content).collect::<Result<Vec<_>>>()?).is_break() {
                break;
            }
            last = ids;
        }
        Ok(())
    }

    /// The newest commit of a branch at which the file at `path` is absent, or fails `test`.
    pub fn last_without(&self, tip: &Commit, path: &str, test: impl Fn(&[u8]) -> bool) -> Result<Option<Commit>> {
        let mut git = self.git.to_thread_local();
        git.object_cache_size_if_unset(OBJECT_CACHE_BYTES);
        let mut passed = None;
        for step in git.rev_walk([id_of(tip)?]).first_parent_only().all()? {
            let step = step?;
            let entry = step.object()?.tree()?.lookup_entry_by_path(self.top.join(path))?;
            let blob = entry.filter(|entry| entry.mode().is_blob()).map(|entry| entry.object_id());
            match blob {
                Some(id) if blob == passed || test(&git.find_blob(id)?.data) => passed = blob,
                _ => return Ok(Some(step.id.to_string().parse()?)),
            }
        }
        Ok(None)
    }

    /// The edits in `folder` that lead from `base`, or from nothing, to `commit`. Only files that differ are read.
    pub fn edits(&self, folder: &str, base: Option<&Commit>, commit: &Commit) -> Result<Vec<Edit>> {
        self.edits_of_files(folder, base, commit, |_| true)
    }

    /// Returns the edits as [`Self::edits`] does, as if there were only the files whose content `is_wanted`.
    pub fn edits_of_files(
        &self,
        folder: &str,
        base: Option<&Commit>,
        commit: &Commit,
        is_wanted: fn(&[u8]) -> bool,
    ) -> Result<Vec<Edit>> {
        let git = self.git.to_thread_local();
        let old = match base {
            Some(base) => self.tree(&git, base, folder)?,
            None => None,
        };
        let old = old.unwrap_or_else(|| git.empty_tree());
        let new = self.tree(&git, commit, folder)?.unwrap_or_else(|| git.empty_tree());
        let mut changes = Recorder::default();
        let old = TreeRefIter::from_bytes(&old.data, git.object_hash());
        let new = TreeRefIter::from_bytes(&new.data, git.object_hash());
        gix::diff::tree(old, new, State::default(), &git.objects, &mut changes)?;

        let name = |path| SmolStr::from(clipped(format!("{folder}/{path}"), Target::MAX_NAME_BYTES));
        let mut edits = Vec::new();
        let mut present = Vec::new();
        for change in changes.records {
            match change {
                Change::Deletion { path, .. } => edits.push((name(path), None)),
                Change::Addition { path, entry_mode, oid, .. } | Change::Modification { path, entry_mode, oid, .. } => {
                    present.push((name(path), entry_mode, oid));
                }
            }
        }
        // Deletions come first, because a folder and a file that trade places share a path.
        let read = present.into_par_iter().map_init(
            || self.git.to_thread_local(),
            |git, (path, mode, id)| {
                let entry = read_entry(git, &path, mode, id, is_wanted)
                    .with_context(|| format!("cannot read {path} from git"))?;
                Ok((path, entry))
            },
        );
        edits.extend(read.collect::<Result<Vec<_>>>()?);
        Ok(edits)
    }

    fn tree<'a>(&self, git: &'a Repository, commit: &Commit, folder: &str) -> Result<Option<Tree<'a>>> {
        let root = git.find_commit(id_of(commit)?).with_context(|| format!("cannot read commit {commit}"))?.tree()?;
        let found = root.lookup_entry_by_path(self.top.join(folder))?.filter(|entry| entry.mode().is_tree());
        Ok(found.map(|entry| git.find_tree(entry.object_id())).transpose()?)
    }
}

fn read_entry(
    git: &Repository,
    path: &SmolStr,
    mode: EntryMode,
    id: ObjectId,
    is_wanted: fn(&[u8]) -> bool,
) -> Result<Option<Entry>> {
    if path.len() > Target::MAX_NAME_BYTES {
        let cause = format!("the path is longer than the limit of {} bytes", Target::MAX_NAME_BYTES);
        return Ok(Some(Entry::unreadable(path, cause)));
    }
    match mode.kind() {
        EntryKind::Commit => return Ok(Some(Entry::submodule())),
        EntryKind::Link => return Ok(Some(Entry::symbolic_link(path))),
        EntryKind::Tree => return Ok(None),
        EntryKind::Blob | EntryKind::BlobExecutable => {}
    }
    if !is_read(path) {
        return Ok(None);
    }
    if git.find_header(id)?.size() > MAX_FILE_BYTES {
        return Ok(Some(Entry::too_large(path)));
    }
    let blob = git.find_blob(id)?;
    if !is_wanted(&blob.data) {
        return Ok(None);
    }
    Ok(Entry::parse(path, &blob.data))
}

pub(super) fn id_of(commit: &Commit) -> Result<ObjectId> {
    Ok(ObjectId::from_hex(commit.as_str().as_bytes())?)
}
