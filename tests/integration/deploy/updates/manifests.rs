//! Manifests of the common kinds, and random edits of them.

use fastrand::Rng;
use serde_json::{Value, json};

pub struct Kind {
    pub plural: &'static str,
    /// Valid manifests that differ as much as they can. Edits take their values from these.
    pub samples: Vec<Value>,
    /// The fields that the server does not let change.
    pub immutable: &'static [&'static str],
    /// Where its pod's spec is, if it has one.
    pub pod: Option<&'static str>,
}

impl Kind {
    fn new(api_version: &str, kind: &str, plural: &'static str, bodies: Value) -> Self {
        let metadata = [
            json!({}),
            json!({"labels": {"team": "shop", "tier": "web"}, "annotations": {"owner": "shop"}}),
            json!({"labels": {"team": "search"}, "finalizers": ["example.com/keep"]}),
        ];
        let sample = |(body, metadata): (&Value, &Value)| {
            let mut sample = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
            json_patch::merge(&mut sample, body);
            sample
        };
        let samples = bodies.as_array().unwrap().iter().zip(metadata.iter().cycle()).map(sample).collect();
        Self { plural, samples, immutable: &[], pod: None }
    }

    /// Adds, changes, drops, nulls or empties one field. The result may be invalid.
    pub fn edit(&self, manifest: &Value, random: &mut Rng) -> Value {
        let mut edited = manifest.clone();
        let sample = random.choice(&self.samples).unwrap();
        let takes_from_sample = random.bool();
        let pointer = any_pointer(if takes_from_sample { sample } else { manifest }, random);
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let new = match random.u8(0..3) {
            _ if takes_from_sample => sample.pointer(&pointer).cloned(),
            0 => None,
            1 => Some(Value::Null),
            _ => manifest.pointer(&pointer).map(emptied),
        };
        match (edited.pointer_mut(parent), new) {
            (Some(Value::Object(fields)), Some(new)) => drop(fields.insert(key.into(), new)),
            (Some(Value::Object(fields)), None) => drop(fields.remove(key)),
            (Some(Value::Array(list)), Some(new)) if takes_from_sample && !list.contains(&new) => {
                list.insert(random.usize(..=list.len()), new);
            }
            (Some(Value::Array(list)), Some(new)) if !takes_from_sample => list[key.parse::<usize>().unwrap()] = new,
            (Some(Value::Array(list)), None) => drop(list.remove(key.parse().unwrap())),
            _ => {}
        }
        edited
    }
}

fn any_pointer(manifest: &Value, random: &mut Rng) -> String {
    fn collect(pointer: String, value: &Value, all: &mut Vec<String>) {
        for (key, value) in value.as_object().into_iter().flatten() {
            collect(format!("{pointer}/{key}"), value, all);
        }
        for (index, value) in value.as_array().into_iter().flatten().enumerate() {
            collect(format!("{pointer}/{index}"), value, all);
        }
        all.push(pointer);
    }
    let mut all = Vec::new();
    collect(String::new(), manifest, &mut all);
    all.retain(|pointer| !["", "/apiVersion", "/kind", "/metadata"].contains(&&**pointer));
    random.choice(all).unwrap_or_else(|| "/metadata/labels".into())
}

fn emptied(value: &Value) -> Value {
    match value {
        Value::Object(_) => json!({}),
        Value::Array(_) => json!([]),
        Value::Number(_) => json!(0),
        Value::Bool(_) => json!(false),
        _ => json!(""),
    }
}

fn pods() -> [Value; 3] {
    let plain = json!({"containers": [{"name": "web", "image": "web"}]});
    let rich = json!({
        "serviceAccountName": "robot", "hostNetwork": true, "nodeSelector": {"zone": "a", "disk": "fast"},
        "imagePullSecrets": [{"name": "pull"}], "tolerations": [{"key": "busy", "operator": "Exists"}],
        "securityContext": {"runAsUser": 7}, "terminationGracePeriodSeconds": 5,
        "volumes": [{"name": "files", "configMap": {"name": "settings"}}, {"name": "scratch", "emptyDir": {}}],
        "containers": [{
            "name": "web", "image": "web:1", "args": ["serve", "fast"],
            "ports": [{"name": "http", "containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}],
            "env": [{"name": "MODE", "value": "fast"}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "resources": {"limits": {"cpu": 1, "memory": "1024Mi"}, "requests": {"cpu": "0.5"}},
            "readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 3},
            "volumeMounts": [{"name": "files", "mountPath": "/etc/web"}],
        }],
    });
    let other = json!({
        "serviceAccount": "legacy", "dnsPolicy": "Default", "nodeSelector": {"zone": "b"},
        "imagePullSecrets": [{"name": ""}], "volumes": [{"name": "files", "secret": {"secretName": "keys"}}],
        "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"app": "web"}}}],
        "initContainers": [{"name": "setup", "image": "setup:1"}],
        "containers": [
            {"name": "web", "image": "web:2", "imagePullPolicy": "Never", "readinessProbe": {"tcpSocket": {"port": 53}},
                "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
                "env": [{"name": "MODE", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "mode"}}}, {"name": "POD", "value": "a"}]},
            {"name": "helper", "image": "helper:latest"},
        ],
    });
    [plain, rich, other]
}

fn workloads() -> [Kind; 3] {
    let selector = json!({"matchLabels": {"app": "web"}});
    let [plain, rich, other] =
        pods().map(|spec| json!({"metadata": {"labels": {"app": "web", "more": "a"}}, "spec": spec}));
    let deployments = json!([
        {"spec": {"selector": selector, "template": plain}},
        {"spec": {"selector": selector, "template": rich, "replicas": 3, "strategy": {"type": "Recreate"}}},
        {"spec": {"selector": selector, "template": other, "paused": true, "strategy": {"rollingUpdate": {"maxSurge": 2}}}},
    ]);
    let claims = json!([{"metadata": {"name": "data", "labels": {"a": "b"}}, "spec": claim()}]);
    let sets = json!([
        {"spec": {"selector": selector, "template": plain, "serviceName": "web"}},
        {"spec": {"selector": selector, "template": rich, "serviceName": "web", "replicas": 2, "updateStrategy": {"type": "OnDelete"}}},
        {"spec": {"selector": selector, "template": other, "serviceName": "web", "volumeClaimTemplates": claims,
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}},
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}},
    ]);
    let [plain, rich, other] = pods().map(|mut spec| {
        spec["restartPolicy"] = "Never".into();
        json!({"spec": {"template": {"spec": spec}}})
    });
    let cron_jobs = json!([
        {"spec": {"schedule": "0 * * * *", "jobTemplate": plain}},
        {"spec": {"schedule": "5 * * * *", "jobTemplate": rich, "suspend": true, "concurrencyPolicy": "Forbid"}},
        {"spec": {"schedule": "@daily", "jobTemplate": other, "successfulJobsHistoryLimit": 9}},
    ]);
    let pod = Some("/spec/template/spec");
    [
        Kind { pod, immutable: &["/spec/selector"], ..Kind::new("apps/v1", "Deployment", "deployments", deployments) },
        Kind {
            pod,
            immutable: &["/spec/selector", "/spec/serviceName", "/spec/volumeClaimTemplates"],
            ..Kind::new("apps/v1", "StatefulSet", "statefulsets", sets)
        },
        Kind {
            pod: Some("/spec/jobTemplate/spec/template/spec"),
            ..Kind::new("batch/v1", "CronJob", "cronjobs", cron_jobs)
        },
    ]
}

