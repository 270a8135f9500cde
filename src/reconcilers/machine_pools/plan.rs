//! From the wanted and the live pools to changes and refusals. Pure.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::desired::{Desired, Product, Wanted};
use crate::{
    clients::ocm::{Cluster, Flavor, Pool, PoolPatch, Size},
    framework::{Plan, Risk, Step},
    model::{Action, Code, Difference, Finding, Verb},
};

pub struct Observed {
    pub cluster_id: String,
    pub is_multi_az: bool,
    pub pools: Vec<Pool>,
}

#[derive(Debug)]
pub enum Change {
    Create(Pool),
    Update(PoolPatch),
    Delete(SmolStr),
}

pub fn ignored_subnets(want: &Desired) -> Vec<Finding> {
    let ignored = want.pools.iter().filter(|wanted| wanted.pool.subnet.is_some() && want.flavor() == Flavor::Classic);
    let warn = |Wanted { pool, place }: &Wanted| {
        Code::SUBNET_IGNORED
            .finding(format!("pool `{}` has a `subnet`, which only hosted clusters use", pool.id))
            .at(place)
    };
    ignored.map(warn).collect()
}

/// The cluster, if it is ready and is what the data says it is.
pub fn usable(want: &Desired, found: Option<Cluster>) -> Result<Cluster, Finding> {
    let mismatch = |field: &str, live: &dyn std::fmt::Display, wanted: &dyn std::fmt::Display| {
        let finding =
            Code::CLUSTER_MISMATCH.finding(format!("`spec.{field}` is {wanted} in the data, but {live} in OCM"));
        Err(finding
            .at(&want.spec.place)
            .help(format!("set `spec.{field}` to {live}, if this is the cluster that is meant")))
    };
    match found {
        None => Err(Code::CLUSTER_NOT_FOUND
            .finding(format!("organization {} has no cluster `{}` yet", want.organization.id, want.name))),
        Some(cluster) if cluster.state != "ready" => Err(Code::CLUSTER_NOT_READY
            .finding(format!("the cluster's state is `{}`, so its pools are left alone", cluster.state))),
        Some(cluster) if cluster.product.id != want.spec.product.id() => {
            mismatch("product", &cluster.product.id, &want.spec.product.id())
        }
        Some(cluster) if cluster.hypershift.enabled != want.spec.hypershift => {
            mismatch("hypershift", &cluster.hypershift.enabled, &want.spec.hypershift)
        }
        Some(cluster) => Ok(cluster),
    }
}

pub fn plan(want: &Desired, live: &[Pool], is_multi_az: bool) -> Plan<Change> {
    let flavor = want.flavor();
    let step = |verb, id: &str, old: Option<&Pool>, new: Option<&Pool>, change| {
        Step::new(Action::new(verb, flavor.kind(), id, differences(old, new, flavor)), change)
    };
    let mut unclaimed: BTreeMap<&SmolStr, &Pool> = live.iter().map(|pool| (&pool.id, pool)).collect();
    let mut plan = Plan::default();
    let mut creations = Vec::new();
    let mut updates = Vec::new();
    let mut removals = Vec::new();

    for Wanted { pool, place } in &want.pools {
        let live = unclaimed.remove(&pool.id);
        let zones = live.map_or(is_multi_az.then_some(3), |live| live.zones.filter(|_| live.size != pool.size));
        if let Some(refusal) = zones.filter(|_| flavor == Flavor::Classic).and_then(|zones| uneven(pool, zones)) {
            plan.findings.push(refusal.at(place));
            continue;
        }
        let Some(live) = live else {
            creations.push(vec![step(Verb::Create, &pool.id, None, Some(pool), Change::Create(pool.clone()))]);
            continue;
        };
        let refusals = immutable_changes(live, pool, flavor);
        if !refusals.is_empty() {
            plan.findings.extend(refusals.into_iter().map(|refusal| refusal.at(place)));
        } else if let Some(patch) = patch(live, pool) {
            if patch.labels.is_some() || patch.taints.is_some() {
                let message = format!("nodes that pool `{}` already has may keep their old labels and taints", pool.id);
                plan.findings.push(Code::NEW_NODES_ONLY.finding(message).at(place));
            }
            let updated = Pool { subnet: live.subnet.clone(), ..pool.clone() };
            let removes_all_nodes = patch.size == Some(Size::Fixed(0));
            let update = step(Verb::Update, &pool.id, Some(live), Some(&updated), Change::Update(patch));
            if removes_all_nodes {
                removals.push(update.with_risk(Risk::Destructive));
            } else {
                updates.push(vec![update]);
            }
        }
    }

    for (id, pool) in unclaimed {
        if want.spec.product == Product::Osd && id == "worker" {
            let finding =
                Code::PROTECTED_POOL.finding("pool `worker` cannot be deleted from an OSD cluster").at(&want.place);
            plan.findings.push(finding.help("list it again"));
        } else {
            removals.push(step(Verb::Delete, id, Some(pool), None, Change::Delete(id.clone())));
        }
    }
    plan.then(creations);
    plan.then(updates);
    plan.then_on_success(removals);
    plan
}

