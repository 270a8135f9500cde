//! The inputs of targets that cannot be watched, and so have to be told of.

use smol_str::SmolStr;

use crate::{
    clients::vault,
    model::{Action, Push},
    repo::Remote,
};

/// News on a topic wakes every target that lists it.
#[derive(Debug, Hash)]
pub enum Topic {
    /// `repository` is the identity of a service's repository, and `reference` a full name such as `refs/heads/main`.
    Branch { repository: SmolStr, reference: SmolStr },
    /// The path of an entry, without slashes at its ends.
    Vault(SmolStr),
}

impl Topic {
    pub fn branch(remote: &Remote, reference: &str) -> Self {
        Self::Branch { repository: remote.identity().into(), reference: reference.into() }
    }

    pub fn vault(path: &str) -> Self {
        Self::Vault(path.trim_matches('/').into())
    }

    /// Returns one topic for each URL by which the push names its repository.
    pub fn of_push(push: &Push) -> Vec<Self> {
        let repositories = push.urls().into_iter().filter_map(Remote::identity_of);
        let branch = |repository: String| Self::Branch {
            repository: repository.into(),
            reference: push.reference.as_str().into(),
        };
        repositories.map(branch).collect()
    }

    /// Returns the topic that a run changes by carrying out `action`, if there is one.
    pub fn of_action(action: &Action) -> Option<Self> {
        if action.kind == vault::ENTRY { Some(Self::vault(&action.name)) } else { None }
    }
}