fn claim() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// The custom resource has this `api_version`, and [`widget_schema`].
pub fn kinds(api_version: &str) -> Vec<Kind> {
    let services = json!([
        {"spec": {"ports": [{"name": "http", "port": 80}]}},
        {"spec": {"type": "NodePort", "selector": {"app": "web", "tier": "a"}, "sessionAffinity": "ClientIP", "externalTrafficPolicy": "Local",
            "ports": [{"name": "http", "port": 80, "targetPort": 8080}, {"name": "dns", "port": 53, "protocol": "UDP"}]}},
        {"spec": {"type": "LoadBalancer", "selector": {"app": "shop"}, "ipFamilyPolicy": "PreferDualStack", "clusterIP": "",
            "ports": [{"name": "web", "port": 81}, {"name": "tcp", "port": 53}]}},
        {"spec": {"type": "ExternalName", "externalName": "shop.example.com"}},
        {"spec": {"clusterIP": "None", "selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]}},
    ]);
    let mut spelt_out = claim();
    spelt_out["storageClassName"] = Value::Null;
    spelt_out["volumeName"] = "".into();
    spelt_out["volumeMode"] = "Filesystem".into();
    let mut claims =
        Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims", json!(vec![json!({"spec": claim()}); 3]));
    claims.samples[1]["spec"] = spelt_out;
    let accounts = json!([
        {},
        {"imagePullSecrets": [{"name": "pull"}, {"name": "mirror"}], "automountServiceAccountToken": false},
        {"imagePullSecrets": [{"name": ""}]},
    ]);
    let role = json!({"kind": "Role", "name": "read"});
    let bindings = json!([
        {"roleRef": role},
        {"roleRef": role, "subjects": [{"kind": "User", "name": "ada"}, {"kind": "ServiceAccount", "name": "robot"}]},
        {"roleRef": {"kind": "Role", "name": "read", "apiGroup": "rbac.authorization.k8s.io"}, "subjects": [{"kind": "Group", "name": "shop"}]},
    ]);
    let maps = json!([{}, {"data": {"a": "1", "b": "2"}}, {"data": {"a": "3"}, "binaryData": {"c": "eA=="}}]);
    let widgets = json!([
        {"spec": {}},
        {"spec": {"size": 3, "parts": [{"name": "a", "weight": 2}, {"name": "b"}], "picks": {"a": "1", "b": "2"}, "free": {"a": {"b": 1}, "c": [1]}}},
        {"spec": {"parts": [{"name": "c"}], "picks": {"c": "3"}, "free": {"a": "text", "c": [{"d": true}], "e": {"f": {"g": 1}}}}},
    ]);
    let others = [
        Kind::new("v1", "Service", "services", services),
        Kind { immutable: &["/spec"], ..claims },
        Kind::new("v1", "ServiceAccount", "serviceaccounts", accounts),
        Kind {
            immutable: &["/roleRef"],
            ..Kind::new("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", bindings)
        },
        Kind::new("v1", "ConfigMap", "configmaps", maps),
        Kind::new(api_version, "Widget", "widgets", widgets),
    ];
    workloads().into_iter().chain(others).collect()
}

/// It has defaults, a list with keys, a map that is managed whole, and a part that takes anything.
pub fn widget_schema() -> Value {
    let part = json!({"type": "object", "required": ["name"],
        "properties": {"name": {"type": "string"}, "weight": {"type": "integer", "default": 1}}});
    let spec = json!({
        "size": {"type": "integer", "default": 1},
        "parts": {"type": "array", "items": part, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        "picks": {"type": "object", "additionalProperties": {"type": "string"}, "x-kubernetes-map-type": "atomic"},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    json!({"type": "object", "properties": {"spec": {"type": "object", "properties": spec}}})
}
