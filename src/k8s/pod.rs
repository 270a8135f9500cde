//! What the pod spec of a workload refers to.
//!
//! The spec is read leniently, since the server may yet refuse the workload.

use serde_json::Value;

use super::object::Identity;
use crate::clients::kube::{Kind, Resource};

/// The two kinds from which a pod takes files and variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    ConfigMap,
    Secret,
}

impl Store {
    pub fn resource(self) -> Resource {
        match self {
            Self::ConfigMap => Kind::CONFIG_MAP.into(),
            Self::Secret => Kind::SECRET.into(),
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
        }
    }
}

/// One use of a Secret or ConfigMap.
#[derive(Debug, PartialEq)]
pub struct Use<'a> {
    pub store: Store,
    pub name: &'a str,
    pub keys: Vec<&'a str>,
    /// The pod also gets the keys that `keys` does not name.
    pub takes_all: bool,
    pub is_volume: bool,
    pub is_optional: bool,
}

impl<'a> Use<'a> {
    /// Reads a reference such as a `secretKeyRef`. Returns `None` if it names no object.
    fn of(store: Store, reference: &'a Value) -> Option<Self> {
        let name = reference["secretName"].as_str().or(reference["name"].as_str()).filter(|name| !name.is_empty())?;
        let key_holders = items(&reference["items"]).chain([reference]);
        let keys: Vec<_> = key_holders.filter_map(|holder| holder["key"].as_str()).collect();
        let takes_all = keys.is_empty();
        Some(Self { store, name, keys, takes_all, is_volume: false, is_optional: reference["optional"] == true })
    }
}

pub struct PodSpec<'a>(&'a Value);

impl<'a> PodSpec<'a> {
    pub fn of(kind: &str, workload: &'a Value) -> Option<Self> {
        workload.pointer(Self::pointer(kind)?).map(Self)
    }

    /// The JSON pointer to the pod spec in a workload of this kind.
    pub fn pointer(kind: &str) -> Option<&'static str> {
        Some(match kind {
            "Pod" => "/spec",
            "CronJob" => "/spec/jobTemplate/spec/template/spec",
            "Deployment"
            | "DeploymentConfig"
            | "StatefulSet"
            | "DaemonSet"
            | "ReplicaSet"
            | "ReplicationController"
            | "Job" => "/spec/template/spec",
            _ => return None,
        })
    }

    pub fn images(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.containers().filter_map(|container| container["image"].as_str())
    }

    pub fn uses(&self) -> Vec<Use<'a>> {
        let mut uses = Vec::new();
        for (store, prefix) in [(Store::Secret, "secret"), (Store::ConfigMap, "configMap")] {
            for container in self.containers() {
                for variable in items(&container["env"]) {
                    uses.extend(Use::of(store, &variable["valueFrom"][format!("{prefix}KeyRef")]));
                }
                for source in items(&container["envFrom"]) {
                    uses.extend(Use::of(store, &source[format!("{prefix}Ref")]));
                }
            }
            for volume in items(&self.0["volumes"]) {
                for source in items(&volume["projected"]["sources"]).chain([volume]) {
                    uses.extend(self.use_as_volume(store, &source[prefix], volume));
                }
                if store == Store::Secret {
                    uses.extend(driver_credentials(volume).filter_map(|reference| Use::of(store, reference)));
                }
            }
        }
        uses
    }

    fn use_as_volume(&self, store: Store, reference: &'a Value, volume: &Value) -> Option<Use<'a>> {
        let mut used = Use::of(store, reference)?;
        used.is_volume = true;
        // A `subPath` names a key. In a projected volume it may be a key of any source, so there it proves nothing.
        if used.takes_all && volume["projected"].is_null() {
            let mounts = self.containers().flat_map(|container| items(&container["volumeMounts"]));
            let own = mounts.filter(|mount| mount["name"] == volume["name"]);
            let sub_paths = own.filter_map(|mount| mount["subPath"].as_str());
            used.keys.extend(sub_paths.filter(|path| !matches!(*path, "" | ".")));
        }
        Some(used)
    }

    /// Every object of the namespace that the pod spec names.
    pub fn needs(&self) -> Vec<Identity> {
        let named = |kind, name: &Value| Some(Identity::core(kind, name.as_str()?));
        let stores = self.uses().into_iter().map(|used| Identity::core(used.store.kind(), used.name));
        let logins = items(&self.0["imagePullSecrets"]).filter_map(|secret| named("Secret", &secret["name"]));
        let claims = items(&self.0["volumes"])
            .filter_map(|volume| named(Kind::CLAIM.name, &volume["persistentVolumeClaim"]["claimName"]));
        let accounts = ["serviceAccountName", "serviceAccount"].map(|key| named("ServiceAccount", &self.0[key]));
        stores.chain(logins).chain(claims).chain(accounts.into_iter().flatten()).collect()
    }

    fn containers(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        items(&self.0["initContainers"])
            .chain(items(&self.0["containers"]))
            .chain(items(&self.0["ephemeralContainers"]))
    }
}

/// The places in which a volume may name the Secret with its driver's credentials.
fn driver_credentials(volume: &Value) -> impl Iterator<Item = &Value> {
    let sources = volume.as_object().into_iter().flat_map(|sources| sources.values());
    sources.flat_map(|source| [&source["secretRef"], &source["nodePublishSecretRef"]]).chain([&volume["azureFile"]])
}

/// Whether a label selector picks a pod with these `labels`. An empty selector picks no pod, as in a Service.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let pairs = selector["matchLabels"].as_object().into_iter().flatten().map(|(key, value)| labels[key] == *value);
    let expressions = items(&selector["matchExpressions"]).map(|expression| {
        let label = &labels[expression["key"].as_str().unwrap_or_default()];
        let is_listed = items(&expression["values"]).any(|value| value == label);
        match expression["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => !label.is_null(),
            _ => label.is_null(),
        }
    });
    let mut requirements = pairs.chain(expressions).peekable();
    requirements.peek().is_some() && requirements.all(|is_met| is_met)
}

/// The items of a list, and nothing for any other value.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_reference_gives_its_object_and_keys() {
        let container = |fields: Value| json!({"containers": [fields]});
        let variable = json!({"valueFrom": {"secretKeyRef": {"name": "a", "key": "k"}}});
        let mounted = |volume: Value| json!({"volumes": [volume], "containers": [{"volumeMounts": [{"name": "v", "subPath": "file"}]}]});
        let plain = json!({"name": "v", "secret": {"secretName": "a"}});
        let projected = json!({"name": "v", "projected": {"sources": [{"configMap": {"name": "a"}}]}});
        let with_driver = json!({"name": "v", "csi": {"nodePublishSecretRef": {"name": "a"}}});
        for (spec, store, keys, takes_all, is_volume) in [
            (container(json!({"env": [variable]})), Store::Secret, vec!["k"], false, false),
            (container(json!({"envFrom": [{"configMapRef": {"name": "a"}}]})), Store::ConfigMap, vec![], true, false),
            (mounted(plain), Store::Secret, vec!["file"], true, true),
            (mounted(projected), Store::ConfigMap, vec![], true, true),
            (mounted(with_driver), Store::Secret, vec![], true, false),
        ] {
            let expected = Use { store, name: "a", keys, takes_all, is_volume, is_optional: false };
            assert_eq!(PodSpec(&spec).uses(), [expected], "{spec}");
        }
    }
}
