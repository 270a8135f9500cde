//! The writes. Each is conditional on what was read, so none undoes a change that it has not seen.

use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::json;

use super::{Code, SecretSync, plan::Change};
use crate::{
    clients::kube::{Kind, KubeError, Namespace},
    k8s::{
        pod::Store,
        restart,
        write::{Permit, Write, Writer},
    },
    model::{Finding, Verb},
};

impl SecretSync {
    pub(super) async fn make(&self, own: &Namespace, change: &Change, permit: Permit) -> Result<Vec<Finding>, Finding> {
        let namespace = if let Change::Delete { namespace, .. } = change { namespace } else { own };
        let (writer, secrets) =
            (Writer::real(&self.kube, namespace, permit).reporting_as("secret-sync"), &Kind::SECRET.into());
        let (verb, secret, outcome) = match change {
            Change::Store { path, values } => {
                self.vault.write(path, values).await.map_err(|error| error.finding("cannot store the outputs"))?;
                return Ok(Vec::new());
            }
            Change::Unread => return Ok(Vec::new()),
            Change::Restart(name) => return restart::users_of(writer, Store::Secret, name, &[]).await,
            Change::Create(secret) => {
                (Verb::Create, &secret.metadata, writer.make(secrets, &Write::Create(json!(secret))).await.map(drop))
            }
            Change::Update(secret) => {
                (Verb::Update, &secret.metadata, writer.make(secrets, &Write::Put(json!(secret))).await.map(drop))
            }
            Change::Replace(secret) => {
                let deletion = Write::delete_unchanged(&secret.metadata);
                (Verb::Replace, &secret.metadata, writer.replace(secrets, &deletion, json!(successor(secret))).await)
            }
            Change::Delete { secret, .. } => {
                (Verb::Delete, secret, writer.delete(secrets, &Write::delete_unchanged(secret)).await)
            }
        };
        outcome.map(|()| Vec::new()).map_err(|error| refusal(verb, namespace, secret, &error))
    }
}

fn successor(secret: &Secret) -> Secret {
    let ObjectMeta { name, labels, annotations, owner_references, .. } = secret.metadata.clone();
    Secret {
        metadata: ObjectMeta { name, labels, annotations, owner_references, ..ObjectMeta::default() },
        ..secret.clone()
    }
}

fn refusal(verb: Verb, namespace: &Namespace, secret: &ObjectMeta, error: &KubeError) -> Finding {
    let name = secret.name.as_deref().unwrap_or_default();
    match error.code() {
        Some(404) if verb == Verb::Create => Code::NAMESPACE_MISSING
            .finding(format!("there is no namespace `{}` for Secret `{name}` yet", namespace.name)),
        Some(400 | 413 | 422) if verb != Verb::Delete => {
            Code::INVALID_SECRET.finding(format!("Secret `{name}`: the cluster refuses it: {error}"))
        }
        _ => error.finding(&format!("{verb} Secret `{name}`"), &namespace.access),
    }
}
