use super::*;
use crate::testing::{OCM_ENVIRONMENT, OCM_ORGANIZATION, with_file};

const POOL: &str = "[{id: a, instance_type: m, replicas: 1}]";

fn read(spec: &str, pools: &str, others: &[(&str, &str)]) -> Result<Desired, NotRunnable> {
    let cluster = format!(
        "$schema: /openshift/cluster-1.yml\nname: prod\nocm: {{$ref: /org.yml}}\nspec: {spec}\nmachinePools: {pools}"
    );
    with_file(&cluster, &[&[OCM_ENVIRONMENT, OCM_ORGANIZATION], others].concat(), Desired::read)
}

pub fn wanting(spec: &str, pools: &str) -> Result<Desired, NotRunnable> {
    read(spec, pools, &[])
}

#[test]
fn every_fault_is_named_with_its_line() {
    let pools = "
- {id: a, instance_type: m}
- {id: b, instance_type: m, replicas: -1}
- {id: c, instance_type: m, autoscale: {min_replicas: 3, max_replicas: 2}}
- {id: d, instance_type: m, replicas: 1, labels: {release: 4.10}}
- {id: e, instance_type: m, replicas: 1, taints: [{key: k, effect: Never}]}
- {id: a, instance_type: m, replicas: '1'}";
    let Err(NotRunnable::Faulty(faults)) = wanting("{product: aro}", pools) else { panic!("the data was accepted") };
    let said: Vec<_> =
        faults.iter().map(|fault| format!("{} {}: {}", fault.line.unwrap(), fault.code, fault.message)).collect();
    let expected = [
        "4 invalid-data: `product` must be one of osd, rosa, not the text \"aro\"",
        "6 invalid-data: this item of `machinePools` must have exactly one of `replicas` and `autoscale`",
        "7 invalid-data: `replicas` must be a whole number, 0 or more, not the number -1",
        "8 invalid-data: `min_replicas` is 3, which is above `max_replicas`, 2",
        "9 invalid-data: `release` must be text, not the number 4.1",
        "10 invalid-data: `effect` must be one of NoSchedule, PreferNoSchedule, NoExecute, not the text \"Never\"",
        "11 duplicate-pool: pool `a` is also listed on line 6",
        "11 invalid-data: `replicas` must be a whole number, 0 or more, not the text \"1\"",
    ];
    assert_eq!(said, expected);
}

#[test]
fn an_empty_list_and_a_name_that_would_change_the_search_are_refused() {
    let quoted = OCM_ORGANIZATION.1.replace("acme", "x' or name='prod");
    for (pools, organization, code) in [("[]", OCM_ORGANIZATION.1, "no-pools"), (POOL, &quoted, "invalid-data")] {
        let outcome = read("{product: osd}", pools, &[("org.yml", organization)]);
        assert!(matches!(&outcome, Err(NotRunnable::Faulty(faults)) if faults[0].code == code), "{outcome:?}");
    }
}

#[test]
fn a_disabled_target_is_not_judged() {
    let disable = "\ndisable: {integrations: [ocm-machine-pools]}";
    assert!(matches!(wanting("broken", &format!("[]{disable}")), Err(NotRunnable::Disabled(_))));
    assert!(matches!(
        read("broken", "[]", &[("org.yml", &format!("{}{disable}", OCM_ORGANIZATION.1))]),
        Err(NotRunnable::Disabled(_))
    ));
}

#[test]
fn the_organization_overrides_each_credential_by_itself() {
    let organization = format!("{}\naccessTokenClientId: own", OCM_ORGANIZATION.1);
    let access = read("{product: osd}", POOL, &[("org.yml", &organization)]).unwrap().organization.access;
    assert_eq!((&*access.client_id, &*access.client_secret.path), ("own", "secret/ocm"));
}
