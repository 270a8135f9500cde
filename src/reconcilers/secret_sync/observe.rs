//! Reads the namespace, and each entry's Secret and source. An entry that cannot be read fails alone.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, ObjectMeta};
use secrecy::ExposeSecret;
use tokio::process::Command;

use super::{
    NAMESPACE_MISSING, SecretSync,
    desired::{self, Desired, Entry, Source, VaultEntry},
    external::Resource,
    needs::Workloads,
    outputs, plan, wanted,
};
use crate::{
    clients::{
        kube::KubeError,
        vault::{Values, VaultError},
    },
    model::{Code, Finding},
    program::{self, Limits, Stopped},
    reconcile::Origin,
};

pub struct Observed {
    pub now: Timestamp,
    /// Every Secret of the namespace.
    pub listed: Vec<ObjectMeta>,
    /// One for each entry, in order.
    pub entries: Vec<Result<Seen, Finding>>,
    pub workloads: Workloads,
}

pub struct Seen {
    pub live: Option<Secret>,
    /// The entry in Vault. Only a resource's may be absent.
    pub stored: Option<Values>,
    /// What a module run has left, and is still to be handed over.
    pub fresh: Option<Fresh>,
}

pub struct Fresh {
    pub outputs: Values,
    pub left_out: Vec<String>,
    pub secret: ObjectMeta,
}

impl SecretSync {
    pub(super) async fn read_world(&self, want: &Desired, origin: &Origin<'_, Desired>) -> Result<Observed, Finding> {
        let namespace = &want.namespace;
        let listed =
            self.secrets(namespace, |api| async move { api.list_metadata(&ListParams::default()).await }).await;
        let may_be_missing =
            listed.as_ref().map_or_else(|error| error.code() == Some(403), |list| list.items.is_empty());
        let unread = |error: KubeError| error.finding("read the namespace", &namespace.access);
        if may_be_missing && self.kube.lacks_namespace(&namespace.access, &namespace.name).await.map_err(unread)? {
            return Err(NAMESPACE_MISSING
                .finding(format!("cluster `{}` has no namespace `{}` yet", namespace.access.cluster, namespace.name)));
        }
        let listed = listed.map_err(|error| error.finding("list the Secrets", &namespace.access))?;
        let listed: Vec<ObjectMeta> = listed.into_iter().map(|secret| secret.metadata).collect();

        let reads: Vec<_> =
            want.entries.iter().map(|entry| self.read_entry(namespace, entry, &listed, origin).boxed()).collect();
        let entries = stream::iter(reads).buffered(8).collect().await;
        let mut have = Observed { now: Timestamp::now(), listed, entries, workloads: Ok(Vec::new()) };
        if plan::takes_keys_away(want, &have) {
            have.workloads = self.live_workloads(namespace).await;
        }
        Ok(have)
    }

    async fn read_entry(
        &self,
        namespace: &desired::Namespace,
        entry: &Entry,
        listed: &[ObjectMeta],
        origin: &Origin<'_, Desired>,
    ) -> Result<Seen, Finding> {
        if !origin.vouches(|trusted| trusted.entries.iter().any(|known| known.source.vouches_for(&entry.source))) {
            let why = "the trusted revision does not give this namespace its source, so it is not read";
            return Err(Code::NOT_READ.finding(format!("Secret `{}`: {why}", entry.name)));
        }
        let exists = listed.iter().any(|meta| meta.name.as_deref() == Some(&entry.name));
        let live = if exists { self.secret(namespace, &entry.name).await? } else { None };
        let (stored, fresh) = match &entry.source {
            Source::Vault(source) => (Some(self.read_vault_entry(entry, source).await?), None),
            Source::External(resource) => self.read_resource(entry, resource).await?,
        };
        Ok(Seen { live, stored, fresh })
    }

    async fn read_vault_entry(&self, entry: &Entry, source: &VaultEntry) -> Result<Values, Finding> {
        let values =
            self.vault.read(&source.path, source.version).await.map_err(|error| vault_finding(entry, &error))?;
        if let Some(key) = &source.alertmanager_key {
            let config = wanted::alertmanager_config(entry, key, &values)?;
            if !amtool_accepts(&config).await? {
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
        let Some(Secret { data: Some(data), metadata, .. }) =
            output_secret.filter(|secret| secret.data.iter().flatten().next().is_some())
        else {
            return Ok((stored, None));
        };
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

/// What it prints can quote the configuration, and so is not passed on.
async fn amtool_accepts(config: &[u8]) -> Result<bool, Finding> {
    const LIMITS: Limits =
        Limits { time: Duration::from_secs(30), grace: Duration::ZERO, output_bytes: 1 << 20, memory_bytes: None };
    let unchecked = |cause: Stopped| {
        Code::UNREACHABLE
            .finding(format!("the Alertmanager configuration is not checked: amtool {cause}"))
            .help("put amtool on PATH")
    };
    let folder = program::private_folder().map_err(|error| unchecked(error.into()))?;
    std::fs::write(folder.path().join("alertmanager.yml"), config).map_err(|error| unchecked(error.into()))?;
    let mut amtool = Command::new("amtool");
    amtool
        .args(["check-config", "alertmanager.yml"])
        .current_dir(&folder)
        .env_clear()
        .envs(program::variables(|name| name == "PATH"));
    Ok(program::run(&mut amtool, LIMITS, folder).await.map_err(unchecked)?.status.success())
}
