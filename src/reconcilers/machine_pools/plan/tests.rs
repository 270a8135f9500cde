use proptest::prelude::*;

use super::*;
use crate::{
    clients::ocm::{Effect, Taint},
    reconcilers::machine_pools::desired::tests::wanting,
    testing::seeded,
};

const OSD: &str = "{product: osd}";
const ROSA: &str = "{product: rosa}";
const HOSTED: &str = "{product: rosa, hypershift: yes}";

/// The actions and finding codes that lead from the `live` pools to the `wanted` ones, both in the data's words.
fn planned(spec: &str, live: &str, wanted: &str) -> Vec<String> {
    let live: Vec<Pool> = wanting(spec, live).unwrap().pools.into_iter().map(|wanted| wanted.pool).collect();
    let plan = plan(&wanting(spec, wanted).unwrap(), &live, false);
    plan.actions().map(Action::to_string).chain(plan.findings.iter().map(|finding| finding.code.to_string())).collect()
}

#[test]
fn creates_come_first_then_updates_then_deletes_by_id() {
    let live = "[&p {id: z, instance_type: m, replicas: 1}, {<<: *p, id: y}, {<<: *p, id: kept}]";
    let wanted = "[&p {id: kept, instance_type: m, replicas: 0}, {<<: *p, id: b}, {<<: *p, id: a}]";
    let expected = [
        "create MachinePool/b",
        "create MachinePool/a",
        "update MachinePool/kept",
        "delete MachinePool/y",
        "delete MachinePool/z",
    ];
    assert_eq!(planned(OSD, live, wanted), expected);
}

#[test]
fn empty_and_absent_are_equal_and_taints_are_a_set() {
    let live =
        "[{id: a, instance_type: m, replicas: 1, taints: [{key: k, effect: NoExecute}, {key: j, effect: NoSchedule}]}]";
    let wanted = "[{id: a, instance_type: m, replicas: 1, labels: {},
                    taints: [{key: j, value: '', effect: NoSchedule}, {key: k, effect: NoExecute}]}]";
    assert_eq!(planned(OSD, live, wanted), [""; 0]);
    assert_eq!(
        planned(OSD, live, "[{id: a, instance_type: m, replicas: 1}]"),
        ["update MachinePool/a", "new-nodes-only"]
    );
}

#[test]
fn an_immutable_field_is_refused_and_its_pool_left_alone() {
    let live = "[{id: a, instance_type: m, replicas: 1, subnet: one}]";
    assert_eq!(planned(OSD, live, "[{id: a, instance_type: large, replicas: 2}]"), ["immutable-field"]);
    assert_eq!(planned(HOSTED, live, "[{id: a, instance_type: m, replicas: 2, subnet: two}]"), ["immutable-field"]);
    assert_eq!(planned(HOSTED, live, "[{id: a, instance_type: m, replicas: 2}]"), ["update NodePool/a"]);
    assert_eq!(planned(ROSA, live, "[{id: a, instance_type: m, replicas: 1, subnet: two}]"), [""; 0]);
}

#[test]
fn only_osd_protects_its_worker_pool() {
    let live = "[{id: worker, instance_type: m, replicas: 1}]";
    let wanted = "[{id: a, instance_type: m, replicas: 1}]";
    assert_eq!(planned(OSD, live, wanted), ["create MachinePool/a", "protected-pool"]);
    assert_eq!(planned(ROSA, live, wanted), ["create MachinePool/a", "delete MachinePool/worker"]);
}

#[test]
fn a_cluster_is_used_only_when_it_is_ready_and_is_what_the_data_says() {
    let want = wanting(ROSA, "[{id: a, instance_type: m, replicas: 1}]").unwrap();
    let verdict = |state: &str, product: &str, hosted: bool| {
        let found = serde_json::json!({"id": "1", "name": "prod", "state": state, "product": {"id": product}, "hypershift": {"enabled": hosted}});
        usable(&want, serde_json::from_value(found).ok()).err().map(|finding| finding.code.to_string())
    };
    assert_eq!(verdict("ready", "rosa", false), None);
    assert_eq!(verdict("hibernating", "rosa", false).unwrap(), "cluster-not-ready");
    assert_eq!(verdict("ready", "osd", false).unwrap(), "cluster-mismatch");
    assert_eq!(verdict("ready", "rosa", true).unwrap(), "cluster-mismatch");
    assert_eq!(usable(&want, None).unwrap_err().code, "cluster-not-found");
}

