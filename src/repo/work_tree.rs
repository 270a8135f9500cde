//! Reads the files as they lie on disk, under git or not.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use rayon::prelude::*;
use smol_str::SmolStr;
use walkdir::{DirEntry, WalkDir};

use crate::catalog::{Edit, Entry, MAX_FILE_BYTES, is_read};

fn has_folder(root: &Path, folder: &str) -> bool {
    root.join(folder).symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// The edits that lead from nothing to the files in one folder of `root`.
pub fn read(root: &Path, folder: &str) -> Vec<Edit> {
    if !has_folder(root, folder) {
        return Vec::new();
    }
    let data = root.join(folder);
    let name = |path: &Path| SmolStr::from(path.strip_prefix(root).unwrap_or(path).to_string_lossy());

    let mut files = Vec::new();
    let mut edits = Vec::new();
    let mut walk = WalkDir::new(&data).into_iter();
    while let Some(found) = walk.next() {
        match found {
            Ok(found) if !found.file_type().is_dir() => files.push(found),
            Ok(folder) if folder.depth() > 0 && folder.path().join(".git").exists() => {
                edits.push((name(folder.path()), Some(Entry::submodule())));
                walk.skip_current_dir();
            }
            Ok(_) => {}
            Err(error) => {
                let path = name(error.path().unwrap_or(&data));
                let cause = error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
                edits.push((
                    path.clone(),
                    Some(Entry::unreadable(&path, format!("the folder cannot be read: {cause}"))),
                ));
            }
        }
    }
    edits.par_extend(files.par_iter().filter_map(|file| {
        let path = name(file.path());
        let entry = entry(&path, file)
            .unwrap_or_else(|cause| Some(Entry::unreadable(&path, format!("the file cannot be read: {cause}"))));
        entry.map(|entry| (path, Some(entry)))
    }));
    edits
}

fn entry(path: &SmolStr, file: &DirEntry) -> io::Result<Option<Entry>> {
    const USUAL_BYTES: usize = 8 << 10;
    if file.path_is_symlink() {
        return Ok(Some(Entry::symbolic_link(path)));
    }
    if !is_read(path) || !file.file_type().is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    File::open(file.path())?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(if bytes.len() as u64 > MAX_FILE_BYTES { Some(Entry::too_large(path)) } else { Entry::parse(path, &bytes) })
}
