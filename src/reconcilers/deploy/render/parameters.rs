//! Reads the values of an entry's parameters, of which the secret ones are in Vault.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{inputs::RenderInputs, notes::Notes};
use crate::{
    clients::vault::{SecretRef, Vault, VaultError, Versions},
    framework::Origin,
    model::{Code, Finding},
    reconcilers::deploy::saas::{Entry, Parameter},
    redact::PLACEHOLDER,
};

/// Every absent secret is reported: the last one as the error, and the others in `notes`.
///
/// For unmerged data no secret is read, so nothing tells even whether it exists.
pub async fn read(
    vault: &Vault,
    entry: &Entry,
    inputs: &RenderInputs<'_>,
    notes: &mut Notes,
) -> Result<BTreeMap<String, Value>, Finding> {
    let mut values = BTreeMap::new();
    let mut absent = Vec::new();
    for (name, parameter) in &entry.parameters {
        let value = match (parameter, &inputs.context.origin) {
            (Parameter::Plain(value), _) => value.clone(),
            (Parameter::Secret(_), Origin::Unmerged(_)) => {
                notes.findings.push(Code::NOT_READ.finding(format!(
                    "the secret parameter `{name}` is not read for unmerged data, so what it fills is not compared"
                )));
                notes.mask.has_placeholders = true;
                PLACEHOLDER.into()
            }
            (Parameter::Secret(secret), Origin::Merged) => {
                let read = read_secret(vault, secret, entry, inputs, notes).await;
                match read {
                    Ok(value) => {
                        notes.mask.add(value.expose_secret());
                        value.expose_secret().into()
                    }
                    Err(error @ VaultError::Absent(_)) => {
                        absent.push(Code::MISSING_PARAMETER.finding(format!("the secret parameter `{name}`: {error}")));
                        continue;
                    }
                    Err(error) => {
                        notes.findings.extend(absent);
                        return Err(error.finding(format_args!("the secret parameter `{name}`")));
                    }
                }
            }
        };
        values.insert(name.clone(), value);
    }
    let Some(last_absent) = absent.pop() else { return Ok(values) };
    notes.findings.extend(absent);
    Err(last_absent)
}

/// Notes the version that it has read, which is Vault's newest unless that is rolled back or has to wait.
async fn read_secret(
    vault: &Vault,
    secret: &SecretRef,
    entry: &Entry,
    inputs: &RenderInputs<'_>,
    notes: &mut Notes,
) -> Result<SecretString, VaultError> {
    let mut undone = inputs.context.options.held_versions().vault.clone();
    if let Some(recorded) = &entry.recorded {
        undone.extend(recorded.rotations.clone());
    }
    let seen = Versions::undoing(undone);
    let values = vault.follow(&secret.path, secret.version, &seen).await;
    for (path, newest) in seen.newest() {
        // An entry of KV version 1 has no number.
        if newest.number > 0 {
            notes.vault_versions.insert(path.clone(), seen.used(&path, newest.number));
        }
        inputs.versions.note(path, newest);
    }
    secret.pick(&values?)
}
