//! The commits of the services' repositories that one run works with.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::{sync::OnceCell, task::spawn_blocking};

use super::code_token;
use crate::{
    clients::vault::Vault,
    config,
    framework::{Context, Endpoint},
    model::{Code, Commit, Finding},
    reconcilers::deploy::{
        record::Record,
        saas::{Deploy, Entry},
    },
    repo::{Checkout, FetchError, Reference, Remote, Services},
};

/// The mirrors, which all targets share.
pub struct Mirrors {
    /// These mirrors hold the repositories that the trusted revision names.
    known: Services,
    /// These mirrors hold the repositories that only unmerged data name, and fetch without credentials.
    anonymous: Services,
    /// These mirrors hold commits without their files, which is enough to tell a commit's ancestors.
    commits_only: Services,
    vault: Arc<Vault>,
}

impl Mirrors {
    pub fn new(settings: &config::Git, vault: Arc<Vault>) -> Self {
        Self {
            known: Services::new(settings),
            anonymous: Services::without_credentials(settings),
            commits_only: Services::without_files(settings),
            vault,
        }
    }

    /// `deploy` is the target as the data give it, before any release is chosen.
    pub fn for_run<'a>(
        &'a self,
        deploy: &'a Deploy,
        context: &'a Context<'a, Deploy>,
        record: Option<&'a Record>,
    ) -> Checkouts<'a> {
        Checkouts { mirrors: self, deploy, context, record, resolved: Mutex::default() }
    }
}

type Resolved = Arc<OnceCell<Result<Arc<Checkout>, Finding>>>;

/// Each ref is resolved once, so that neither two entries, nor a gate and the rendering, get two commits of one branch.
pub struct Checkouts<'a> {
    mirrors: &'a Mirrors,
    deploy: &'a Deploy,
    context: &'a Context<'a, Deploy>,
    record: Option<&'a Record>,
    resolved: Mutex<HashMap<(Remote, Reference), Resolved>>,
}

impl Checkouts<'_> {
    pub async fn of(&self, entry: &Entry) -> Result<Arc<Checkout>, Finding> {
        let remote = &entry.source.remote;
        let reference = entry.reference();
        let key = (remote.clone(), reference.clone());
        let cell = self.resolved.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        cell.get_or_init(|| self.fetch(remote, &reference)).await.clone()
    }

    /// Whether `later` descends from `earlier`. Returns `None` if git cannot tell.
    pub async fn descends(&self, remote: &Remote, earlier: &Commit, later: &Commit) -> Option<bool> {
        if !self.is_known(remote) {
            return None;
        }
        let token = code_token::for_repository(&self.mirrors.vault, self.deploy, &self.context.origin, remote);
        let reference = Reference::of_commit(later);
        let checkout = self.mirrors.commits_only.checkout(remote, &reference, None, None, token).await.ok()?;
        let earlier = earlier.clone();
        spawn_blocking(move || checkout.history.descends(&checkout.commit, &earlier)).await.ok()?.ok()
    }

    fn is_known(&self, remote: &Remote) -> bool {
        self.context.origin.is_trusted(|trusted| trusted.entries.iter().any(|known| known.source.remote == *remote))
            || (self.context.is_offered)(&Endpoint::Repository(remote.clone()))
    }

    /// A repository that only unmerged data names is read without credentials, or not at all.
    async fn fetch(&self, remote: &Remote, reference: &Reference) -> Result<Arc<Checkout>, Finding> {
        let is_known = self.is_known(remote);
        let services = if is_known { &self.mirrors.known } else { &self.mirrors.anonymous };
        let token = code_token::for_repository(&self.mirrors.vault, self.deploy, &self.context.origin, remote);
        let is_token_withheld = token.is_none() && self.deploy.code_token.is_some();
        let since = self.context.options.fetches_since;
        let checkout = services.checkout(remote, reference, since, self.settled(remote, reference), token).await;
        checkout.map(Arc::new).map_err(|error| match error {
            FetchError::NotFound(what) => Code::SOURCE_NOT_FOUND.finding(what),
            FetchError::Unreachable(_) if !is_known => new_repository_unread(remote),
            FetchError::Unreachable(_) if is_token_withheld => token_withheld(remote),
            FetchError::Unreachable(why) => {
                Code::UNREACHABLE.finding(why).of_service(format!("git at {}", remote.host()))
            }
        })
    }

    /// The commit that the last run found on the branch, if the record says that it is deployed. Staying there cannot
    /// take a deploy back, whoever has made it.
    fn settled(&self, remote: &Remote, branch: &Reference) -> Option<&Commit> {
        let last = &self.context.options.last_facts?.releases;
        let followers = self.deploy.entries.iter();
        let followers = followers.filter(|entry| entry.source.remote == *remote && entry.source.reference == *branch);
        let mut commits = followers.map(|entry| {
            let release = last.iter().find(|release| release.entry == entry.key)?;
            let deployed = &self.record?.newest(&entry.key)?.commit;
            (release.wanted.as_ref()?.commit == *deployed).then_some(deployed)
        });
        let first = commits.next()??;
        commits.all(|commit| commit == Some(first)).then_some(first)
    }
}

fn new_repository_unread(remote: &Remote) -> Finding {
    let message =
        format!("{remote} is new to the trusted revision and cannot be read without credentials, so it goes unchecked");
    Code::NOT_READ.finding(message).help("merge the app's `codeComponents` first, to have it checked")
}

fn token_withheld(remote: &Remote) -> Finding {
    Code::NOT_READ.finding(format!(
        "the trusted revision does not give this target that `authentication.code` for {remote}, so it goes unchecked"
    ))
}
