//! Reads what a function is given: the composed objects, and the resources, schemas and credentials that it asks for.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Code,
    composite::{self, Composite, KEY},
};
use crate::{
    clients::{
        function::wire::Selector,
        kube::{Kind, KubeError, LAST_APPLIED},
    },
    k8s::{dry_run::DryRunContext, object::Object, pod::items},
    model::Finding,
};

/// A schema that refers to itself would have no end.
const MAX_SCHEMA_DEPTH: usize = 24;
const MAX_SCHEMA_REFERENCES: usize = 2000;

pub struct Inputs<'a> {
    pub cluster: &'a DryRunContext<'a>,
}

impl Inputs<'_> {
    /// Reads the live objects that the composite has composed, by their keys.
    pub async fn observed(&self, composite: &Composite<'_>) -> Result<BTreeMap<String, Value>, Finding> {
        let mut observed = BTreeMap::new();
        for reference in items(composite.resource_refs) {
            let [api_version, kind, name, namespace] =
                ["apiVersion", "kind", "name", "namespace"].map(|key| reference[key].as_str().unwrap_or_default());
            let named_namespace = if namespace.is_empty() { None } else { Some(namespace) };
            let namespace = composite.namespace().or(named_namespace);
            let Some(live) = self.live(api_version, kind, namespace, name).await? else { continue };
            let has_other_controller = composite::controller(&live).is_some_and(|uid| uid != composite.uid());
            if has_other_controller {
                continue;
            }
            let key = live["metadata"]["annotations"][KEY].as_str().ok_or_else(|| {
                Code::INVALID_OBJECT.finding(format!("its live {kind}/{name} has no annotation `{KEY}`"))
            })?;
            observed.insert(key.to_owned(), live);
        }
        Ok(observed)
    }

    /// Finds the objects that a function asks for, sorted by name. The deploy's own objects replace the live ones.
    pub async fn required(
        &self,
        Selector { api_version, kind, match_name, match_labels, namespace }: &Selector,
    ) -> Result<Vec<Value>, Finding> {
        let home = &self.cluster.namespace;
        if let Some(other) = namespace.as_deref().filter(|other| !other.is_empty() && *other != home.name) {
            return Err(Code::COMPOSITION_NOT_CHECKED.finding(format!(
                "its function asks for {kind} in the namespace `{other}`, and gets nothing outside `{}`",
                home.name
            )));
        }
        let labels = match_labels.clone().unwrap_or_default().labels;
        let live = match (match_name, self.cluster.discovery.find(api_version, kind)) {
            (Some(name), _) => Vec::from_iter(self.live(api_version, kind, None, name).await?),
            (None, Some(resource)) => {
                let listed = self.cluster.kube.objects(&home.access, resource, &home.name, &labels).await;
                let listed: Vec<Value> = listed.map_err(self.failure(kind))?;
                listed.into_iter().map(|object| presentable(object, api_version, kind)).collect()
            }
            (None, None) => Vec::new(),
        };
        let mut found: BTreeMap<String, Value> = live
            .into_iter()
            .map(|object| (object["metadata"]["name"].as_str().unwrap_or_default().into(), object))
            .collect();
        let is_of_kind = |object: &Object| object.api_version == api_version && object.id.kind == kind;
        for object in self.cluster.objects.iter().filter(|object| is_of_kind(object)) {
            let has_labels = labels.iter().all(|(key, value)| object.body["metadata"]["labels"][key] == **value);
            found.remove(&*object.id.name);
            if match_name.as_ref().map_or(has_labels, |name| object.id.name == name) {
                let mut body = object.body.clone();
                if self.cluster.is_namespaced(object) {
                    body["metadata"]["namespace"] = home.name.as_str().into();
                }
                found.insert(object.id.name.to_string(), body);
            }
        }
        Ok(found.into_values().collect())
    }

    pub async fn schema(&self, Selector { api_version, kind, .. }: &Selector) -> Result<Option<Value>, Finding> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let definitions = self.cluster.objects.iter().filter(|object| object.id.kind == Kind::DEFINITION.name);
        let mut versions = definitions
            .map(|definition| &definition.body["spec"])
            .filter(|spec| spec["group"] == group && spec["names"]["kind"] == **kind)
            .flat_map(|spec| items(&spec["versions"]));
        if let Some(deployed) = versions.find(|served| served["name"] == version) {
            return Ok(Some(deployed["schema"]["openAPIV3Schema"].clone()));
        }
        let Some(resource) = self.cluster.discovery.find(api_version, kind) else { return Ok(None) };
        let document = self.cluster.kube.open_api(&self.cluster.namespace.access, resource).await;
        let document = document.map_err(self.failure(kind))?.unwrap_or_default();
        let is_wanted =
            |named: &Value| named["group"] == group && named["version"] == version && named["kind"] == **kind;
        let mut schemas =
            document["components"]["schemas"].as_object().into_iter().flat_map(|schemas| schemas.values());
        let found = schemas.find(|schema| items(&schema["x-kubernetes-group-version-kind"]).any(is_wanted));
        let mut budget = MAX_SCHEMA_REFERENCES;
        Ok(found.map(|schema| expanded(schema, &document, 0, &mut budget)))
    }

    /// Reads one live object. With no `namespace`, it is looked for in the target's.
    pub async fn live(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Value>, Finding> {
        let home = &self.cluster.namespace;
        let Some(resource) = self.cluster.discovery.find(api_version, kind) else { return Ok(None) };
        let found = self.cluster.kube.object(&home.access, resource, namespace.unwrap_or(&home.name), name).await;
        let found = found.map_err(self.failure(kind))?;
        Ok(found.map(|object| presentable(object, api_version, kind)))
    }

    fn failure(&self, kind: &str) -> impl Fn(KubeError) -> Finding {
        move |error| error.finding(&format!("read {kind} for its function"), &self.cluster.namespace.access)
    }
}

/// Adds the kind, which the items of a list lack, and removes the bookkeeping.
fn presentable(mut object: Value, api_version: &str, kind: &str) -> Value {
    let bookkeeping = serde_json::json!({"managedFields": null, "annotations": {LAST_APPLIED: null}});
    json_patch::merge(
        &mut object,
        &serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": bookkeeping}),
    );
    object
}

/// Replaces each `$ref` by what it refers to, for as long as `budget` lasts.
fn expanded(schema: &Value, document: &Value, depth: usize, budget: &mut usize) -> Value {
    match schema {
        Value::Array(items) => items.iter().map(|item| expanded(item, document, depth + 1, budget)).collect(),
        Value::Object(fields) => {
            // The server wraps a reference in `allOf` to give it a description.
            let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
            match reference.and_then(|reference| document.pointer(reference.strip_prefix('#')?)) {
                Some(_) if depth > MAX_SCHEMA_DEPTH || *budget == 0 => serde_json::json!({"type": "object"}),
                Some(target) => {
                    *budget -= 1;
                    expanded(target, document, depth + 1, budget)
                }
                None => fields
                    .iter()
                    .map(|(key, value)| (key.clone(), expanded(value, document, depth + 1, budget)))
                    .collect(),
            }
        }
        scalar => scalar.clone(),
    }
}
