//! Renders a namespace's entries, and asks the cluster about each object.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{claim::EntryClaim, desired::Desired, render::Rendered, rules::Rules, secrets::Secrets};
use crate::{
    clients::{
        amtool,
        kube::{Discovery, Kube, KubeError},
        vault::Vault,
    },
    framework::Origin,
    k8s::{
        dry_run::{DryRunContext, DryRunResult},
        object::Object,
        prune::{Candidate, Reach, candidates},
    },
    model::{Code, Finding, decode_base64},
    redact::Mask,
};

const AT_ONCE: usize = 8;

pub struct Observer {
    pub kube: Arc<Kube>,
    pub vault: Arc<Vault>,
}

#[derive(Default)]
pub struct Observed {
    pub results: Vec<(Arc<Object>, DryRunResult)>,
    pub leftovers: Vec<Candidate>,
    pub findings: Vec<Finding>,
    pub mask: Mask,
    pub facts: crate::model::Facts,
}

impl Observer {
    pub async fn read_world(&self, want: &Desired, origin: &Origin<'_, Desired>) -> Result<Observed, Finding> {
        let (namespace, rendered) = (&want.namespace, self.render(want, origin).await?);
        let (sound, findings) = Rules { managed: &want.managed, synced: &want.synced }.sound(&rendered);
        let mut have = Observed { findings, ..Observed::default() };
        rendered.iter().for_each(|one| have.mask.join(one.mask.clone()));
        have.facts.vault_versions = rendered.iter().flat_map(|one| one.versions.clone()).collect();
        let objects: Vec<&Object> = sound.iter().flat_map(|one| one.outcome.as_deref()).collect();
        let (discovery, lacks_namespace) = tokio::try_join!(
            self.kube.discovery(&namespace.access, |known| known
                .serves_all(objects.iter().map(|object| (&*object.api_version, &*object.id.kind)))),
            self.kube.lacks_namespace(&namespace.access, &namespace.name)
        )
        .map_err(|error: KubeError| error.finding("look at the namespace", &namespace.access))?;
        if lacks_namespace {
            have.findings.push(namespace.missing());
            return Ok(have);
        }

        let ask = async |one: &Rendered, object: &Arc<Object>| {
            let claim = &EntryClaim { want, provider: one.entry.provider };
            let cluster = DryRunContext {
                kube: &self.kube,
                namespace,
                claim,
                discovery: &discovery,
                objects: objects.clone(),
                lacks_namespace,
                mask: &have.mask,
            };
            (object.clone(), result(&cluster, one, object).await)
        };
        let asked: Vec<_> = sound.iter().filter_map(|one| Some(ask(one, one.outcome.as_ref().ok()?).boxed())).collect();
        let (results, leftovers) =
            tokio::join!(stream::iter(asked).buffered(AT_ONCE).collect(), self.leftovers(want, &discovery));
        have.results = results;
        match leftovers {
            // An entry that gave no object may be the one that wants it.
            Ok(mut leftovers) if rendered.iter().all(|one| one.outcome.is_ok()) => {
                leftovers.retain(|live| objects.iter().all(|object| object.id != live.id));
                have.leftovers = leftovers;
            }
            other => have.findings.extend(other.err()),
        }
        Ok(have)
    }

    /// Unmerged data reads Vault only through an entry that the trusted revision has as it is.
    async fn render(&self, want: &Desired, origin: &Origin<'_, Desired>) -> Result<Vec<Rendered>, Finding> {
        let entries: Vec<_> = want
            .entries
            .iter()
            .map(|entry| (entry.clone(), origin.vouches(|trusted| trusted.entries.contains(entry))))
            .collect();
        let (vault, runtime, span) = (self.vault.clone(), Handle::current(), tracing::Span::current());
        let one = move |(entry, may_read)| match Rendered::with_placeholders(&entry) {
            outline if outline.is_unread && may_read => {
                outline.with_secrets(|nameable| Secrets::real(vault.clone(), runtime.clone(), nameable))
            }
            whole => whole,
        };
        let (notes, all) = (crate::reads::Notes::current(), || entries.into_iter().map(one).collect());
        let rendered = spawn_blocking(move || span.in_scope(|| notes.in_scope(all))).await;
        rendered.map_err(|_| Code::INTERNAL_ERROR.finding("trueup hit a bug while rendering this target"))
    }

    async fn leftovers(&self, want: &Desired, discovery: &Discovery) -> Result<Vec<Candidate>, Finding> {
        let mut found = Vec::new();
        for (provider, managed) in &want.managed {
            let (kinds, mut ambiguities) = managed.kinds(discovery);
            ambiguities.pop().map_or(Ok(()), Err)?;
            let lists = kinds.into_iter().filter_map(|resource| {
                let reach = if resource.is_namespaced {
                    Reach::All
                } else {
                    Reach::Named(managed.names_of(&resource.group, &resource.kind)?)
                };
                Some(candidates(&self.kube, &want.namespace, resource, reach))
            });
            let claim = EntryClaim { want, provider: *provider };
            found.extend(
                futures::future::try_join_all(lists)
                    .await?
                    .into_iter()
                    .flatten()
                    .filter(|live| claim.is_leftover(live)),
            );
        }
        Ok(found)
    }
}

async fn result(cluster: &DryRunContext<'_>, one: &Rendered, object: &Arc<Object>) -> DryRunResult {
    let refused = |finding| DryRunResult { findings: vec![finding], ..DryRunResult::default() };
    if let Some(fault) = object.misplacement(&cluster.namespace.name).filter(|_| cluster.is_namespaced(object)) {
        refused(fault)
    } else if one.is_unread {
        cluster.without_dry_run(object).await
    } else if let Some(key) = &one.entry.alertmanager_key
        && let Err(fault) = check_alertmanager(object, key).await
    {
        refused(fault)
    } else {
        cluster.result(object).await
    }
}

async fn check_alertmanager(object: &Object, key: &str) -> Result<(), Finding> {
    let [plain, data] = ["stringData", "data"].map(|field| object.body[field][key].as_str());
    let config = match data {
        Some(encoded) if plain.is_none() && object.id.is_core("Secret") => decode_base64(encoded),
        _ => plain.or(data).map(Vec::from),
    };
    let invalid = |why: String| object.finding(Code::INVALID_OBJECT, why);
    match amtool::accepts(&config.ok_or_else(|| invalid(format!("has no key `{key}` for Alertmanager")))?).await? {
        true => Ok(()),
        false => Err(invalid(format!("has a key `{key}` that `amtool check-config` refuses"))),
    }
}
