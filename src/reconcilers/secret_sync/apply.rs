//! The writes. Each is conditional on what was read, so none undoes a change that it has not seen.

use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};

use super::{INVALID_SECRET, NAMESPACE_MISSING, SecretSync, desired::Namespace, plan::Change};
use crate::{
    clients::kube::{KubeError, unless_absent},
    model::{Finding, Verb},
};

pub fn by_trueup(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some("trueup".into()) }
}

impl SecretSync {
    pub(super) async fn make(&self, namespace: &Namespace, change: &Change) -> Result<Vec<Finding>, Finding> {
        match change {
            Change::Store { path, values } => {
                self.vault.write(path, values).await.map_err(|error| error.finding("cannot store the outputs"))?;
            }
            Change::Create(secret) => self.create(namespace, secret, false).await.map_err(refusal(
                Verb::Create,
                namespace,
                &secret.metadata,
            ))?,
            Change::Update(secret) => self.update(namespace, secret).await?,
            Change::Replace(secret) => {
                self.replace(namespace, secret).await.map_err(refusal(Verb::Replace, namespace, &secret.metadata))?
            }
            Change::Delete { namespace, secret } => {
                self.delete(namespace, secret).await.map_err(refusal(Verb::Delete, namespace, secret))?
            }
            Change::Unread => {}
            Change::Restart(name) => return self.restart_users(namespace, name).await,
        }
        Ok(Vec::new())
    }

    pub(super) async fn update(&self, namespace: &Namespace, secret: &Secret) -> Result<(), Finding> {
        let name = secret.metadata.name.as_deref().unwrap_or_default();
        let written =
            self.secrets(namespace, |api| async move { api.replace(name, &by_trueup(false), secret).await }).await;
        written.map(drop).map_err(refusal(Verb::Update, namespace, &secret.metadata))
    }

    async fn create(&self, namespace: &Namespace, secret: &Secret, dry_run: bool) -> Result<(), KubeError> {
        self.secrets(namespace, |api| async move { api.create(&by_trueup(dry_run), secret).await }).await.map(drop)
    }

    async fn replace(&self, namespace: &Namespace, secret: &Secret) -> Result<(), KubeError> {
        let ObjectMeta { name, labels, annotations, owner_references, .. } = secret.metadata.clone();
        let successor = Secret {
            metadata: ObjectMeta { name, labels, annotations, owner_references, ..ObjectMeta::default() },
            ..secret.clone()
        };
        // The server validates and admits before it finds that the name is taken.
        match self.create(namespace, &successor, true).await {
            Err(error) if error.code() != Some(409) => return Err(error),
            _ => self.delete(namespace, &secret.metadata).await?,
        }
        self.create(namespace, &successor, false).await
    }

    async fn delete(&self, namespace: &Namespace, secret: &ObjectMeta) -> Result<(), KubeError> {
        let name = secret.name.as_deref().unwrap_or_default();
        let as_read = &DeleteParams::default().preconditions(Preconditions {
            uid: secret.uid.clone(),
            resource_version: secret.resource_version.clone(),
        });
        unless_absent(self.secrets(namespace, |api| async move { api.delete(name, as_read).await }).await).map(drop)
    }
}

fn refusal(verb: Verb, namespace: &Namespace, secret: &ObjectMeta) -> impl FnOnce(KubeError) -> Finding {
    move |error| {
        let name = secret.name.as_deref().unwrap_or_default();
        match error.code() {
            Some(404) if verb == Verb::Create => {
                NAMESPACE_MISSING.finding(format!("there is no namespace `{}` for Secret `{name}` yet", namespace.name))
            }
            Some(400 | 413 | 422) if verb != Verb::Delete => {
                INVALID_SECRET.finding(format!("Secret `{name}`: the cluster refuses it: {error}"))
            }
            _ => error.finding(&format!("{verb} Secret `{name}`"), &namespace.access),
        }
    }
}
