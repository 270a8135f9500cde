//! An entry and its source's values become the Secret that should exist, checked as Kubernetes would check it. Pure.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use super::{
    Code,
    entry::{Entry, Source, Texts},
    marks::{self, STAMP},
};
use crate::{
    clients::{kube::names, vault::Values},
    model::{Finding, decode_base64},
    template::output_format,
    yaml::{self, Syntax},
};

const MAX_DATA_BYTES: usize = 1 << 20;
const BASE64_SUFFIX: &str = "_qb64";

pub type Data = BTreeMap<String, ByteString>;

/// The wanted Secret has no `Debug`, so it cannot be printed by accident.
pub struct Wanted<'a> {
    pub entry: &'a Entry,
    /// The entry's annotations, without those that trueup sets itself.
    pub annotations: Texts,
    pub data: Data,
    /// The time at which a resource's outputs were stored.
    pub stamp: Option<String>,
}

impl<'a> Wanted<'a> {
    pub fn new(entry: &'a Entry, values: &Values) -> Result<Self, Finding> {
        let (data, stamp) = match &entry.source {
            Source::Vault(_) => (decoded(entry, values)?, None),
            Source::External(resource) => {
                (formatted(entry, &resource.templates, values)?, values.0.get(STAMP).cloned())
            }
        };
        if let Some(key) = data.keys().find(|key| !names::is_data_key(key)) {
            return Err(invalid(entry, &format!("Kubernetes does not allow the key `{key}`"))
                .help("use only letters, digits, `-`, `_` and `.`"));
        }
        let size: usize = data.values().map(|value| value.0.len()).sum();
        if size > MAX_DATA_BYTES {
            return Err(invalid(entry, &format!("its data are {size} bytes, which is over the limit of 1 MiB")));
        }
        if let Some(need) = unmet_need(entry, &data) {
            return Err(invalid(entry, &format!("the type {} needs {need}", entry.kind)));
        }
        let mut annotations = entry.annotations.clone();
        annotations.retain(|key, _| !marks::is_reserved(key));
        Ok(Self { entry, annotations, data, stamp })
    }
}

pub fn invalid(entry: &Entry, why: &str) -> Finding {
    Code::INVALID_SECRET.finding(format!("Secret `{}`: {why}", entry.name))
}

/// Returns the value of `key`, after a check that it is YAML.
pub fn alertmanager_config(entry: &Entry, key: &str, values: &Values) -> Result<Vec<u8>, Finding> {
    let ByteString(config) = decoded(entry, values)?
        .remove(key)
        .ok_or_else(|| invalid(entry, &format!("it has no key `{key}` for Alertmanager")))?;
    match yaml::parse(&config, Syntax::Yaml) {
        Ok(_) => Ok(config),
        Err(error) => Err(invalid(entry, &format!("its key `{key}` is not YAML, from line {}", error.line))),
    }
}

pub fn without_stamp(values: &Values) -> impl Iterator<Item = (&String, &String)> {
    values.0.iter().filter(|(key, _)| *key != STAMP)
}

fn decoded(entry: &Entry, values: &Values) -> Result<Data, Finding> {
    let mut data = Data::new();
    for (key, text) in without_stamp(values) {
        let (name, bytes) = match without_base64_suffix(key) {
            Some(name) => {
                let not_base64 = || invalid(entry, &format!("the value of `{key}` is not base64"));
                (name, decode_base64(text).ok_or_else(not_base64)?)
            }
            None => (key.as_str(), text.clone().into_bytes()),
        };
        if data.insert(name.into(), ByteString(bytes)).is_some() {
            return Err(invalid(entry, &format!("Vault has two values for the key `{name}`")));
        }
    }
    Ok(data)
}

/// The suffix marks a value that Vault holds in base64. Its case does not count.
fn without_base64_suffix(key: &str) -> Option<&str> {
    let (name, suffix) = key.split_at_checked(key.len().checked_sub(BASE64_SUFFIX.len())?)?;
    suffix.eq_ignore_ascii_case(BASE64_SUFFIX).then_some(name)
}

fn formatted(entry: &Entry, templates: &Texts, values: &Values) -> Result<Data, Finding> {
    let mut texts: BTreeMap<String, String> =
        without_stamp(values).map(|(key, text)| (key.clone(), text.clone())).collect();
    if !templates.is_empty() {
        let render =
            |key: &str, source| output_format::render(source, &texts).map_err(|fault| fault.finding(&entry.name, key));
        texts = templates
            .iter()
            .map(|(key, source)| Ok((key.to_string(), render(key, source)?)))
            .collect::<Result<_, Finding>>()?;
    }
    Ok(texts.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect())
}

/// Names what the Secret's type requires and its data lack.
fn unmet_need(entry: &Entry, data: &Data) -> Option<&'static str> {
    let has = |key| data.contains_key(key);
    let is_json =
        |key| data.get(key).is_some_and(|value| serde_json::from_slice::<serde_json::Map<_, _>>(&value.0).is_ok());
    let (is_met, need) = match entry.kind.strip_prefix("kubernetes.io/")? {
        "tls" if !has("tls.crt") && !has("tls.key") => (false, "the keys `tls.crt` and `tls.key`"),
        "tls" if !has("tls.crt") => (false, "the key `tls.crt`"),
        "tls" => (has("tls.key"), "the key `tls.key`"),
        "dockerconfigjson" => (is_json(".dockerconfigjson"), "a JSON object in the key `.dockerconfigjson`"),
        "dockercfg" => (is_json(".dockercfg"), "a JSON object in the key `.dockercfg`"),
        "basic-auth" => (has("username") || has("password"), "the key `username` or `password`"),
        "ssh-auth" => (data.get("ssh-privatekey").is_some_and(|key| !key.0.is_empty()), "the key `ssh-privatekey`"),
        "service-account-token" => (
            entry.annotations.contains_key("kubernetes.io/service-account.name"),
            "the annotation `kubernetes.io/service-account.name`",
        ),
        _ => return None,
    };
    (!is_met).then_some(need)
}
