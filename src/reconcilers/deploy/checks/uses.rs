//! Whether the Secrets, ConfigMaps and keys that workloads use will exist once the deploy is done. Pure.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::{
    k8s::{
        dry_run::DryRunResult,
        marks::{LAST_APPLIED, MANAGED},
        object::{Identity, Object},
        pod::{PodSpec, Use, items},
    },
    model::{Code, Finding},
};

const SERVING_CERT: [&str; 2] =
    ["service.beta.openshift.io/serving-cert-secret-name", "service.alpha.openshift.io/serving-cert-secret-name"];

/// The names of a Secret's or ConfigMap's keys.
#[derive(Clone, Default)]
pub struct Keys {
    text: BTreeSet<String>,
    /// The keys of `binaryData` can be mounted as volumes, but not used as variables.
    binary: BTreeSet<String>,
    /// A controller will write the object, with keys that cannot be known in advance.
    is_open: bool,
}

impl Keys {
    pub fn of(object: &Value) -> Self {
        let keys = |field| object[field].as_object().into_iter().flat_map(|entries| entries.keys().cloned());
        Self {
            text: keys("data").chain(keys("stringData")).collect(),
            binary: keys("binaryData").collect(),
            is_open: false,
        }
    }

    fn provides(&self, key: &str, is_volume: bool) -> bool {
        self.is_open || self.text.contains(key) || (is_volume && self.binary.contains(key))
    }
}

/// The Secrets and ConfigMaps, with their keys. `None` stands for an object that will not exist, and an object that
/// could not be read has no entry.
pub type Stores = HashMap<Identity, Option<Keys>>;

/// The Secrets and ConfigMaps that the deploy itself provides. They take precedence over the live ones.
pub fn planned<'a>(objects: impl Iterator<Item = (&'a Object, Option<&'a DryRunResult>)>) -> Stores {
    let known = |keys: &[&str]| Some(Keys { text: keys.iter().map(|key| (*key).into()).collect(), ..Keys::default() });
    // Every namespace gets this one.
    let mut stores = Stores::from([(Identity::core("ConfigMap", "kube-root-ca.crt"), known(&["ca.crt"]))]);
    for (Object { id, body, .. }, result) in objects {
        if id.is_core("Secret") || id.is_core("ConfigMap") {
            stores.insert(id.clone(), Some(keys_after_deploy(body, result)));
        }
        for (name, keys) in secrets_made_for(id, body) {
            let keys = keys.map_or(Some(Keys { is_open: true, ..Keys::default() }), known);
            stores.entry(Identity::core("Secret", name)).or_insert(keys);
        }
    }
    stores
}

fn keys_after_deploy(store: &Value, result: Option<&DryRunResult>) -> Keys {
    let mut keys = Keys::of(store);
    let Some(live) = result.and_then(|result| result.live.as_ref()) else {
        keys.text.extend(injected_keys(store).iter().map(|key| (*key).into()));
        return keys;
    };
    // Only the record of the last apply shows that a live key is somebody else's, and so will stay.
    let has_record = [LAST_APPLIED, MANAGED].iter().any(|key| live["metadata"]["annotations"][key].is_string());
    if has_record && let Some(stored) = result.and_then(|result| result.stored.as_ref()) {
        keys.text.extend(Keys::of(stored).text);
    }
    keys
}

/// What the cluster adds to a new Secret or ConfigMap that asks for it.
fn injected_keys(store: &Value) -> &'static [&'static str] {
    let Some(metadata) = store.get("metadata") else { return &[] };
    if metadata["labels"]["config.openshift.io/inject-trusted-cabundle"] == "true" {
        &["ca-bundle.crt"]
    } else if metadata["annotations"]["service.beta.openshift.io/inject-cabundle"] == "true" {
        &["service-ca.crt"]
    } else if store["type"] == "kubernetes.io/service-account-token" {
        &["token", "ca.crt", "namespace"]
    } else {
        &[]
    }
}

/// The Secrets that a controller makes for an object, each with its keys if they are known.
fn secrets_made_for<'a>(id: &'a Identity, body: &'a Value) -> Vec<(&'a str, Option<&'static [&'static str]>)> {
    const TLS: Option<&[&str]> = Some(&["tls.crt", "tls.key"]);
    let spec = &body["spec"];
    let annotations = &body["metadata"]["annotations"];
    let own = &body["metadata"]["name"];
    let is_issued =
        ["cert-manager.io/issuer", "cert-manager.io/cluster-issuer"].iter().any(|key| annotations[key].is_string());
    let (names, keys): (Vec<&Value>, _) = match (&*id.group, &*id.kind) {
        ("", "Service") => (SERVING_CERT.iter().map(|key| &annotations[key]).collect(), TLS),
        ("networking.k8s.io", "Ingress") if is_issued => {
            (items(&spec["tls"]).map(|tls| &tls["secretName"]).collect(), None)
        }
        ("cert-manager.io", "Certificate") => (vec![&spec["secretName"]], None),
        ("external-secrets.io", "ExternalSecret") => (vec![spec["target"].get("name").unwrap_or(own)], None),
        ("bitnami.com", "SealedSecret") => (vec![own], None),
        ("secrets.hashicorp.com", _) => (vec![&spec["destination"]["name"]], None),
        ("secrets-store.csi.x-k8s.io", "SecretProviderClass") => {
            (items(&spec["secretObjects"]).map(|synced| &synced["secretName"]).collect(), None)
        }
        _ => (Vec::new(), None),
    };
    names.into_iter().filter_map(Value::as_str).map(|name| (name, keys)).collect()
}

/// The workload's references to Secrets and ConfigMaps that are not optional.
pub fn needs(workload: &Object) -> impl Iterator<Item = (Identity, Use<'_>)> {
    let uses = PodSpec::of(&workload.id.kind, &workload.body).map(|pod| pod.uses()).unwrap_or_default();
    uses.into_iter().filter(|used| !used.is_optional).map(|used| (Identity::core(used.store.kind(), used.name), used))
}

pub fn faults(workload: &Object, stores: &Stores) -> Vec<Finding> {
    let mut lacking = BTreeSet::new();
    for (id, used) in needs(workload) {
        match stores.get(&id) {
            Some(Some(keys)) => {
                let absent = used.keys.into_iter().filter(|key| !keys.provides(key, used.is_volume));
                lacking.extend(absent.map(|key| (id.clone(), Some(key))));
            }
            Some(None) => {
                lacking.insert((id, None));
            }
            None => {}
        }
    }
    let fault = |(id, key): (Identity, Option<&str>)| {
        let finding = match key {
            Some(key) => {
                workload.finding(Code::MISSING_KEY, format_args!("uses the key `{key}`, which {id} does not have"))
            }
            None => workload
                .finding(Code::MISSING_REFERENCE, format_args!("uses {id}, which would not exist after the deploy")),
        };
        finding.missing(&id.kind, &id.name)
    };
    lacking.into_iter().map(fault).collect()
}
