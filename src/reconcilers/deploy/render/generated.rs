//! Gives a template's generated parameters the values that they have had, so that no deploy changes a password.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::Value;

use super::{Notes, generator, template};
use crate::{
    clients::kube::{Kube, KubeError},
    k8s::{marks, object::Object, patch::last_applied, pod::items, wanted::metadata},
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
    /// The record has another release as the entry's newest.
    pub is_new_deploy: bool,
}

/// A marker stands for the parameter with this number in the outline, which is the template as processed with markers.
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
        let outline = self.outline(template, expressions, given)?;
        let mut kept = BTreeMap::new();
        for (number, (name, expression)) in expressions.iter().enumerate() {
            // Such a name is there to make a Job run again for each deploy.
            let is_in_name = outline.iter().any(|object| object.id.name.contains(&marker(number)));
            let stored = self.stored.and_then(|stored| stored.get(name));
            let value = match stored {
                Some(old) if !is_in_name || self.is_of_this_release(old) => Some(old.clone()),
                Some(_) => self.generate(expression),
                None if is_in_name && self.is_new_deploy => self.generate(expression),
                None => {
                    let found = self.seek(&outline, number).await.map_err(|error| {
                        error.finding(&format!("look for the value of `{name}`"), &self.deploy.namespace.access)
                    })?;
                    found.map(|text| self.for_this_release(text)).or_else(|| self.generate(expression))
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

    fn outline(
        &self,
        template: &Value,
        expressions: &[(String, String)],
        given: &Texts,
    ) -> Result<Vec<Object>, Finding> {
        let mut with_markers = given.clone();
        for (number, (name, _)) in expressions.iter().enumerate() {
            with_markers.insert(name.clone(), marker(number));
        }
        let bodies = template::process(template.clone(), with_markers, &mut Notes::default())?;
        Ok(bodies.into_iter().filter_map(|body| Object::new(body, &self.entry.place).ok()).collect())
    }

    fn is_of_this_release(&self, value: &GeneratedValue) -> bool {
        value.commit == *self.commit && value.config_hash == self.entry.config_hash
    }

    fn for_this_release(&self, value: String) -> GeneratedValue {
        GeneratedValue { value, commit: self.commit.clone(), config_hash: self.entry.config_hash.clone() }
    }

    fn generate(&self, expression: &str) -> Option<GeneratedValue> {
        generator::generate(expression).map(|text| self.for_this_release(text))
    }

    /// Finds a parameter's value in the objects that an earlier deploy wrote, by the text around its marker.
    async fn seek(&self, outline: &[Object], number: usize) -> Result<Option<String>, KubeError> {
        let namespace = &self.deploy.namespace;
        let own = marker(number);
        let discovery = self.kube.discovery(&namespace.access, |_| true).await?;
        let mut lists = BTreeMap::new();
        for object in outline {
            if !self.deploy.managed.includes(&object.id) || !object.body.to_string().contains(&own) {
                continue;
            }
            let Some(resource) = discovery.find(&object.api_version, &object.id.kind) else { continue };
            if !resource.is_namespaced {
                continue;
            }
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
                let is_ours = ownership::deployer(&metadata(live)) == Some(&self.deploy.name);
                let fits_pattern = name.as_ref().is_some_and(|name| name.is_match(live_name));
                // An object of the very same name is about to be adopted, as after the saas file was renamed.
                live_name == object.id.name || (is_ours && fits_pattern)
            });
            let mut copies = namesakes.flat_map(|live| sources(object, live));
            if let Some(value) = copies.find_map(|copy| value_in(&object.body, &copy, &own)) {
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
    let with_all = others.iter().fold(with_own, |text, other| text.replace(other, ".+?"));
    Regex::new(&format!(r"(?s)\A{with_all}\z")).ok()
}

fn value_in(outline: &Value, live: &Value, own: &str) -> Option<String> {
    match outline {
        Value::String(text) if text.contains(own) => Some(pattern(text, own)?.captures(live.as_str()?)?[1].into()),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| value_in(value, &live[key], own)),
        Value::Array(list) => list.iter().enumerate().find_map(|(position, item)| {
            // An item with a name is found by that, since a list of variables may have gained an item.
            let live_item = if item["name"].is_string() {
                items(live).find(|other| other["name"] == item["name"])?
            } else {
                &live[position]
            };
            value_in(item, live_item, own)
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_found_by_the_text_around_its_marker() {
        let own = marker(0);
        let url = format!("{}:{own}@db", marker(1));
        let variables = json!([{"name": "NEW", "value": "other"}, {"name": "A", "value": "tulip"}]);
        for (outline, live, expected) in [
            (json!({"a": own}), json!({"a": "tulip"}), Some("tulip")),
            (json!({"a": url}), json!({"a": "user:tulip@db"}), Some("tulip")),
            (json!({"a": url}), json!({"a": "user:tulip@elsewhere"}), None),
            (json!({"a": own}), json!({"b": "tulip"}), None),
            (json!([{"name": "A", "value": own}]), variables, Some("tulip")),
        ] {
            assert_eq!(value_in(&outline, &live, &own).as_deref(), expected, "{outline} {live}");
        }
    }
}
