//! From the wanted and the live pools to changes and refusals. Pure.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::desired::{Desired, Product, Wanted};
use crate::{
    clients::ocm::{Cluster, Flavor, Pool, PoolPatch, Size},
    framework::{Plan, Risk, Step},
    model::{Action, Code, Difference, Finding, Verb},
};

/// A new pool of a multi-AZ cluster spans this many zones.
const MULTI_AZ_ZONES: u32 = 3;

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

/// A cluster is usable if it is ready, and is what the data say it is.
pub fn usable(want: &Desired, found: Option<Cluster>) -> Result<Cluster, Finding> {
    let mismatch = |field: &str, live: &dyn std::fmt::Display, wanted: &dyn std::fmt::Display| {
        let finding =
            Code::CLUSTER_MISMATCH.finding(format!("`spec.{field}` is {wanted} in the data, but {live} in OCM"));
        Err(finding
            .at(&want.spec.place)
            .help(format!("set `spec.{field}` to {live}, if this is the cluster that is meant")))
    };
    let Some(cluster) = found else {
        let words = format!("organization {} has no cluster `{}` yet", want.organization.id, want.name);
        return Err(Code::CLUSTER_NOT_FOUND.finding(words));
    };
    if cluster.state != "ready" {
        let words = format!("the cluster's state is `{}`, so its pools are left alone", cluster.state);
        return Err(Code::CLUSTER_NOT_READY.finding(words));
    }
    if cluster.product.id != want.spec.product.id() {
        return mismatch("product", &cluster.product.id, &want.spec.product.id());
    }
    if cluster.hypershift.enabled != want.spec.hypershift {
        return mismatch("hypershift", &cluster.hypershift.enabled, &want.spec.hypershift);
    }
    Ok(cluster)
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
        if flavor == Flavor::Classic
            && let Some(zones) = zones_to_check(pool, live, is_multi_az)
            && let Some(refusal) = uneven(pool, zones)
        {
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

/// Says over how many zones the pool's nodes are to be spread. A live pool whose size stays needs no check.
fn zones_to_check(wanted: &Pool, live: Option<&Pool>, is_multi_az: bool) -> Option<u32> {
    match live {
        None => is_multi_az.then_some(MULTI_AZ_ZONES),
        Some(live) if live.size == wanted.size => None,
        Some(live) => live.zones,
    }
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
    let mut fields = vec![("instance_type", &*live.instance_type, &*wanted.instance_type)];
    if flavor == Flavor::Hosted
        && let Some(subnet) = wanted.subnet.as_deref()
    {
        fields.push(("subnet", live.subnet.as_deref().unwrap_or_default(), subnet));
    }
    let refuse = |(field, old, new)| {
        Code::IMMUTABLE_FIELD
            .finding(format!("`{field}` of pool `{}` cannot change from {old} to {new}", wanted.id))
            .help("add a pool with a new `id`, and remove this one once the new one carries the load")
    };
    fields.into_iter().filter(|(_, old, new)| old != new).map(refuse).collect()
}

fn patch(live: &Pool, wanted: &Pool) -> Option<PoolPatch> {
    fn changed<T: PartialEq + Clone>(live: &T, wanted: &T) -> Option<T> {
        (live != wanted).then(|| wanted.clone())
    }
    let size = changed(&live.size, &wanted.size);
    let labels = changed(&live.labels, &wanted.labels);
    let taints = changed(&live.taints, &wanted.taints);
    if size.is_none() && labels.is_none() && taints.is_none() {
        return None;
    }
    Some(PoolPatch { id: wanted.id.clone(), size, labels, taints })
}

fn differences(old: Option<&Pool>, new: Option<&Pool>, flavor: Flavor) -> Vec<Difference> {
    let [mut old, mut new] = [old, new].map(|pool| pool.map(|pool| fields(pool, flavor)).unwrap_or_default());
    let names: BTreeSet<String> = old.keys().chain(new.keys()).cloned().collect();
    let all = names.into_iter().map(|name| Difference::new(&name, old.remove(&name), new.remove(&name)));
    all.filter(|difference| difference.old != difference.new).collect()
}

/// Describes a pool for a diff, by the keys that the data use.
fn fields(pool: &Pool, flavor: Flavor) -> BTreeMap<String, String> {
    let size = match pool.size {
        Size::Fixed(replicas) => ("replicas", replicas.to_string()),
        Size::Autoscale { min, max } => ("autoscale", format!("{min} to {max}")),
    };
    let subnet = match flavor {
        Flavor::Hosted => pool.subnet.as_deref().unwrap_or_default(),
        Flavor::Classic => "",
    };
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
