//! A bare copy of a remote, kept with the `git` program so that the user's credential setup applies.
//! It is only a cache: whatever is wrong with it is mended by starting again.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};
use tokio::{process::Command, sync::Mutex};
use tracing::{instrument, warn};

use super::{History, Reference, Remote, Token, cache};
use crate::{
    config,
    model::{Commit, clipped, digest},
    program::{self, Limits},
    retry::Schedule,
};

/// Git and ssh use these words for a connection that was dropped, as a busy forge does now and then. That is worth
/// another try.
const DROPPED: [&str; 3] = ["Connection reset by peer", "Broken pipe", "early EOF"];
const MAX_TRIES: u32 = 4;

/// What a mirror is for. Each purpose has copies of its own, so that none waits for another's fetch.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Tracked,
    Unmerged,
    /// A service's repository, of which only the last few commits are needed.
    Service,
    /// A service's repository that is fetched with no credentials, since only unmerged data names it.
    Anonymous,
    /// All commits of a service's repository, and none of its files.
    CommitsOnly,
}

/// The remote answers, and has no such ref or commit.
#[derive(Debug, thiserror::Error)]
#[error("the repository has no `{0}`")]
pub struct NoSuchRef(String);

pub struct Mirror {
    remote: Remote,
    purpose: Purpose,
    folder: PathBuf,
    timeout: Duration,
    /// Lets one fetch run at a time.
    fetching: Mutex<()>,
    history: std::sync::Mutex<History>,
    _claim: File,
}

impl Mirror {
    /// Takes the first copy in the cache that no other process is using.
    pub fn open(settings: &config::Git, remote: Remote, purpose: Purpose) -> Result<Self> {
        let cache = settings.cache_dir();
        let timeout = settings.fetch_timeout.0;
        let subfolder = match purpose {
            Purpose::Tracked => "mirrors",
            Purpose::Unmerged => "unmerged",
            Purpose::Service => "services",
            Purpose::Anonymous => "strangers",
            Purpose::CommitsOnly => "lineage",
        };
        let copies = cache.join(subfolder).join(digest(remote.to_string()));
        let unusable = || format!("cannot use the cache folder {}; set TRUEUP_CACHE_DIR", cache.display());
        let (folder, claim) = claim_copy(&copies).with_context(unusable)?;
        cache::remove_partial_packs(&folder);
        let history = History::of_bare(&folder).or_else(|_| create(&folder)).with_context(unusable)?;
        Ok(Self { remote, purpose, folder, timeout, fetching: Mutex::new(()), history: history.into(), _claim: claim })
    }

    pub fn history(&self) -> History {
        self.history.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }

    /// Brings a ref up to date, and returns its tip. The error may be a [`NoSuchRef`].
    pub async fn fetch(&self, reference: &Reference) -> Result<Commit> {
        self.fetch_with(reference, None).await
    }

    /// A token takes the place of the user's credential helpers.
    #[instrument(name = "fetch", skip_all)]
    pub(super) async fn fetch_with(&self, reference: &Reference, token: Option<&Token>) -> Result<Commit> {
        let _alone = self.fetching.lock().await;
        let local = local_name(reference);
        // Only a killed git can have left these locks behind, since the copy is ours alone.
        for lock in [&local, "shallow"] {
            fs::remove_file(self.folder.join(format!("{lock}.lock"))).ok();
        }
        let options =
            ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"];
        let depth = match self.purpose {
            // This depth lets `wait` follow the commits that the tip has overtaken.
            Purpose::Service if reference.is_branch() => "--depth=21",
            Purpose::Service | Purpose::Anonymous => "--depth=1",
            Purpose::CommitsOnly => "--filter=tree:0",
            Purpose::Tracked | Purpose::Unmerged => "--update-shallow",
        };
        let refspec = format!("+{}:{local}", reference.full_name());
        let location = self.location().await?;
        let arguments = [&options[..], &[depth, "--", &location, &refspec]].concat();
        let fetched = self.run(self.command(), &arguments, token).await.map(drop);
        match fetched {
            Ok(()) => cache::touch(&self.folder.join(&local)),
            Err(_) => cache::remove_partial_packs(&self.folder),
        }
        let tip = match fetched {
            Err(error) if error.downcast_ref().is_some_and(GitFailed::lacks_ref) => {
                Err(NoSuchRef(reference.name().into()).into())
            }
            fetched => fetched.and_then(|()| self.history().resolve(&local)),
        };
        if tip.as_ref().is_err_and(|error| !error.is::<NoSuchRef>()) {
            self.start_again_if_damaged().await;
        }
        tip.with_context(|| format!("cannot fetch {} of {}", reference.name(), self.remote))
    }

    /// Says whether a fetch of `reference` has ended at `commit`, which proves that all its files are here.
    pub fn holds(&self, reference: &Reference, commit: &Commit) -> bool {
        cache::touch(&self.folder.join(local_name(reference)));
        self.history().resolve(&local_name(reference)).is_ok_and(|tip| tip == *commit)
    }

