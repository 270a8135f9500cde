//! Keeps a namespace's objects equal to the files and templates under `resources/` that its entries name.
//!
//! ```text
//! entry ─▶ render (Jinja, Vault) ─▶ rules ─▶ the framework's set of objects
//! ```

mod alertmanager;
mod certificate;
mod desired;
mod entry;
mod render;
mod rules;
mod secrets;

use std::sync::Arc;

use tokio::{runtime::Handle, task::spawn_blocking};

pub use self::desired::claim;
use self::{desired::Desired, entry::Provider, render::Rendered, rules::Rules, secrets::Secrets};
use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    clients::vault::Vault,
    framework::{
        Context, Info, NotRunnable, PodReplacement, Topic,
        objects::{Declared, Member, ObjectSet, Rendering},
    },
    k8s::ownership::Signature,
    model::{Code, Finding},
};

pub struct Resources {
    pub vault: Arc<Vault>,
    /// The claim of secret-sync, whose Secrets no entry may give.
    pub synced: Declared,
}

impl Resources {
    /// Unmerged data reads Vault only through an entry that the trusted revision has as it is.
    async fn render_entries(&self, want: &Desired, context: &Context<'_, Desired>) -> Result<Vec<Rendered>, Finding> {
        let entries: Vec<_> = want
            .entries
            .iter()
            .map(|entry| (entry.clone(), context.origin.is_trusted(|trusted| trusted.entries.contains(entry))))
            .collect();
        let vault = self.vault.clone();
        let runtime = Handle::current();
        let undone = context.options.held_versions().vault.clone();
        let render_one = move |(entry, may_read)| match Rendered::with_placeholders(&entry) {
            outline if outline.is_unread && may_read => {
                outline.with_secrets(|nameable| Secrets::real(vault.clone(), runtime.clone(), nameable, undone.clone()))
            }
            whole => whole,
        };
        let render_all = || entries.into_iter().map(render_one).collect();
        let span = tracing::Span::current();
        let notes = crate::reads::Notes::current();
        let rendering = spawn_blocking(move || span.in_scope(|| notes.in_scope(render_all)));
        let rendered = if want.vault_names.is_empty() {
            rendering.await
        } else {
            crate::slots::waiting_for("Vault, for templates", rendering).await
        };
        rendered.map_err(|_| Code::INTERNAL_ERROR.finding("trueup hit a bug while rendering this target"))
    }
}

impl ObjectSet for Resources {
    type Desired = Desired;

    fn info(&self) -> Info {
        Info {
            follows_vault: true,
            to_delete: "set `openshiftResources: []`, or `delete: true` on the namespace",
            reads_resources: true,
            replaces_pods: PodReplacement::Unjudged,
            ..Info::new("resources", Schema::NAMESPACE)
        }
    }

    fn signature() -> Signature {
        Provider::signature()
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        if desired::is_target(view, file) { Ok(vec![namespace::target_name(view, file)?]) } else { Ok(Vec::new()) }
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Desired, NotRunnable> {
        Desired::read(view, file, &self.synced)
    }

    fn topics(want: &Desired) -> Vec<Topic> {
        want.vault_names.iter().map(|path| Topic::vault(path)).collect()
    }

    async fn render(&self, want: &Desired, context: &Context<'_, Desired>) -> Result<Rendering, Finding> {
        let rendered = self.render_entries(want, context).await?;
        let (sound, findings) = Rules { parts: &want.scope.parts, synced: &want.synced }.sound(&rendered);
        let is_whole = rendered.iter().all(|one| one.outcome.is_ok());
        let mut rendering = Rendering { findings, is_whole, ..Rendering::default() };
        for one in &rendered {
            rendering.mask.join(one.mask.clone());
            rendering.facts.vault_versions.extend(one.versions.clone());
        }
        for Rendered { entry, outcome, is_unread, .. } in sound {
            let Ok(object) = outcome.clone() else { continue };
            if !is_unread
                && let Some(key) = &entry.alertmanager_key
                && let Err(fault) = alertmanager::check(&object, key).await
            {
                rendering.findings.push(fault);
                continue;
            }
            rendering.members.push(Member { object, integration: entry.provider.integration(), is_unread: *is_unread });
        }
        Ok(rendering)
    }
}