/// OCM gives each zone of a machine pool the same number of nodes.
fn uneven(pool: &Pool, zones: u32) -> Option<Finding> {
    let counts = match pool.size {
        Size::Fixed(replicas) => [replicas; 2],
        Size::Autoscale { min, max } => [min, max],
    };
    let count = counts.into_iter().find(|count| zones > 1 && count % zones != 0)?;
    Some(
        Code::INVALID_DATA
            .finding(format!("pool `{}` spans {zones} zones, which cannot share {count} nodes", pool.id))
            .help(format!("use a multiple of {zones}")),
    )
}

fn immutable_changes(live: &Pool, wanted: &Pool, flavor: Flavor) -> Vec<Finding> {
    let subnet = wanted.subnet.as_deref().filter(|_| flavor == Flavor::Hosted);
    let subnet = subnet.map(|subnet| ("subnet", live.subnet.as_deref().unwrap_or_default(), subnet));
    let fields = [("instance_type", &*live.instance_type, &*wanted.instance_type)].into_iter().chain(subnet);
    let refuse = |(field, old, new)| {
        Code::IMMUTABLE_FIELD
            .finding(format!("`{field}` of pool `{}` cannot change from {old} to {new}", wanted.id))
            .help("add a pool with a new `id`, and remove this one once the new one carries the load")
    };
    fields.filter(|(_, old, new)| old != new).map(refuse).collect()
}

fn patch(live: &Pool, wanted: &Pool) -> Option<PoolPatch> {
    fn changed<T: PartialEq + Clone>(live: &T, wanted: &T) -> Option<T> {
        (live != wanted).then(|| wanted.clone())
    }
    let size = changed(&live.size, &wanted.size);
    let labels = changed(&live.labels, &wanted.labels);
    let taints = changed(&live.taints, &wanted.taints);
    (size.is_some() || labels.is_some() || taints.is_some()).then(|| PoolPatch {
        id: wanted.id.clone(),
        size,
        labels,
        taints,
    })
}

fn differences(old: Option<&Pool>, new: Option<&Pool>, flavor: Flavor) -> Vec<Difference> {
    let [mut old, mut new] = [old, new].map(|pool| pool.map(|pool| fields(pool, flavor)).unwrap_or_default());
    let names: BTreeSet<String> = old.keys().chain(new.keys()).cloned().collect();
    let all = names.into_iter().map(|name| Difference::new(&name, old.remove(&name), new.remove(&name)));
    all.filter(|difference| difference.old != difference.new).collect()
}

/// A pool in the data's words, for people.
fn fields(pool: &Pool, flavor: Flavor) -> BTreeMap<String, String> {
    let size = match pool.size {
        Size::Fixed(replicas) => ("replicas", replicas.to_string()),
        Size::Autoscale { min, max } => ("autoscale", format!("{min} to {max}")),
    };
    let subnet = pool.subnet.as_deref().filter(|_| flavor == Flavor::Hosted).unwrap_or_default();
    let taints: Vec<String> = pool.taints.iter().map(ToString::to_string).collect();
    let plain = [
        ("instance_type", pool.instance_type.to_string()),
        size,
        ("subnet", subnet.into()),
        ("taints", taints.join(", ")),
    ];
    let labels = pool.labels.iter().map(|(key, value)| (format!("labels.{key}"), value.to_string()));
    plain
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), value))
        .chain(labels)
        .collect()
}

#[cfg(test)]
mod tests;
