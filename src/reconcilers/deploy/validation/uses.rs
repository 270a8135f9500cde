//! Whether the Secrets, ConfigMaps and keys that workloads use will exist once the deploy is done. Pure.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::{
    k8s::{
        object::{Identity, Object},
        pod::{PodSpec, Use},
    },
    model::{Code, Finding},
};

const SERVING_CERT: [&str; 2] =
    ["service.beta.openshift.io/serving-cert-secret-name", "service.alpha.openshift.io/serving-cert-secret-name"];

/// The names of a Secret's or ConfigMap's keys.
#[derive(Clone, Default)]
pub struct Keys {
    text: BTreeSet<String>,
    /// They serve volumes, and not variables.
    binary: BTreeSet<String>,
}

impl Keys {
    pub fn of(object: &Value) -> Self {
        let keys = |field| object[field].as_object().into_iter().flat_map(|entries| entries.keys().cloned());
        Self { text: keys("data").chain(keys("stringData")).collect(), binary: keys("binaryData").collect() }
    }
}

/// `None` stands for an object that will not exist. One that could not be read has no entry.
pub type Stores = HashMap<Identity, Option<Keys>>;

/// What the deploy itself provides, which goes before anything live.
pub fn planned<'a>(objects: impl Iterator<Item = &'a Object>) -> Stores {
    let mut stores = Stores::new();
    for Object { id, body, .. } in objects {
        if id.is_core("Secret") || id.is_core("ConfigMap") {
            stores.insert(id.clone(), Some(Keys::of(body)));
        }
        for name in SERVING_CERT
            .iter()
            .filter(|_| id.is_core("Service"))
            .filter_map(|key| body["metadata"]["annotations"][key].as_str())
        {
            let promised = Keys { text: ["tls.crt", "tls.key"].map(String::from).into(), ..Keys::default() };
            stores.entry(Identity::core("Secret", name)).or_insert(Some(promised));
        }
    }
    stores
}

/// The uses that are not optional.
pub fn needs(workload: &Object) -> impl Iterator<Item = (Identity, Use<'_>)> {
    let uses = PodSpec::of(&workload.id.kind, &workload.body).map(|pod| pod.uses()).unwrap_or_default();
    uses.into_iter().filter(|used| !used.is_optional).map(|used| (Identity::core(used.store.kind(), used.name), used))
}

pub fn faults(workload: &Object, stores: &Stores) -> Vec<Finding> {
    let mut lacking = BTreeSet::new();
    for (id, used) in needs(workload) {
        match stores.get(&id) {
            Some(Some(keys)) => {
                let absent = used
                    .keys
                    .into_iter()
                    .filter(|key| !(keys.text.contains(*key) || used.is_volume && keys.binary.contains(*key)));
                lacking.extend(absent.map(|key| (id.clone(), Some(key))));
            }
            Some(None) => drop(lacking.insert((id, None))),
            None => {}
        }
    }
    let fault = |(id, key): (Identity, Option<&str>)| {
        match key {
            Some(key) => {
                workload.finding(Code::MISSING_KEY, format_args!("uses the key `{key}`, which {id} does not have"))
            }
            None => workload
                .finding(Code::MISSING_REFERENCE, format_args!("uses {id}, which would not exist after the deploy")),
        }
        .missing(&id.kind, &id.name)
    };
    lacking.into_iter().map(fault).collect()
}
