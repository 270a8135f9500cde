//! The inputs of a rendering, and the values that are in neither repository: digests and generated parameters.

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Checkouts, Notes, generated::Generation, template, values::is_digest_parameter};
use crate::{
    clients::{kube::Kube, registry::Image, vault::Versions},
    framework::{Context, Origin},
    model::{Code, Commit, Finding},
    reconcilers::deploy::{
        images::Images,
        record::{Generated, Record, Row},
        saas::{Deploy, Entry},
        store::Stored,
    },
    redact::PLACEHOLDER,
};

pub struct RenderInputs<'a> {
    pub kube: &'a Kube,
    pub deploy: &'a Deploy,
    pub context: &'a Context<'a, Deploy>,
    /// The record is given only where trueup is the writer. It is empty before the first deploy.
    pub record: Option<&'a Record>,
    pub checkouts: &'a Checkouts<'a>,
    /// Without `images`, no registry is asked.
    pub images: Option<&'a Images<'a>>,
    pub versions: Versions,
    /// The generated values are read only if a template generates something.
    pub generated: OnceCell<Result<Stored<Generated>, Finding>>,
}

impl RenderInputs<'_> {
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
        let wanted_digests: Vec<_> =
            open.iter().map(|(name, _)| name.as_str()).filter(|name| is_digest_parameter(name)).collect();
        self.fill_digests(&wanted_digests, entry, commit, given, notes).await?;

        let expressions: Vec<_> = open.into_iter().filter_map(|(name, expression)| Some((name, expression?))).collect();
        let Some(record) = self.record else { return Ok(()) };
        if expressions.is_empty() {
            return Ok(());
        }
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
        let generation = Generation { kube, deploy, entry, commit, stored, is_new_deploy };
        notes.generated = generation.fill(template, &expressions, given, notes).await?;
        Ok(())
    }

    /// Gives the parameters in `names` the digest of the image that `REGISTRY_IMG` and `IMAGE_TAG` name.
    async fn fill_digests(
        &self,
        names: &[&str],
        entry: &Entry,
        commit: &Commit,
        given: &mut BTreeMap<String, String>,
        notes: &mut Notes,
    ) -> Result<(), Finding> {
        if names.is_empty() {
            return Ok(());
        }
        let Some(repository) = given.get("REGISTRY_IMG").cloned() else { return Ok(()) };
        let image = format!("{repository}:{}", given.get("IMAGE_TAG").map_or("latest", String::as_str));
        let Some(digest) = self.digest(&image, entry, commit, notes).await? else { return Ok(()) };
        // qontract-reconcile spells out Docker's defaults, and another spelling would restart the pods.
        let repository = Image::parse(&image).map_or(repository, |parsed| parsed.repository());
        for &name in names {
            let value = if name == "REPO_DIGEST" { format!("{repository}@{digest}") } else { digest.clone() };
            given.insert(name.into(), value);
        }
        // The record is not a Secret, so a secret in the image's name is hidden.
        notes.digests.insert(notes.mask.hide(&image), digest);
        Ok(())
    }

    /// The record's row for the release that is being rendered.
    fn recorded_row(&self, entry: &Entry, commit: &Commit) -> Option<&Row> {
        let record = self.record?;
        match entry.recorded {
            Some(_) => record.rows(&entry.key).iter().find(|row| row.commit == *commit && !row.rolled_back),
            None => record.current(&entry.key, commit, &entry.config_hash),
        }
    }

    /// A digest that is on record for this release is used again, so that a tag that has moved changes nothing.
    async fn digest(
        &self,
        image: &str,
        entry: &Entry,
        commit: &Commit,
        notes: &mut Notes,
    ) -> Result<Option<String>, Finding> {
        let row = self.recorded_row(entry, commit);
        if let Some(known) = row.and_then(|row| row.digests.get(&notes.mask.hide(image))) {
            return Ok(Some(known.clone()));
        }
        let Some(images) = self.images else { return Ok(None) };
        if notes.mask.is_unknown(image) {
            return Ok(None);
        }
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