    /// Asks any remote where a branch stands, and fetches nothing.
    pub async fn tip_at(&self, remote: &Remote, branch: &Reference) -> Result<Commit> {
        let listed = self
            .run(Command::new("git"), &["ls-remote", "--heads", "--", remote.location(), branch.full_name()], None)
            .await?;
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        let tip = refs.find(|(_, name)| *name == branch.full_name()).and_then(|(tip, _)| tip.parse().ok());
        Ok(tip.ok_or_else(|| NoSuchRef(branch.name().into()))?)
    }

    /// Empties the mirror. That is the cure when a commit that should be here cannot be read.
    pub async fn rebuild(&self, damage: &anyhow::Error) {
        let _alone = self.fetching.lock().await;
        self.start_again(damage);
    }

    /// Packs loose objects once there are many. This is kept out of `fetch`, where it would delay a push.
    pub async fn tidy(&self) -> Result<()> {
        cache::forget_old_refs(&self.folder);
        let settings =
            ["gc.autoDetach=false", "gc.packRefs=false", "gc.pruneExpire=1.hour.ago"].map(|setting| ["-c", setting]);
        self.git(&[settings.as_flattened(), &["gc", "--auto", "--quiet"]].concat()).await
    }

    /// A check that git could not finish proves nothing, and leaves the mirror as it is.
    async fn start_again_if_damaged(&self) {
        let checked = self.git(&["fsck", "--connectivity-only", "--no-dangling", "--no-progress"]).await;
        if let Err(damage) = checked
            && damage.is::<GitFailed>()
        {
            self.start_again(&damage);
        }
    }

    fn start_again(&self, damage: &anyhow::Error) {
        warn!("rebuilding the mirror in {}: {damage:#}", self.folder.display());
        match create(&self.folder) {
            Ok(history) => *self.history.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = history,
            Err(error) => warn!("cannot rebuild the mirror: {error:#}"),
        }
    }

    /// An anonymous fetch runs without the user's git settings, so their `insteadOf` is applied here, less any
    /// password.
    async fn location(&self) -> Result<String> {
        if self.purpose != Purpose::Anonymous {
            return Ok(self.remote.location().into());
        }
        let rewritten =
            self.run(Command::new("git"), &["ls-remote", "--get-url", "--", self.remote.location()], None).await?;
        let rewritten = rewritten.trim();
        match url::Url::parse(rewritten) {
            Ok(mut url) if matches!(url.scheme(), "https" | "http" | "file") => {
                url.set_username("").and(url.set_password(None)).ok();
                Ok(url.into())
            }
            _ if rewritten.starts_with('/') => Ok(rewritten.into()),
            _ => Ok(self.remote.location().into()),
        }
    }

    async fn git(&self, arguments: &[&str]) -> Result<()> {
        self.run(self.command(), arguments, None).await.map(drop)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("git");
        if self.purpose == Purpose::Anonymous {
            let is_kept = |name: &str| program::is_plumbing(name) || name == "GIT_SSL_CAINFO";
            command
                .env_clear()
                .envs(program::variables(is_kept))
                .env("HOME", &self.folder)
                .env("GIT_CONFIG_NOSYSTEM", "1");
        }
        command
    }

    async fn run(&self, mut command: Command, arguments: &[&str], token: Option<&Token>) -> Result<String> {
        if let Some(token) = token {
            token.give_to(&mut command);
        }
        command.arg("--git-dir").arg(&self.folder).args(arguments);
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("LC_ALL", "C")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_OBJECT_DIRECTORY");
        let limits =
            Limits { time: self.timeout, grace: Duration::from_secs(1), output_bytes: 1 << 20, memory_bytes: None };
        let mut tries = 1;
        let ended = loop {
            let ended = program::run(&mut command, limits, ()).await.map_err(|stopped| anyhow!("git {stopped}"))?;
            let was_dropped = DROPPED.iter().any(|words| ended.stderr.contains(words));
            if ended.status.success() || !was_dropped || tries == MAX_TRIES {
                break ended;
            }
            tokio::time::sleep(Schedule::REQUEST.delay(tries)).await;
            tries += 1;
        };
        let said = self.remote.redacted(&ended.stderr);
        let said = token.map(|token| token.redacted(&said)).unwrap_or(said);
        ensure!(ended.status.success(), GitFailed(clipped(said.split_whitespace().collect::<Vec<_>>().join(" "), 500)));
        Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
    }
}

/// Git ran to its end, and said this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct GitFailed(String);

impl GitFailed {
    fn lacks_ref(&self) -> bool {
        ["couldn't find remote ref", "not our ref", "unadvertised object"].iter().any(|words| self.0.contains(words))
    }
}

/// A ref is stored under a hash of its name. Under their own names, the branch `a` would stand in the way of a later
/// `a/b`.
fn local_name(reference: &Reference) -> String {
    format!("refs/fetched/{}", hex::encode(&Sha256::digest(reference.full_name())[..16]))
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
