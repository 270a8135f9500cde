//! The quotas, the limit range and the network policies that a namespace's file asks for. Pure.
//!
//! The objects have no field more than qontract-reconcile's, since one would change the checksum.

use serde_json::{Map, Value, json};
use smol_str::SmolStr;

use crate::{
    appdata::{Managed, namespace},
    catalog::{Field, Schema, View},
    framework::{
        NotRunnable,
        objects::{Duty, Parts, Rendering, Scope},
    },
    k8s::{checksum, marks::Integration, object::items_mut},
    model::{Code, Finding, Place},
};

pub const QUOTAS: Integration = Integration { name: "openshift-resourcequotas", version: "0.1.0" };
pub const LIMITS: Integration = Integration { name: "openshift-limitranges", version: "0.1.0" };
pub const NETWORK: Integration = Integration { name: "openshift-network-policies", version: "0.1.0" };
pub const KEYS: [&str; 3] = ["quota", "limitRanges", "networkPoliciesAllow"];
pub const SOURCE_LABEL: &str = "kubernetes.io/metadata.name";

const AMOUNTS: [&str; 5] = ["default", "defaultRequest", "max", "min", "maxLimitRequestRatio"];
const QUOTA_KEYS: [&str; 5] = ["limits.cpu", "limits.memory", "requests.cpu", "requests.memory", "pods"];
const RESOURCES: [&str; 2] = ["cpu", "memory"];

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub scope: Scope,
    objects: Vec<(Integration, Value, Place)>,
    /// Some source of traffic could not be read.
    pub lacks_source: bool,
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>) -> Result<Self, NotRunnable> {
        NotRunnable::if_deleted(file)?;
        let cluster = namespace::cluster_of(view, file)?;
        let [quota, range, sources] = KEYS.map(|key| file.optional::<Field<'a>>(key));
        let quota = quota?;
        let range = range?;
        let sources = sources?;
        let duty = |key: Option<Field<'_>>, duty| if key.is_some() { duty } else { Duty::PointOut };
        let mut parts = Parts::on(view, cluster);
        parts.add(QUOTAS, Managed::named_of(file, "ResourceQuota")?, duty(quota, Duty::Keep))?;
        // Two limit ranges give unpredictable defaults.
        parts.add(LIMITS, Managed::named_of(file, "LimitRange")?, duty(range, Duty::KeepAlone))?;
        parts.add(NETWORK, Managed::all_of(file, "NetworkPolicy.networking.k8s.io"), duty(sources, Duty::Keep))?;
        let parts = parts.finish()?;
        let scope = Scope::new(namespace::read(file, cluster, file.or_default("clusterAdmin")?)?, parts);

        let mut desired = Self { scope, objects: Vec::new(), lacks_source: false };
        if let Some(reference) = quota
            && desired.scope.writes(QUOTAS)
        {
            let items =
                view.follow(reference, Schema::QUOTA).and_then(|file| file.or_default::<Vec<Field<'_>>>("quotas"));
            for item in desired.unless_faulty(items).unwrap_or_default() {
                let body = resource_quota(item, &mut desired.scope.faults);
                desired.add(QUOTAS, body, item);
            }
        }
        if let Some(reference) = range
            && desired.scope.writes(LIMITS)
        {
            desired.add(LIMITS, view.follow(reference, Schema::LIMIT_RANGE).and_then(limit_range), reference);
        }
        if let Some(list) = sources
            && desired.scope.writes(NETWORK)
        {
            let faults = desired.scope.faults.len();
            for reference in desired.unless_faulty(list.read::<Vec<Field<'a>>>()).unwrap_or_default() {
                desired.add(NETWORK, source(view, reference, cluster).map(|source| network_policy(&source)), reference);
            }
            desired.lacks_source = desired.scope.faults.len() > faults;
        }
        Ok(desired)
    }

    fn unless_faulty<T>(&mut self, read: Result<T, Finding>) -> Option<T> {
        read.map_err(|fault| self.scope.faults.push(fault)).ok()
    }

    /// An object that is listed twice counts once.
    fn add(&mut self, integration: Integration, body: Result<Value, Finding>, field: Field<'_>) {
        let object = body.and_then(|body| self.scope.object(integration, body, &field.place()));
        let Some(object) = self.unless_faulty(object) else { return };
        if self.scope.named.insert(object.id.clone()) {
            self.objects.push((integration, object.body, object.place));
        } else if !self.objects.iter().any(|(_, body, _)| *body == object.body) {
            self.objects.retain(|(own, body, _)| *own != integration || body["metadata"] != object.body["metadata"]);
            self.scope.faults.push(object.finding(Code::DUPLICATE_OBJECT, "is listed twice, so it stays as it is"));
        }
    }

    pub fn rendering(&self) -> Rendering {
        let mut rendering =
            Rendering { is_whole: !self.scope.faults.iter().any(Finding::is_error), ..Rendering::default() };
        for (integration, body, place) in &self.objects {
            let mut object = self.scope.object(*integration, body.clone(), place);
            if *integration == LIMITS
                && let Ok(range) = &mut object
            {
                range.checksum = Some(checksum::of(&with_nulls(body.clone())));
            }
            rendering.add(*integration, object);
        }
        rendering
    }
}

fn resource_quota(item: Field<'_>, warnings: &mut Vec<Finding>) -> Result<Value, Finding> {
    let name = item.name("name")?;
    let resources: Field<'_> = item.required("resources")?;
    let mut hard = Map::new();
    for (key, value) in resources.read::<Map<_, _>>()? {
        let amounts = match value {
            Value::Object(amounts) => {
                amounts.into_iter().map(|(part, amount)| (format!("{key}.{part}"), amount)).collect()
            }
            amount => vec![(key, amount)],
        };
        for (key, amount) in amounts.into_iter().filter(|(_, amount)| !amount.is_null()) {
            if QUOTA_KEYS.contains(&&*key) {
                hard.insert(key, amount.as_str().map_or_else(|| amount.to_string(), String::from).into());
            } else {
                let words =
                    format!("`{key}` is left out of ResourceQuota/{name}, which gets only CPU, memory and pods");
                warnings.push(Code::NOT_MANAGED.finding(words).at(&resources.place()));
            }
        }
    }
    let mut spec = json!({"hard": hard});
    let scopes: Vec<&str> = item.or_default("scopes")?;
    if !scopes.is_empty() {
        spec["scopes"] = scopes.into();
    }
    Ok(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec}))
}

