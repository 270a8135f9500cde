//! Keeps the folder of mirrors from growing without end.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const MAX_REFS: usize = 100;
const UNUSED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// Removes the copies that no process has claimed for a week.
pub fn remove_unused_mirrors(cache: &Path) {
    let locks =
        walkdir::WalkDir::new(cache).min_depth(3).max_depth(3).into_iter().flatten().map(walkdir::DirEntry::into_path);
    for lock in locks.filter(|path| path.extension().is_some_and(|ending| ending == "lock")) {
        let is_old = modified(&lock).elapsed().is_ok_and(|age| age > UNUSED_AFTER);
        // The lock is held while the copy is removed, so that no process can claim it meanwhile.
        if is_old
            && let Ok(claim) = File::open(&lock)
            && claim.try_lock().is_ok()
        {
            fs::remove_dir_all(lock.with_extension("git")).ok();
        }
    }
}

/// Marks a ref as used now.
pub(super) fn touch(reference: &Path) {
    File::open(reference).and_then(|file| file.set_modified(SystemTime::now())).ok();
}

pub(super) fn forget_old_refs(mirror: &Path) {
    let mut refs = files_in(&mirror.join("refs/fetched"));
    refs.sort_by_cached_key(|path| std::cmp::Reverse(modified(path)));
    for path in refs.iter().skip(MAX_REFS) {
        fs::remove_file(path).ok();
    }
}

/// A git that is stopped leaves partial packs behind.
pub(super) fn remove_partial_packs(mirror: &Path) {
    let is_partial = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("tmp_"))
            || path.extension().is_some_and(|ending| ending == "keep")
    };
    for path in files_in(&mirror.join("objects/pack")).into_iter().filter(is_partial) {
        fs::remove_file(path).ok();
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect()
}

fn modified(path: &Path) -> SystemTime {
    fs::metadata(path).and_then(|file| file.modified()).unwrap_or_else(|_| SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aged(path: PathBuf, days: u64) -> File {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::create(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 24 * 3600)).unwrap();
        file
    }

    #[test]
    fn only_what_is_old_and_unclaimed_goes() {
        let cache = tempfile::tempdir().unwrap();
        let copy = |name: &str| cache.path().join("services/a").join(name);
        let claims = [("0", 8), ("1", 8), ("2", 1)].map(|(number, days)| {
            aged(copy(&format!("{number}.git/objects/pack/tmp_pack_x")), 0);
            aged(copy(&format!("{number}.lock")), days)
        });
        claims[1].lock().unwrap();
        remove_unused_mirrors(cache.path());
        assert_eq!(["0.git", "1.git", "2.git"].map(|name| copy(name).exists()), [false, true, true]);

        (0..=100).for_each(|days| drop(aged(copy(&format!("1.git/refs/fetched/{days}")), days)));
        touch(&copy("1.git/refs/fetched/100"));
        forget_old_refs(&copy("1.git"));
        remove_partial_packs(&copy("1.git"));
        let left = ["refs/fetched/98", "refs/fetched/99", "refs/fetched/100", "objects/pack/tmp_pack_x"];
        assert_eq!(left.map(|name| copy("1.git").join(name).exists()), [true, false, true, false]);
    }
}
