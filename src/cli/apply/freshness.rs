//! Whether the data that `apply` was given are older than those that something live was written from.

use jiff::Timestamp;

use crate::{
    model::{Code, Commit, DataVersion, Finding},
    repo::History,
};

/// The branches that a checkout may have been cut from.
const TRUNKS: [&str; 6] = ["@{upstream}", "origin/HEAD", "origin/main", "origin/master", "main", "master"];

pub enum Freshness {
    /// The operator has asked to go back.
    Ignored,
    /// Nothing shows how old the data are.
    NotInGit,
    InGit(Box<Checkout>),
}

pub struct Checkout {
    history: History,
    commit: Commit,
    /// The time at which the checkout left the trunk. A commit of its own does not make it any fresher.
    known_until: Timestamp,
}

impl Freshness {
    pub fn of(checkout: Option<(History, Commit)>) -> anyhow::Result<Self> {
        let Some((history, commit)) = checkout else { return Ok(Self::NotInGit) };
        let fork_from = |trunk: &&str| {
            let tip = history.resolve(trunk).ok()?;
            history.merge_base(&commit, &tip).ok().flatten()
        };
        let forks = TRUNKS.iter().filter_map(fork_from);
        let mut known_until = Timestamp::MAX;
        for fork in forks.chain([commit.clone()]) {
            known_until = known_until.min(history.version(&fork)?.committed_at);
        }
        Ok(Self::InGit(Box::new(Checkout { history, commit, known_until })))
    }

    pub fn against_live(&self, written_from: &DataVersion) -> Option<Finding> {
        let is_stale = match self {
            Self::Ignored => false,
            Self::NotInGit => true,
            Self::InGit(checkout) => checkout.is_older_than(written_from),
        };
        is_stale.then(|| stale(format!("what is live was written from commit {}", written_from.commit.short())))
    }

    pub fn against_workers(&self, head: &Commit) -> Option<Finding> {
        let is_stale = match self {
            Self::Ignored => false,
            Self::NotInGit => true,
            Self::InGit(checkout) => !checkout.includes(head),
        };
        is_stale.then(|| stale(format!("the workers are at commit {}", head.short())))
    }
}

impl Checkout {
    fn includes(&self, commit: &Commit) -> bool {
        self.history.descends(&self.commit, commit).unwrap_or(false)
    }

    /// After a squash, or in a shallow clone, git cannot tell, and the time decides.
    fn is_older_than(&self, other: &DataVersion) -> bool {
        let is_ahead = || self.history.descends(&other.commit, &self.commit).unwrap_or(false);
        !self.includes(&other.commit) && (other.committed_at >= self.known_until || is_ahead())
    }
}

fn stale(fact: String) -> Finding {
    Code::STALE_DATA
        .finding(format!("{fact}, which these data do not include, so nothing is written"))
        .help("pull first; to go back on purpose, pass --allow-stale")
}
