//! What the other saas files want of a namespace, so that an object which moves between writers changes hands.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use super::{
    ownership,
    render::{RenderInputs, Renderer},
    saas::{self, Deploy},
};
use crate::{
    appdata::Managed,
    catalog::{Field, Schema, Switches, View},
    clients::kube::{KindName, Kube},
    framework::{
        Context, Endpoint, NotRunnable, Origin,
        objects::{ClaimQuery, Rendered},
    },
    k8s::ownership::{Claim, Signature},
};

const RENDERINGS_AT_ONCE: usize = 4;

pub struct SaasClaims {
    pub kube: Arc<Kube>,
    pub renderer: Arc<Renderer>,
}

impl Rendered for SaasClaims {
    fn claims<'a>(&'a self, inquiry: &'a ClaimQuery<'a>) -> BoxFuture<'a, Vec<Claim>> {
        let completed =
            read_all(inquiry).into_iter().map(|(claim, deploy)| self.complete(claim, deploy, inquiry).boxed());
        stream::iter(Vec::from_iter(completed)).buffered(RENDERINGS_AT_ONCE).collect().boxed()
    }
}

impl SaasClaims {
    /// Adds the objects that `deploy` renders to its claim.
    ///
    /// Only their names matter, so secrets are rendered as placeholders and no registry is asked.
    async fn complete(&self, mut claim: Claim, deploy: Option<Deploy>, inquiry: &ClaimQuery<'_>) -> Claim {
        let Some(deploy) = deploy else { return claim };
        let may_be_fetched = |endpoint: Endpoint| (inquiry.is_offered)(&endpoint) && self.renderer.may_dial(&endpoint);
        let remotes = deploy.entries.iter().map(|entry| entry.source.remote.clone());
        if !remotes.map(Endpoint::Repository).all(may_be_fetched) {
            claim.undecided.clone_from(&deploy.managed.types);
            return claim;
        }
        let context = Context {
            catalog: inquiry.catalog,
            management: inquiry.management,
            origin: Origin::Unmerged(inquiry.is_merged.then_some(&deploy)),
            is_dry_run: true,
            is_offered: inquiry.is_offered,
            options: Default::default(),
        };
        let inputs = RenderInputs {
            kube: &self.kube,
            deploy: &deploy,
            context: &context,
            record: None,
            checkouts: &self.renderer.mirrors.for_run(&deploy, &context, None),
            images: None,
            versions: Default::default(),
            generated: Default::default(),
        };
        let rendering = self.renderer.render(&inputs).await;
        let whole = rendering.entries.iter().filter(|entry| entry.is_whole).count();
        if whole < deploy.entries.len() || !deploy.faults.is_empty() {
            claim.undecided.clone_from(&deploy.managed.types);
        }
        for (_, object) in rendering.objects {
            if rendering.mask.is_unknown(&object.id.name) {
                claim.undecided.push(KindName::parse(&object.id.kind));
            } else if deploy.managed.includes(&object.id) {
                claim.objects.insert(object.id);
            }
        }
        claim.is_complete = claim.undecided.is_empty() && deploy.disabled.is_empty();
        claim
    }
}

/// Returns a claim for each saas file that is in use, with the target that must be rendered to complete the claim.
fn read_all(inquiry: &ClaimQuery<'_>) -> Vec<(Claim, Option<Deploy>)> {
    let view = View::new(inquiry.catalog);
    let home = format!("{}/{}", inquiry.namespace.access.cluster, inquiry.namespace.name);
    let files = view.all(Schema::SAAS_FILE).unwrap_or_default().into_iter();
    let in_use = files.filter(|file| file.or_default("deprecated") != Ok(true));
    let mut all: Vec<_> = in_use.filter_map(|file| read(&view, file, &home, inquiry)).collect();
    // An object whose saas file cannot be read is not abandoned.
    if view.unreadable(Schema::SAAS_FILE).next().is_some() {
        let signature = Signature { integrations: vec![ownership::INTEGRATION.name], caller: None };
        all.push((Claim { signature, writer: "a saas file that cannot be read".into(), ..Claim::default() }, None));
    }
    all
}

fn read<'a>(view: &View<'a>, file: Field<'a>, home: &str, inquiry: &ClaimQuery<'_>) -> Option<(Claim, Option<Deploy>)> {
    let name = file.name("name").ok()?;
    if inquiry.asker.caller.as_ref() == Some(&name) {
        return None;
    }
    let claim =
        Claim { signature: ownership::signature(&name), writer: ownership::described(&name), ..Claim::default() };
    let (landing, faults) = saas::entries_in(view, file, home);
    if landing.is_empty() {
        return Some((Claim { is_complete: faults.is_empty(), ..claim }, None));
    }
    let target = format!("{home}/{name}");
    let is_handed_over = inquiry.management.rules().ruling(ownership::DEPLOY, &target).hands_over_saas_file();
    view.replace_switches(if is_handed_over { Switches::all_ignored_with_entries() } else { Switches::all_ignored() });
    match Deploy::read(view, file, &target) {
        Ok(deploy) => Some((claim, Some(deploy))),
        Err(NotRunnable::Disabled(_)) => Some((claim, None)),
        Err(NotRunnable::Faulty(_)) => {
            let undecided = Managed::read(file).map(|managed| managed.types).unwrap_or_default();
            Some((Claim { undecided, ..claim }, None))
        }
    }
}
