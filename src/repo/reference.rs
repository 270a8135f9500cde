//! What can be fetched: a branch, another ref, or a commit.

use anyhow::{Result, ensure};

use crate::model::Commit;

const BRANCHES: &str = "refs/heads/";
const MAX_BYTES: usize = 1024;

/// A reference is checked on the way in, so that it cannot act as a refspec or an option.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference(String);

impl Reference {
    /// A branch may be given by its short or its full name.
    pub fn branch(name: &str) -> Result<Self> {
        Self::full(&format!("{BRANCHES}{}", name.strip_prefix(BRANCHES).unwrap_or(name)))
    }

    pub fn full(name: &str) -> Result<Self> {
        let is_allowed =
            name.starts_with("refs/") && name.len() <= MAX_BYTES && gix::refs::FullName::try_from(name).is_ok();
        ensure!(is_allowed, "git allows no branch of this name");
        Ok(Self(name.into()))
    }

    pub fn branch_or_commit(name: &str) -> Result<Self> {
        name.parse::<Commit>().map_or_else(|_| Self::branch(name), |commit| Ok(Self(commit.to_string())))
    }

    pub fn of_commit(commit: &Commit) -> Self {
        Self(commit.as_str().into())
    }

    pub fn commit(&self) -> Option<Commit> {
        self.0.parse().ok()
    }

    pub fn is_branch(&self) -> bool {
        self.0.starts_with(BRANCHES)
    }

    pub fn full_name(&self) -> &str {
        &self.0
    }

    /// The name is short for a branch, and full for anything else.
    pub fn name(&self) -> &str {
        self.0.strip_prefix(BRANCHES).unwrap_or(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_is_a_branch_and_never_a_refspec() {
        for given in ["env/prod", "refs/heads/env/prod"] {
            assert_eq!(Reference::branch(given).unwrap().full_name(), "refs/heads/env/prod");
        }
        assert!(["", "a:b", "*", "a b"].iter().all(|given| Reference::branch(given).is_err()));
    }
}
