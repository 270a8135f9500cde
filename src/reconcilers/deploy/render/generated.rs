//! Gives a template's generated parameters the values that they have had, so that no deploy changes a password.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::Value;

use super::{Notes, generator, template};
use crate::{
    clients::kube::{Kube, KubeError},
    k8s::{marks, object::Object, patch::last_applied, wanted::metadata},
    model::{Commit, Finding, decode_base64},
    reconcilers::deploy::{
        ownership,
        record::GeneratedValue,
        saas::{Deploy, Entry},
    },
};

type Texts = BTreeMap<String, String>;

pub struct Generation<'a> {
    pub kube: &'a Kube,
    pub deploy: &'a Deploy,
    pub entry: &'a Entry,
    pub commit: &'a Commit,
    pub stored: Option<&'a BTreeMap<String, GeneratedValue>>,
    /// The record has another deploy as the entry's newest.
    pub is_new_deploy: bool,
}

/// Stands for the parameter with this number while its places are sought.
fn marker(number: usize) -> String {
    format!("generated{number}marker")
}

impl Generation<'_> {
    /// Adds a value for each of `expressions` to `given`, and returns what is to be stored.
    pub async fn fill(
        &self,
        template: &Value,
        expressions: &[(String, String)],
        given: &mut Texts,
        notes: &mut Notes,
    ) -> Result<BTreeMap<String, GeneratedValue>, Finding> {
        let markers = expressions.iter().enumerate().map(|(number, (name, _))| (name.clone(), marker(number)));
        let outline = template::process(
            template.clone(),
            given.clone().into_iter().chain(markers).collect(),
            &mut Notes::default(),
        )?;
        let outline: Vec<Object> =
            outline.into_iter().filter_map(|body| Object::new(body, &self.entry.place).ok()).collect();
        let mut kept = BTreeMap::new();
        let config_hash = &self.entry.config_hash;
        for (number, (name, expression)) in expressions.iter().enumerate() {
            // Such a name is there to make a Job run again for each deploy.
            let is_in_name = outline.iter().any(|object| object.id.name.contains(&marker(number)));
            let value = match self.stored.and_then(|stored| stored.get(name)) {
                Some(old) if !is_in_name || old.commit == *self.commit && old.config_hash == *config_hash => {
                    Some(old.clone())
                }
                old => {
                    let found = if old.is_some() || is_in_name && self.is_new_deploy {
                        Ok(None)
                    } else {
                        self.seek(&outline, number).await
                    };
                    let found = found.map_err(|error| {
                        error.finding(&format!("look for the value of `{name}`"), &self.deploy.namespace.access)
                    })?;
                    found.or_else(|| generator::generate(expression)).map(|value| GeneratedValue {
                        value,
                        commit: self.commit.clone(),
                        config_hash: config_hash.clone(),
                    })
                }
            };
            // Processing the template says what is wrong with the expression.
            let Some(value) = value else { continue };
            if !is_in_name {
                notes.spend(value.value.len() * template::MASK_BYTES_PER_BYTE)?;
                notes.mask.add(&value.value);
            }
            given.insert(name.clone(), value.value.clone());
            kept.insert(name.clone(), value);
        }
        Ok(kept)
    }

    /// Finds it in the objects that an earlier deploy wrote, by the text around it.
    async fn seek(&self, outline: &[Object], number: usize) -> Result<Option<String>, KubeError> {
        let namespace = &self.deploy.namespace;
        let own = marker(number);
        let discovery = self.kube.discovery(&namespace.access, |_| true).await?;
        let mut lists = BTreeMap::new();
        for object in outline
            .iter()
            .filter(|object| self.deploy.managed.includes(&object.id) && object.body.to_string().contains(&own))
        {
            let Some(resource) =
                discovery.find(&object.api_version, &object.id.kind).filter(|resource| resource.is_namespaced)
            else {
                continue;
            };
            let path = resource.path(None, None);
            if !lists.contains_key(&path) {
                let mut all: Vec<Value> =
                    self.kube.objects(&namespace.access, resource, &namespace.name, &BTreeMap::new()).await?;
                all.retain(|live| !marks::has_owner(&metadata(live)));
                all.sort_by_key(|live| std::cmp::Reverse(metadata(live).creation_timestamp));
                lists.insert(path.clone(), all);
            }
            let name = pattern(&object.id.name, &own);
            let namesakes = lists[&path].iter().filter(|live| {
                let live_name = live["metadata"]["name"].as_str().unwrap_or_default();
                let metadata = metadata(live);
                // One of the very same name is about to be adopted, as after the saas file was renamed.
                live_name == object.id.name
                    || ownership::deployer(&metadata) == Some(&self.deploy.name)
                        && name.as_ref().is_some_and(|name| name.is_match(live_name))
            });
            if let Some(value) = namesakes
                .flat_map(|live| sources(object, live))
                .find_map(|source| value_in(&object.body, &source, &own))
            {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

/// Where a live object shows what was sent. A Secret's data go first, since they are what is in use.
fn sources(object: &Object, live: &Value) -> Vec<Value> {
    let mut shown = live.clone();
    if object.id.is_core("Secret") {
        let decoded = |(key, value): (&String, &Value)| {
            Some((key.clone(), String::from_utf8(decode_base64(value.as_str()?)?).ok()?))
        };
        shown["stringData"] = live["data"].as_object().into_iter().flatten().filter_map(decoded).collect();
        return [shown].into_iter().chain(last_applied(live)).collect();
    }
    last_applied(live).into_iter().chain([shown]).collect()
}

/// Matches what `text` becomes with any values, and captures that of the marker `own`.
fn pattern(text: &str, own: &str) -> Option<Regex> {
    let with_own = regex::escape(text).replace(own, "(.+?)");
    let others: BTreeSet<String> =
        Regex::new(r"generated\d+marker").ok()?.find_iter(&with_own).map(|found| found.as_str().into()).collect();
    Regex::new(&format!(r"(?s)\A{}\z", others.iter().fold(with_own.clone(), |all, other| all.replace(other, ".+?"))))
        .ok()
}

fn value_in(outline: &Value, live: &Value, own: &str) -> Option<String> {
    match outline {
        Value::String(text) if text.contains(own) => Some(pattern(text, own)?.captures(live.as_str()?)?[1].into()),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| value_in(value, &live[key], own)),
        Value::Array(items) => items.iter().enumerate().find_map(|(position, item)| {
            // A list of variables may have gained an item since.
            let namesake = crate::k8s::pod::items(live).find(|other| other["name"] == item["name"]);
            value_in(item, if item["name"].is_string() { namesake? } else { &live[position] }, own)
        }),
        _ => None,
    }
}
