//! Asks the other writers of a namespace what they want of it. That is done only when an object is about to be created,
//! adopted or deleted.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use kube::api::ObjectMeta;
use tokio::sync::OnceCell;

use crate::{
    appdata::namespace::cluster_of,
    catalog::{Field, Schema, Snapshot, View},
    clients::kube::Namespace,
    framework::{Context, Endpoint, Management},
    k8s::{
        marks::{INTEGRATION, annotation},
        object::Identity,
        ownership::{Claim, Claimant, Ownership, Signature},
    },
    reads,
};

/// The claim of a reconciler whose objects a namespace's own file declares.
pub type Declared = Box<dyn for<'a> Fn(&View<'a>, Field<'a>) -> Claim + Send + Sync>;

/// Writers whose objects are known only once they have been fetched and rendered.
pub trait Rendered: Send + Sync {
    fn claims<'a>(&'a self, inquiry: &'a ClaimQuery<'a>) -> BoxFuture<'a, Vec<Claim>>;
}

/// Every writer of objects.
pub struct Neighbours {
    /// Each claim comes with the name of its reconciler.
    pub declared: Vec<(&'static str, Declared)>,
    pub rendered: Arc<dyn Rendered>,
}

pub struct ClaimQuery<'a> {
    pub catalog: &'a Snapshot,
    pub management: &'a dyn Management,
    pub namespace: &'a Namespace,
    /// The writer that asks, whose own claim is left out.
    pub asker: Signature,
    pub is_merged: bool,
    pub is_offered: &'a (dyn Fn(&Endpoint) -> bool + Sync),
}

/// The other writers of one namespace, for one run.
pub struct Neighbourhood<'a> {
    neighbours: &'a Neighbours,
    inquiry: ClaimQuery<'a>,
    declared: OnceLock<Vec<Claim>>,
    rendered: OnceCell<Vec<Claim>>,
}

impl Neighbours {
    pub fn of<'a, D>(
        &'a self,
        namespace: &'a Namespace,
        asker: Signature,
        context: &Context<'a, D>,
    ) -> Neighbourhood<'a> {
        let Context { catalog, management, is_offered, .. } = *context;
        let inquiry =
            ClaimQuery { catalog, management, namespace, asker, is_merged: context.origin.is_merged(), is_offered };
        Neighbourhood { neighbours: self, inquiry, declared: OnceLock::new(), rendered: OnceCell::new() }
    }
}

impl Neighbourhood<'_> {
    /// The claims that the namespace's own file makes.
    pub fn declared(&self) -> &[Claim] {
        self.declared.get_or_init(|| {
            // These look-ups are no part of the target's desired state.
            reads::note_unverifiable();
            let ClaimQuery { catalog, management, namespace, asker, .. } = &self.inquiry;
            let view = View::new(catalog);
            let is_on_cluster = |file: &Field<'_>| {
                let name = cluster_of(&view, *file).and_then(|cluster| cluster.name("name"));
                name.is_ok_and(|name| name == namespace.access.cluster)
            };
            let files = view.named(Schema::NAMESPACE, &namespace.name).into_iter().filter(is_on_cluster);
            let mut claims = Vec::new();
            for file in files {
                for (reconciler, claim_of) in &self.neighbours.declared {
                    let claim = claim_of(&view, file);
                    claims.push(if management.rules().is_on(reconciler) {
                        claim
                    } else {
                        claim.with_unknown_objects()
                    });
                }
            }
            claims.retain(|claim| !claim.signature.integrations.iter().any(|name| asker.integrations.contains(name)));
            claims
        })
    }

    pub async fn all(&self) -> Vec<&Claim> {
        let rendered = self.rendered.get_or_init(|| self.neighbours.rendered.claims(&self.inquiry)).await;
        self.declared().iter().chain(rendered).collect()
    }

    /// Of two writers that want an object which neither has yet, the one that the namespace's file names goes first.
    pub async fn ownership(&self, id: &Identity, live: Option<&ObjectMeta>, takes_over: bool) -> Ownership {
        let claimant = Claimant { signature: self.inquiry.asker.clone(), takes_over };
        let is_declared = claimant.signature.caller.is_none();
        let is_ours = live.is_some_and(|live| claimant.signature.is_on(live));
        let is_marked = live.is_some_and(|live| annotation(live, INTEGRATION).is_some());
        let others = if is_ours {
            Vec::new()
        } else if is_marked {
            self.all().await
        } else if is_declared {
            Vec::new()
        } else {
            self.declared().iter().collect()
        };
        claimant.ownership(id, live, &others)
    }
}
