//! What the pod spec of a workload refers to. It is read leniently, since the workload may be one that the server refuses.

use serde_json::Value;

use super::object::Identity;
use crate::clients::kube::{Kind, Resource};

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
    /// It also gets the keys that it does not name.
    pub takes_all: bool,
    pub is_volume: bool,
    pub is_optional: bool,
}

pub struct PodSpec<'a>(&'a Value);

impl<'a> PodSpec<'a> {
    pub fn of(kind: &str, workload: &'a Value) -> Option<Self> {
        workload.pointer(Self::pointer(kind)?).map(Self)
    }

    /// Where a workload of this kind has it.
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
            let mut add = |source: &'a Value, volume: Option<&Value>| {
                let mut keys: Vec<_> =
                    items(&source["items"]).chain([source]).filter_map(|item| item["key"].as_str()).collect();
                let takes_all = keys.is_empty();
                let is_volume = volume.is_some();
                // A projected volume's file may come from any of its sources.
                if let Some(volume) = volume.filter(|volume| takes_all && volume["projected"].is_null()) {
                    let mounts = self.containers().flat_map(|container| items(&container["volumeMounts"]));
                    let own = mounts.filter(|mount| mount["name"] == volume["name"]);
                    keys.extend(
                        own.filter_map(|mount| mount["subPath"].as_str()).filter(|path| !matches!(*path, "" | ".")),
                    );
                }
                let name = source["secretName"].as_str().or(source["name"].as_str()).filter(|name| !name.is_empty());
                uses.extend(name.map(|name| Use {
                    store,
                    name,
                    keys,
                    takes_all,
                    is_volume,
                    is_optional: source["optional"] == true,
                }));
            };
            for container in self.containers() {
                items(&container["env"])
                    .for_each(|variable| add(&variable["valueFrom"][format!("{prefix}KeyRef")], None));
                items(&container["envFrom"]).for_each(|source| add(&source[format!("{prefix}Ref")], None));
            }
            for volume in items(&self.0["volumes"]) {
                items(&volume["projected"]["sources"])
                    .chain([volume])
                    .for_each(|source| add(&source[prefix], Some(volume)));
                if store == Store::Secret {
                    // The credentials of a volume's driver.
                    let sources = volume.as_object().into_iter().flat_map(|sources| sources.values());
                    sources
                        .flat_map(|source| [&source["secretRef"], &source["nodePublishSecretRef"]])
                        .chain([&volume["azureFile"]])
                        .for_each(|login| add(login, None));
                }
            }
        }
        uses
    }

    /// Every object of the namespace that it names.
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

/// Whether a label selector picks a pod with these `labels`. One that is empty picks none, as that of a Service does.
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
    pairs.chain(expressions).reduce(|all, one| all && one).unwrap_or(false)
}

/// The items of a list, and nothing for any other value.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
