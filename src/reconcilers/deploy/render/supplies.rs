//! What a rendering needs that is in neither repository: digests and generated values.

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Checkouts, Notes, generated::Generation, template};
use crate::{
    clients::{kube::Kube, registry::Image},
    framework::{Context, Origin},
    model::{Code, Commit, Finding},
    reconcilers::deploy::{
        images::Images,
        record::{Generated, Record},
        saas::{Deploy, Entry},
        store::Stored,
    },
    redact::PLACEHOLDER,
};

pub struct Supplies<'a> {
    pub kube: &'a Kube,
    pub deploy: &'a Deploy,
    pub context: &'a Context<'a, Deploy>,
    /// Set where trueup is the writer, and empty before its first deploy.
    pub record: Option<&'a Record>,
    pub checkouts: &'a Checkouts<'a>,
    /// Set where registries are asked.
    pub images: Option<&'a Images<'a>>,
    pub versions: crate::clients::vault::Versions,
    /// Read only if a template generates something.
    pub generated: OnceCell<Result<Stored<Generated>, Finding>>,
}

impl Supplies<'_> {
    /// Gives values to the parameters that qontract-reconcile or `oc process` would fill.
    pub(super) async fn complete(
        &self,
        template: &Value,
        entry: &Entry,
        commit: &Commit,
        given: &mut BTreeMap<String, String>,
        notes: &mut Notes,
    ) -> Result<(), Finding> {
        let open = template::open_parameters(template, given);
        let declared: Vec<_> = open
            .iter()
            .map(|(name, _)| name)
            .filter(|name| matches!(&***name, "IMAGE_DIGEST" | "REPO_DIGEST"))
            .collect();
        if let Some(repository) = given.get("REGISTRY_IMG").filter(|_| !declared.is_empty()).cloned() {
            let image = format!("{repository}:{}", given.get("IMAGE_TAG").map_or("latest", String::as_str));
            if let Some(digest) = self.digest(&image, entry, commit, notes).await? {
                // qontract-reconcile spells out Docker's defaults, and another spelling would restart the pods.
                let repository = Image::parse(&image).map_or(repository, |parsed| parsed.repository());
                for name in declared {
                    given.insert(
                        name.clone(),
                        if name == "REPO_DIGEST" { format!("{repository}@{digest}") } else { digest.clone() },
                    );
                }
                // The record is no Secret.
                notes.digests.insert(notes.mask.hide(&image), digest);
            }
        }

        let expressions: Vec<_> = open.into_iter().filter_map(|(name, expression)| Some((name, expression?))).collect();
        let Some(record) = self.record.filter(|_| !expressions.is_empty()) else { return Ok(()) };
        if matches!(self.context.origin, Origin::Unmerged(_)) {
            notes.mask.has_placeholders = true;
            given.extend(expressions.into_iter().map(|(name, _)| (name, PLACEHOLDER.into())));
            return Ok(());
        }
        let Self { kube, deploy, .. } = self;
        let stored = self.generated.get_or_init(|| Stored::read(kube, &deploy.namespace, &deploy.name)).await;
        let stored = stored.as_ref().map_err(Finding::clone)?.content.as_ref().and_then(|all| all.get(&entry.key));
        let is_new_deploy =
            !record.rows(&entry.key).is_empty() && record.current(&entry.key, commit, &entry.config_hash).is_none();
        notes.generated = Generation { kube, deploy, entry, commit, stored, is_new_deploy }
            .fill(template, &expressions, given, notes)
            .await?;
        Ok(())
    }

    /// The record's, while it is of this deploy, so that a tag that has moved changes nothing.
    async fn digest(
        &self,
        image: &str,
        entry: &Entry,
        commit: &Commit,
        notes: &mut Notes,
    ) -> Result<Option<String>, Finding> {
        let row = self.record.and_then(|record| match entry.recorded {
            Some(_) => record.rows(&entry.key).iter().find(|row| row.commit == *commit && !row.rolled_back),
            None => record.current(&entry.key, commit, &entry.config_hash),
        });
        if let Some(known) = row.and_then(|row| row.digests.get(&notes.mask.hide(image))) {
            return Ok(Some(known.clone()));
        }
        let Some(images) = self.images.filter(|_| !notes.mask.is_unknown(image)) else { return Ok(None) };
        if !self.deploy.image_patterns.iter().any(|pattern| image.starts_with(&**pattern)) {
            return Err(Code::IMAGE_NOT_ALLOWED
                .finding(format!("`REGISTRY_IMG` gives `{image}`, which starts with none of `imagePatterns`")));
        }
        match images.digest(image, entry.reference().is_branch()).await {
            Ok(digest) if digest.split_once(':').is_some_and(|(_, sum)| hex::decode(sum).is_ok()) => Ok(Some(digest)),
            Ok(_) => Err(Code::UNREACHABLE.finding(format!("the registry gives no digest for `{image}`"))),
            Err(unchecked) if Code::NOT_READ.is_of(&unchecked) => {
                notes.findings.push(unchecked);
                Ok(None)
            }
            Err(fault) => Err(fault),
        }
    }
}