fn any_pools() -> impl Strategy<Value = Vec<Pool>> {
    let size = prop_oneof![(0..3u32).prop_map(Size::Fixed), (1..3u32).prop_map(|min| Size::Autoscale { min, max: 3 })];
    let labels = prop::collection::btree_map("[ab]".prop_map(SmolStr::from), "[xy]?".prop_map(SmolStr::from), 0..2);
    let taint = "[ab]".prop_map(|key| Taint { key: key.into(), value: "".into(), effect: Effect::NoSchedule });
    let parts = ("m|m|m|large", prop::option::of("one|two"), size, labels, prop::collection::btree_set(taint, 0..2));
    prop::collection::btree_map("worker|a|b|c", parts, 1..4).prop_map(|pools| {
        let pool =
            |(id, (instance_type, subnet, size, labels, taints)): (String, (String, Option<String>, _, _, _))| Pool {
                zones: None,
                id: id.into(),
                instance_type: instance_type.into(),
                subnet: subnet.map(SmolStr::from),
                size,
                labels,
                taints,
            };
        pools.into_iter().map(pool).collect()
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_plan_that_was_carried_out_leaves_nothing_to_do(
        spec in prop::sample::select(&[OSD, ROSA, HOSTED][..]), wanted in any_pools(), mut live in any_pools(),
    ) {
        let mut want = wanting(spec, "[{id: a, instance_type: m, replicas: 1}]").unwrap();
        want.pools = wanted.iter().map(|pool| Wanted { pool: pool.clone(), place: want.place.clone() }).collect();
        for step in plan(&want, &live, false).steps() {
            prop_assert!(step.action.as_ref().is_some_and(|action| !action.diff.is_empty()));
            match &step.change {
                Change::Create(pool) => {
                    prop_assert!(live.iter().all(|other| other.id != pool.id));
                    live.push(pool.clone());
                }
                Change::Update(patch) => {
                    let pool = live.iter_mut().find(|pool| pool.id == patch.id).unwrap();
                    pool.size = patch.size.unwrap_or(pool.size);
                    pool.labels = patch.labels.clone().unwrap_or(pool.labels.clone());
                    pool.taints = patch.taints.clone().unwrap_or(pool.taints.clone());
                }
                Change::Delete(id) => {
                    prop_assert!(wanted.iter().all(|pool| pool.id != *id) && (spec, id.as_str()) != (OSD, "worker"));
                    live.retain(|pool| pool.id != *id);
                }
            }
        }
        prop_assert_eq!(plan(&want, &live, false).steps().count(), 0);
    }
}

#[test]
fn a_pool_that_ocm_would_refuse_is_rejected_in_the_plan() {
    let pools = |size: &str| wanting(ROSA, &format!("[{{id: a, instance_type: m, {size}}}]"));
    let is_refused = |size, live: &[Pool]| !plan(&pools(size).unwrap(), live, true).findings.is_empty();
    let live = |zones| [Pool { zones, ..pools("replicas: 3").unwrap().pools.remove(0).pool }];
    assert!(is_refused("replicas: 1", &[]) && is_refused("autoscale: {min_replicas: 3, max_replicas: 4}", &[]));
    assert!(
        !is_refused("replicas: 6", &[])
            && !is_refused("replicas: 1", &live(Some(1)))
            && is_refused("replicas: 1", &live(Some(3)))
    );
    for bad in ["labels: {'a b': c}", "labels: {a: 'b c'}", "taints: [{key: '-a', effect: NoSchedule}]"] {
        assert!(pools(&format!("replicas: 3, {bad}")).is_err(), "{bad}");
    }
}