fn limit_range(file: Field<'_>) -> Result<Value, Finding> {
    let mut limits = Vec::new();
    for item in file.or_default::<Vec<Field<'_>>>("limits")? {
        let mut limit = Map::new();
        if let Some(kind) = item.optional::<Value>("type")? {
            limit.insert("type".into(), kind);
        }
        for key in AMOUNTS {
            let Some(amounts) = item.optional::<Field<'_>>(key)? else { continue };
            let mut given = Map::new();
            for resource in RESOURCES {
                if let Some(amount) = amounts.optional::<Value>(resource)? {
                    given.insert(resource.into(), amount);
                }
            }
            limit.insert(key.into(), given.into());
        }
        limits.push(limit);
    }
    let name = file.name("name")?;
    Ok(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name}, "spec": {"limits": limits}}))
}

/// Gives a limit range the nulls that qontract-reconcile's checksum includes. A null is never sent, since the server
/// would store 0.
fn with_nulls(mut range: Value) -> Value {
    for limit in items_mut(&mut range, "/spec/limits").filter_map(Value::as_object_mut) {
        for amounts in limit.values_mut().filter_map(Value::as_object_mut) {
            for resource in RESOURCES {
                amounts.entry(resource).or_insert(Value::Null);
            }
        }
    }
    if range["spec"]["limits"] == json!([]) {
        range["spec"]["limits"] = Value::Null;
    }
    range
}

fn source<'a>(view: &View<'a>, reference: Field<'a>, cluster: Field<'a>) -> Result<SmolStr, Finding> {
    let file = view.follow(reference, Schema::NAMESPACE)?;
    let name = file.name("name")?;
    let its_cluster = namespace::cluster_of(view, file)?.name("name")?;
    if its_cluster == cluster.name("name")? {
        Ok(name)
    } else {
        Err(reference.invalid(&format!("is `{name}` of the cluster `{its_cluster}`, which no policy here can let in")))
    }
}

fn network_policy(source: &str) -> Value {
    let from = json!([{"namespaceSelector": {"matchLabels": {SOURCE_LABEL: source}}}]);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": format!("allow-from-{source}-namespace")},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": from}]},
    })
}
