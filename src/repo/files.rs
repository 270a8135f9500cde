//! The files at one path of a commit. Nothing is checked out, so no path can lead outside the repository.

use anyhow::Result;
use gix::objs::tree::EntryKind;

use super::{History, history::id_of};
use crate::model::Commit;

const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 16 << 20;
const MAX_PATH_BYTES: usize = 1024;

#[derive(Clone)]
pub struct File {
    /// The path starts at the top of the repository, and has no first slash.
    pub path: String,
    pub content: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("does not exist")]
    Absent,
    #[error("holds `{0}`, which is a {1}, and those are never followed")]
    Barrier(String, &'static str),
    #[error("holds a name that git does not allow, or a path longer than the limit of {MAX_PATH_BYTES} bytes")]
    BadName,
    #[error("holds more than the limit of {MAX_FILES} files or {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

/// Resolves `path` from the folder `from`, without `.` and `..`. The result is `None` if it leaves the repository.
pub fn joined(from: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in from.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop()?;
            }
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

impl History {
    /// Reads the file at `path`, or all files below it in the order of their paths. The error may be an [`PathError`].
    pub fn files(&self, commit: &Commit, path: &str) -> Result<Vec<File>> {
        let git = self.git.to_thread_local();
        let mut start = (String::new(), EntryKind::Tree, git.find_commit(id_of(commit)?)?.tree_id()?.detach());
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let (above, kind, id) = start;
            refuse_barrier(&above, kind)?;
            if kind != EntryKind::Tree {
                return Err(PathError::Absent.into());
            }
            let tree = git.find_tree(id)?;
            let entry = tree.find_entry(name).ok_or(PathError::Absent)?;
            start = (below(&above, name)?, entry.mode().kind(), entry.object_id());
        }

        let mut unvisited = vec![start];
        let mut files = Vec::new();
        let mut visited = 0;
        let mut bytes = 0;
        while let Some((path, kind, id)) = unvisited.pop() {
            refuse_barrier(&path, kind)?;
            visited += 1;
            bytes += git.find_header(id)?.size();
            if visited > MAX_FILES || bytes > MAX_BYTES {
                return Err(PathError::TooLarge.into());
            }
            if kind != EntryKind::Tree {
                files.push(File { path, content: git.find_blob(id)?.take_data() });
                continue;
            }
            for entry in git.find_tree(id)?.iter() {
                let entry = entry?;
                unvisited.push((below(&path, &entry.filename().to_string())?, entry.mode().kind(), entry.object_id()));
            }
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }
}

/// Appends a name to a folder's path. The name is checked, since a tree can be made by hand to hold any.
fn below(folder: &str, name: &str) -> Result<String, PathError> {
    if matches!(name, "" | "." | "..") || name.contains('/') || folder.len() + name.len() > MAX_PATH_BYTES {
        return Err(PathError::BadName);
    }
    Ok(if folder.is_empty() { name.into() } else { format!("{folder}/{name}") })
}

fn refuse_barrier(path: &str, kind: EntryKind) -> Result<(), PathError> {
    match kind {
        EntryKind::Link => Err(PathError::Barrier(path.into(), "symbolic link")),
        EntryKind::Commit => Err(PathError::Barrier(path.into(), "submodule")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joined_path_stays_within_the_repository() {
        for (from, path, expected) in
            [("a/b", "../c", Some("a/c")), ("", "/a/./b//", Some("a/b")), ("a", "..", Some("")), ("a", "../../a", None)]
        {
            assert_eq!(joined(from, path).as_deref(), expected, "{from} {path}");
        }
    }
}
