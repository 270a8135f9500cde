//! Reads the namespace, and each entry's Secret and source. An entry that cannot be read fails alone.

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use secrecy::ExposeSecret;

use super::{
    Kind, SecretSync,
    desired::Desired,
    entry::{Entry, Resource, Source, VaultEntry},
    marks, outputs,
    plan::{self, Fresh, Observed, Seen},
    wanted,
};
use crate::{
    clients::{
        amtool,
        kube::{KubeError, Namespace},
        vault::{Values, VaultError, Versions},
    },
    framework::{Context, objects::Leftovers},
    k8s::{object::Identity, workloads},
    model::{Code, Finding},
};

const READS_AT_ONCE: usize = 8;

impl SecretSync {
    async fn secret(&self, namespace: &Namespace, name: &str) -> Result<Option<Secret>, Finding> {
        let unread = |error: KubeError| error.finding(&format!("read Secret `{name}`"), &namespace.access);
        let found = self.kube.object(&namespace.access, &Kind::SECRET.into(), &namespace.name, name).await;
        let decoded = found.map_err(unread)?.map(serde_json::from_value).transpose();
        decoded.map_err(|error| unread(kube::Error::SerdeError(error).into()))
    }

    pub(super) async fn read_world(&self, want: &Desired, context: &Context<'_, Desired>) -> Result<Observed, Finding> {
        let namespace = &want.namespace;
        let listed = self.kube.metadata(&namespace.access, &Kind::SECRET.into(), &namespace.name).await;
        let may_be_missing = match &listed {
            Ok(secrets) => secrets.is_empty(),
            Err(error) => error.code() == Some(403),
        };
        let unread = |error: KubeError| error.finding("read the namespace", &namespace.access);
        if may_be_missing && self.kube.lacks_namespace(&namespace.access, &namespace.name).await.map_err(unread)? {
            return Err(self.absent_source(want).await.unwrap_or_else(|| namespace.missing()));
        }
        let listed = listed.map_err(|error| error.finding("list the Secrets", &namespace.access))?;

        let versions = Versions::undoing(context.options.held_versions().vault.clone());
        let reads: Vec<_> = want
            .entries
            .iter()
            .map(|entry| self.read_entry(namespace, entry, &listed, context, &versions).boxed())
            .collect();
        let entries = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        let versions = versions.newest();
        let neighbourhood = self.neighbours.of(namespace, marks::signature(), context);
        let leftovers = Leftovers::among(&neighbourhood, plan::unnamed(want, &listed)).await;
        let now = Timestamp::now();
        let mut have = Observed { now, versions, listed, leftovers, entries, workloads: Ok(Vec::new()) };
        if plan::takes_keys_away(want, &have) {
            have.workloads = workloads::live(&self.kube, namespace).await;
        }
        Ok(have)
    }

    /// Finds an entry whose source Vault lacks, so that a misspelt path is reported before a new namespace exists. No
    /// value is read.
    async fn absent_source(&self, want: &Desired) -> Option<Finding> {
        for entry in &want.entries {
            let Source::Vault(VaultEntry { path, version, .. }) = &entry.source else { continue };
            let absent = match self.vault.newest_version(path).await.map(|newest| newest.map(|newest| newest.number)) {
                Ok(Some(newest)) if let Some(version) = version.filter(|version| newest > 0 && *version > newest) => {
                    VaultError::Absent(format!("version {version} of `{path}`"))
                }
                Err(error @ VaultError::Absent(_)) => error,
                _ => continue,
            };
            return Some(vault_finding(entry, &absent).at(&entry.place));
        }
        None
    }

    async fn read_entry(
        &self,
        namespace: &Namespace,
        entry: &Entry,
        listed: &[ObjectMeta],
        context: &Context<'_, Desired>,
        versions: &Versions,
    ) -> Result<Seen, Finding> {
        let has_same_source =
            |trusted: &Desired| trusted.entries.iter().any(|known| known.source.vouches_for(&entry.source));
        if !context.origin.is_trusted(has_same_source) {
            let why = "the trusted revision does not give this namespace its source, so it is not read";
            return Err(Code::NOT_READ.finding(format!("Secret `{}`: {why}", entry.name)));
        }
        let exists = listed.iter().any(|meta| meta.name.as_deref() == Some(&entry.name));
        let live = if exists { self.secret(namespace, &entry.name).await? } else { None };
        let (stored, fresh) = match &entry.source {
            Source::Vault(source) => (Some(self.read_vault_entry(entry, source, versions).await?), None),
            Source::External(resource) => self.read_resource(entry, resource).await?,
        };
        let neighbourhood = self.neighbours.of(namespace, marks::signature_of(entry), context);
        let id = Identity::core("Secret", &entry.name);
        let ownership = neighbourhood.ownership(&id, live.as_ref().map(|live| &live.metadata), false).await;
        Ok(Seen { live, ownership, stored, fresh })
    }

    async fn read_vault_entry(
        &self,
        entry: &Entry,
        source: &VaultEntry,
        versions: &Versions,
    ) -> Result<Values, Finding> {
        let values = self
            .vault
            .follow(&source.path, source.version, versions)
            .await
            .map_err(|error| vault_finding(entry, &error))?;
        if let Some(key) = &source.alertmanager_key {
            let config = wanted::alertmanager_config(entry, key, &values)?;
            if !amtool::accepts(&config).await? {
                return Err(wanted::invalid(entry, &format!("`amtool check-config` refuses its key `{key}`")));
            }
        }
        Ok(values)
    }

    async fn read_resource(
        &self,
        entry: &Entry,
        resource: &Resource,
    ) -> Result<(Option<Values>, Option<Fresh>), Finding> {
        let output_secret = match &resource.module_run {
            Some(run) => self.secret(&run.workers, &run.output_secret).await?,
            None => None,
        };
        let stored =
            self.vault.read_if_present(&resource.stored_path).await.map_err(|error| vault_finding(entry, &error))?;
        let Some(Secret { data: Some(data), metadata, .. }) = output_secret else { return Ok((stored, None)) };
        if data.is_empty() {
            return Ok((stored, None));
        }
        let mut outputs = outputs::read(&data, resource, stored.as_ref(), &self.reference_prefixes)?;
        for (name, reference) in outputs.references {
            let value = self.vault.field(&reference).await.map_err(|error| vault_finding(entry, &error))?;
            outputs.values.0.insert(name, value.expose_secret().into());
        }
        Ok((stored, Some(Fresh { outputs: outputs.values, left_out: outputs.left_out, secret: metadata })))
    }
}

fn vault_finding(entry: &Entry, error: &VaultError) -> Finding {
    error.finding(format_args!("Secret `{}`", entry.name))
}
