//! A bare copy of a remote, kept with the `git` program so that the user's credential setup applies.
//! It is only a cache: whatever is wrong with it is mended by starting again.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use sha2::{Digest, Sha256};
use tokio::{process::Command, sync::Mutex};
use tracing::{instrument, warn};

use super::{Branch, History, Remote};
use crate::model::{Commit, clipped};

pub struct Mirror {
    remote: Remote,
    folder: PathBuf,
    timeout: Duration,
    /// Lets one fetch run at a time.
    fetching: Mutex<()>,
    history: std::sync::Mutex<History>,
    _claim: File,
}

impl Mirror {
    /// Takes the first copy under `cache` that no other process is using.
    pub fn open(cache: &Path, remote: Remote, timeout: Duration) -> Result<Self> {
        let copies = cache.join("mirrors").join(hex::encode(&Sha256::digest(remote.to_string())[..8]));
        let unusable = || format!("cannot use the cache folder {}; set TRUEUP_CACHE_DIR", cache.display());
        let (folder, claim) = claim_copy(&copies).with_context(unusable)?;
        let history = History::of_bare(&folder).or_else(|_| create(&folder)).with_context(unusable)?;
        Ok(Self { remote, folder, timeout, fetching: Mutex::new(()), history: history.into(), _claim: claim })
    }

    pub fn history(&self) -> History {
        self.history.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }

    /// Brings the branch up to date, and returns its tip.
    #[instrument(name = "fetch", skip_all)]
    pub async fn fetch(&self, branch: &Branch) -> Result<Commit> {
        let _alone = self.fetching.lock().await;
        let name = branch.full_name();
        // Only a killed git can have left this behind, since the copy is ours alone.
        fs::remove_file(self.folder.join(format!("{name}.lock"))).ok();
        let refspec = format!("+{name}:{name}");
        let options = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--update-shallow",
            "--no-write-fetch-head",
            "--no-auto-gc",
            "--no-recurse-submodules",
        ];
        let fetched = self.git(&[&options[..], &["--", self.remote.location(), &refspec]].concat()).await;
        let tip = fetched.and_then(|()| self.history().resolve(name));
        if tip.is_err()
            && let Err(damage) = self.git(&["fsck", "--connectivity-only", "--no-dangling", "--no-progress"]).await
            && damage.is::<GitFailed>()
        {
            self.start_again(&damage);
        }
        tip.with_context(|| format!("cannot fetch branch {} of {}", branch.name(), self.remote))
    }

    /// For when a commit that should be here cannot be read.
    pub async fn rebuild(&self, damage: &anyhow::Error) {
        let _alone = self.fetching.lock().await;
        self.start_again(damage);
    }

    /// Packs loose objects once there are many. Kept out of `fetch`, where it would delay a push.
    pub async fn tidy(&self) -> Result<()> {
        self.git(&["-c", "gc.autoDetach=false", "-c", "gc.packRefs=false", "gc", "--auto", "--quiet"]).await
    }

    fn start_again(&self, damage: &anyhow::Error) {
        warn!("rebuilding the mirror in {}: {damage:#}", self.folder.display());
        match create(&self.folder) {
            Ok(history) => *self.history.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = history,
            Err(error) => warn!("cannot rebuild the mirror: {error:#}"),
        }
    }

    async fn git(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new("git");
        command.arg("--git-dir").arg(&self.folder).args(arguments);
        command.env("GIT_TERMINAL_PROMPT", "0").env_remove("GIT_WORK_TREE").env_remove("GIT_OBJECT_DIRECTORY");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        let child = command.spawn().context("cannot run git")?;
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let Ok(output) = tokio::time::timeout(self.timeout, child.wait_with_output()).await else {
            bail!("git gave no answer within {}", humantime::format_duration(self.timeout));
        };
        group.0 = None;
        let output = output?;
        let said = self.remote.redacted(&String::from_utf8_lossy(&output.stderr));
        ensure!(
            output.status.success(),
            GitFailed(clipped(said.split_whitespace().collect::<Vec<_>>().join(" "), 500))
        );
        Ok(())
    }
}

/// Git ran to its end, and said this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct GitFailed(String);

/// Ends git and its helpers, such as ssh, when nobody waits for them any more.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            kill_process_group(leader, Signal::TERM).ok();
        }
    }
}

fn claim_copy(copies: &Path) -> Result<(PathBuf, File)> {
    use std::os::unix::fs::DirBuilderExt;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(copies)?;
    let mut number = 0;
    loop {
        let claim = File::create(copies.join(format!("{number}.lock")))?;
        match claim.try_lock() {
            Ok(()) => return Ok((copies.join(format!("{number}.git")), claim)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

fn create(folder: &Path) -> Result<History> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    gix::init_bare(folder)?;
    History::of_bare(folder)
}
