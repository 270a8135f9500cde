use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::testing::{OCM_ENVIRONMENT, OCM_ORGANIZATION, desired_state, edit, seeded, verdicts};

fn cluster(name: &str, organization: &str, replicas: u32) -> String {
    format!(
        "$schema: /openshift/cluster-1.yml\nname: {name}\nspec: {{product: osd}}\nocm: {{$ref: /{organization}}}\n\
         machinePools: [{{id: worker, instance_type: m5, replicas: {replicas}}}]\n\
         serverUrl: https://127.0.0.1:1\nautomationToken: {{path: secret/{name}, field: token}}\n"
    )
}

fn account(name: &str) -> String {
    format!("$schema: /aws/account-1.yml\nname: {name}\n")
}

fn namespace(account: &str, identifier: &str) -> String {
    format!(
        "$schema: /openshift/namespace-1.yml\nmanagedExternalResources: true\nexternalResources:\n\
         - {{provider: aws, provisioner: {{$ref: /{account}}}, resources: [{{provider: rds, identifier: {identifier}}}]}}\n"
    )
}

fn sample() -> DesiredState {
    desired_state(&[
        OCM_ENVIRONMENT,
        OCM_ORGANIZATION,
        ("settings.yml", "$schema: /app-interface/app-interface-settings-1.yml"),
        ("east.yml", &cluster("east", "org.yml", 3)),
        ("west.yml", &cluster("west", "later.yml", 3)),
        ("main.yml", &account("main")),
        ("lab.yml", &account("lab")),
        ("shop.yml", &namespace("main.yml", "orders")),
    ])
}

fn woken_by(edits: &[(&str, &str)]) -> Vec<String> {
    let before = sample().indexed();
    let after = before.edited(edits.iter().map(|(path, text)| edit(path, text)).collect());
    after.changed_since(&before).iter().map(|target| target.name.to_string()).collect()
}

#[test]
fn a_change_wakes_its_readers_in_both_directions() {
    assert_eq!(woken_by(&[("east.yml", &cluster("east", "org.yml", 4))]), ["east"]);
    assert_eq!(woken_by(&[("env.yml", &OCM_ENVIRONMENT.1.replace("trueup", "other"))]), ["east"]);
    assert_eq!(woken_by(&[("new.yml", &namespace("lab.yml", "files"))]), ["lab"]);
    assert_eq!(woken_by(&[("shop.yml", &namespace("lab.yml", "orders"))]), ["lab", "main"]);
}

#[test]
fn a_file_that_appears_or_moves_wakes_those_that_name_either_path() {
    assert_eq!(woken_by(&[("later.yml", OCM_ORGANIZATION.1)]), ["west"]);
    assert_eq!(woken_by(&[("org.yml", ""), ("later.yml", OCM_ORGANIZATION.1)]), ["east", "west"]);
}

#[test]
fn a_change_that_no_target_wants_wakes_none() {
    let commented = format!("# A note.\n{}description: new\n", cluster("east", "org.yml", 3));
    assert_eq!(woken_by(&[("east.yml", &commented), ("user.yml", "$schema: /access/user-1.yml")]), [""; 0]);
}

#[test]
fn targets_that_an_edit_does_not_reach_are_not_even_evaluated() {
    let before = sample().indexed();
    let after = before.edited(vec![edit("shop.yml", &namespace("main.yml", "invoices"))]);
    let is_shared = |reconciler, name| {
        let [old, new] = [&before, &after].map(|state| state.index().get(&Target::new(reconciler, name)).unwrap());
        std::ptr::eq(old, new)
    };
    assert!(is_shared("machine-pools", "east") && is_shared("terraform-exclusions", "lab"));
    assert!(!is_shared("terraform-exclusions", "main"));
}

#[tokio::test]
async fn a_bad_file_is_reported_and_rejects_only_what_needs_it() {
    let files = [
        OCM_ENVIRONMENT,
        OCM_ORGANIZATION,
        ("broken.yml", "a: ["),
        ("list.yml", "- 1"),
        ("nameless.yml", "$schema: aws/account-1.yml"),
        ("plain.yml", "name: x"),
        ("east.yml", &cluster("east", "org.yml", 3)),
        ("north.yml", &cluster("north", "env.yml", 3)),
        ("west.yml", &cluster("west", "broken.yml", 3)),
        ("twin-1.yml", &cluster("twin", "org.yml", 3)),
        ("twin-2.yml", &cluster("twin", "org.yml", 4)),
    ];
    let expected = [
        "data/broken.yml rejected invalid-yaml@broken.yml:1",
        "data/list.yml rejected invalid-data@list.yml:1",
        "data/nameless.yml rejected invalid-data@nameless.yml:1",
        "data/plain.yml rejected invalid-data@plain.yml:1",
        "east in-sync",
        "north rejected broken-ref@north.yml:4",
        "twin rejected invalid-data@twin-2.yml:2",
        "west rejected broken-ref@west.yml:4",
    ];
    assert_eq!(verdicts(&files).await, expected);
}

/// Few paths and names, so that files often refer to one another, collide and break each other.
fn any_file() -> impl Strategy<Value = (String, String)> {
    let (path, name) = (|| "[a-f]\\.yml", || "[xyz]");
    let text = prop_oneof![
        1 => Just(String::new()),
        1 => Just("a: [".to_owned()),
        1 => Just(OCM_ENVIRONMENT.1.to_owned()),
        2 => path().prop_map(|path| OCM_ORGANIZATION.1.replace("env.yml", &path)),
        3 => (name(), path(), 0..2u32).prop_map(|(name, path, replicas)| cluster(&name, &path, replicas)),
        3 => name().prop_map(|name| account(&name)),
        3 => (path(), name()).prop_map(|(path, name)| namespace(&path, &name)),
        3 => (path(), name()).prop_map(|(path, name)| format!(
            "$schema: /openshift/namespace-1.yml\nname: {name}\ncluster: {{$ref: /{path}}}\n\
             openshiftResources: [{{provider: vault-secret, path: secret/{name}}}]"
        )),
        2 => path().prop_map(|path| format!(
            "$schema: /app-interface/app-interface-settings-1.yml\n\
             terraformResourcesProviderExclusions: [{{provider: rds, excludeProvisioners: [{{$ref: /{path}}}]}}]"
        )),
    ];
    (path(), 0..2usize, text).prop_map(|(path, comments, text)| (path, "#\n".repeat(comments) + &text))
}

/// `Debug` shows line numbers too, which a digest passes over.
fn everything(desired_state: &DesiredState) -> Vec<String> {
    let described = |target| format!("{target} {:?} {:?}", desired_state.digest(target), desired_state.desired(target));
    desired_state.targets().map(described).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn edits_end_where_a_full_reload_does(commits in prop::collection::vec(prop::collection::vec(any_file(), 1..4), 1..12)) {
        let empty = desired_state(&[]);
        let mut files = BTreeMap::new();
        let mut incremental = empty.clone().indexed();
        for commit in commits {
            let before = incremental.clone();
            incremental = before.edited(commit.iter().map(|(path, text)| edit(path, text)).collect());
            files.extend(commit);
            let reloaded = empty.edited(files.iter().map(|(path, text)| edit(path, text)).collect());
            prop_assert_eq!(everything(&incremental), everything(&reloaded));

            let all = before.targets().chain(reloaded.targets());
            let differing: BTreeSet<_> = all.filter(|target| before.digest(target) != reloaded.digest(target)).cloned().collect();
            prop_assert_eq!(incremental.changed_since(&before), Vec::from_iter(differing));
        }
    }
}
