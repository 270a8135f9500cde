//! From a module's output Secret to a resource's outputs. Pure.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use smol_str::SmolStr;

use super::entry::Resource;
use crate::{
    clients::vault::{self, SecretRef, Values},
    model::{Code, Finding},
};

#[derive(Default)]
pub struct Outputs {
    pub values: Values,
    /// The outputs that stand for a field in Vault.
    pub references: Vec<(String, SecretRef)>,
    /// The keys that are the module's own business.
    pub left_out: Vec<String>,
}

pub fn read(
    data: &BTreeMap<String, ByteString>,
    resource: &Resource,
    stored: Option<&Values>,
    prefixes: &[String],
) -> Result<Outputs, Finding> {
    let has_prefixes = data.keys().any(|key| key.contains("__"));
    let mut outputs = Outputs::default();
    let mut origins = BTreeMap::new();
    for (key, ByteString(bytes)) in data {
        let fault =
            |code: Code, what: &str| code.finding(format!("the output `{key}` of `{}` {what}", resource.identifier));
        let name = output_name(key, &resource.prefix);
        // An output that is stored already stays, since an application may use it.
        let is_stored = stored.is_some_and(|stored| stored.0.contains_key(&name));
        if has_prefixes && !key.contains("__") && !is_stored {
            outputs.left_out.push(key.clone());
            continue;
        }
        if let Some(rival) = origins.insert(name.clone(), key) {
            return Err(fault(Code::INVALID_OUTPUT, &format!("and its output `{rival}` would both be `{name}`")));
        }
        let text =
            str::from_utf8(bytes).map_err(|_| fault(Code::INVALID_OUTPUT, "is not UTF-8, so Vault cannot hold it"))?;
        let Some(json) = text.strip_prefix("__vault__:") else {
            outputs.values.0.insert(name, text.into());
            continue;
        };
        let reference = reference(json)
            .ok_or_else(|| fault(Code::INVALID_OUTPUT, "has no JSON {path, field} after `__vault__:`"))?;
        let is_declared = resource.declared_paths.contains(&reference.path);
        let is_allowed = prefixes.iter().any(|prefix| vault::is_within(&reference.path, prefix));
        if !is_declared && !is_allowed {
            let finding = fault(Code::FORBIDDEN_REFERENCE, "refers to a Vault path that the resource does not declare");
            return Err(finding.help("an operator can allow it with secret_sync.reference_prefixes"));
        }
        outputs.references.push((name, reference));
    }
    Ok(outputs)
}

fn output_name(key: &str, prefix: &str) -> String {
    let unprefixed = key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix("__"));
    let name = unprefixed.or_else(|| Some(key.split_once("__")?.1)).unwrap_or(key);
    name.strip_prefix("db_").map_or_else(|| name.into(), |rest| format!("db.{rest}"))
}

fn reference(json: &str) -> Option<SecretRef> {
    #[derive(Deserialize)]
    struct Reference {
        path: SmolStr,
        field: SmolStr,
        version: Option<u32>,
    }

    // serde would also read the fields from a list.
    if !json.trim_start().starts_with('{') {
        return None;
    }
    let Reference { path, field, version } = serde_json::from_str(json).ok()?;
    Some(SecretRef { path, field, version, is_base64: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_loses_its_prefix_and_a_database_field_gets_a_dot() {
        for (key, expected) in
            [("a__b-rds__port", "port"), ("other__db_host", "db.host"), ("db_user", "db.user"), ("url", "url")]
        {
            assert_eq!(output_name(key, "a__b-rds"), expected, "{key}");
        }
    }
}
