//! Carries out a change: a write to Vault, or one of the writes to a cluster that every reconciler makes.

use super::{Code, SecretSync, plan::Change};
use crate::{
    clients::kube::Namespace,
    k8s::write::{Permit, Writer},
    model::Finding,
    redact::Mask,
};

impl SecretSync {
    pub(super) async fn make(&self, own: &Namespace, change: &Change, permit: Permit) -> Result<Vec<Finding>, Finding> {
        let (namespace, change) = match change {
            Change::Store { path, values } => {
                self.vault.write(path, values).await.map_err(|error| error.finding("cannot store the outputs"))?;
                return Ok(Vec::new());
            }
            Change::Secret(change) => (own, change),
            Change::Elsewhere(namespace, change) => (&**namespace, change),
        };
        let writer = Writer::real(&self.kube, namespace, &permit).reporting_as("secret-sync");
        change.make(writer, &Mask::default()).await.map_err(|refusal| {
            let is_invalid = Code::INVALID_OBJECT.is_of(&refusal) || Code::IMMUTABLE_FIELD.is_of(&refusal);
            if is_invalid { Finding { code: Code::INVALID_SECRET.name.into(), ..refusal } } else { refusal }
        })
    }
}
