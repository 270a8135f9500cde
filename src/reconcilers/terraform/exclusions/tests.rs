use crate::testing::verdicts;

const SETTINGS: &str = "$schema: /app-interface/app-interface-settings-1.yml\n";
const NO_RDS: &str = "terraformResourcesProviderExclusions: [{provider: rds, excludeAllProvisioners: true}]";

/// One block a line, from line 4.
fn namespace(blocks: &[(&str, &str)]) -> String {
    let block = |(account, spec): &(&str, &str)| {
        format!("- {{provider: aws, provisioner: {{$ref: /{account}.yml}}, resources: [{{{spec}}}]}}\n")
    };
    let blocks: String = blocks.iter().map(block).collect();
    format!("$schema: /openshift/namespace-1.yml\nmanagedExternalResources: yes\nexternalResources:\n{blocks}")
}

/// The verdicts on the accounts `lab` and `main`.
async fn judged(settings: &str, namespaces: &[(&str, &str)]) -> Vec<String> {
    let settings = format!("{SETTINGS}{settings}");
    let base = [
        ("settings.yml", settings.as_str()),
        ("lab.yml", "{$schema: /aws/account-1.yml, name: lab}"),
        ("main.yml", "{$schema: /aws/account-1.yml, name: main}"),
    ];
    let mut verdicts = verdicts(&[&base, namespaces].concat()).await;
    verdicts.retain(|verdict| verdict.starts_with("lab ") || verdict.starts_with("main "));
    verdicts
}

#[tokio::test]
async fn entries_of_both_shapes_add_up_for_their_own_account() {
    let settings = "terraformResourcesProviderExclusions:
- {provider: rds, excludeProvisioners: [{$ref: /main.yml}], excludeAllProvisioners: null}
- {provider: rds, excludeProvisioners: false, excludeAllProvisioners: false}
terraformResourcesProviderExclusionsByProvisioner: [{provisioner: {$ref: /main.yml}, excludedProviders: [s3]}]";
    let shop = namespace(&[
        ("main", "provider: rds, identifier: a"),
        ("main", "provider: s3, identifier: b"),
        ("main", "provider: s3-cloudfront, identifier: c"),
        ("main", "provider: s3, identifier: d, managed_by_erv2: true"),
        ("lab", "provider: rds, identifier: e"),
    ]);
    let expected = ["lab in-sync", "main rejected provider-excluded@shop.yml:4 provider-excluded@shop.yml:5"];
    assert_eq!(judged(settings, &[("shop.yml", &shop)]).await, expected);
}

#[tokio::test]
async fn deleted_and_unmanaged_namespaces_and_other_clouds_declare_nothing() {
    let shop = namespace(&[("main", "provider: rds, identifier: a")]);
    for inert in [
        format!("{shop}delete: true"),
        shop.replace("yes", "no"),
        shop.replace("provider: aws", "provider: cloudflare"),
    ] {
        assert_eq!(judged(NO_RDS, &[("shop.yml", &inert)]).await, ["lab in-sync", "main in-sync"]);
    }
}

#[tokio::test]
async fn duplicates_are_found_across_accounts_and_namespaces_and_against_erv2() {
    let shop = namespace(&[
        ("main", "provider: rds, identifier: a"),
        ("lab", "provider: s3, identifier: b, output_resource_name: a-rds"),
    ]);
    let batch = namespace(&[("main", "provider: rds, identifier: a, managed_by_erv2: true")]);
    let expected = [
        "lab rejected duplicate-output-name@shop.yml:5",
        "main rejected duplicate-output-name@shop.yml:4 duplicate-identifier@shop.yml:4",
    ];
    assert_eq!(judged("", &[("shop.yml", &shop), ("batch.yml", &batch)]).await, expected);
}

#[tokio::test]
async fn a_malformed_spec_rejects_its_own_account_only() {
    let shop = namespace(&[("main", "provider: rds, identifier: a"), ("lab", "provider: rds")]);
    assert_eq!(judged("", &[("shop.yml", &shop)]).await, ["lab rejected invalid-data@shop.yml:5", "main in-sync"]);
}

#[tokio::test]
async fn settings_that_cannot_be_read_or_followed_lift_no_exclusion() {
    let dangling = "terraformResourcesProviderExclusions: [{provider: rds, excludeProvisioners: [{$ref: /moved.yml}]}]";
    for settings in [dangling, "never: [closed"] {
        assert_eq!(
            judged(settings, &[]).await,
            ["lab rejected broken-ref@settings.yml:2", "main rejected broken-ref@settings.yml:2"]
        );
    }
}

#[tokio::test]
async fn without_settings_an_unreadable_file_of_another_kind_rejects_no_account() {
    let files = [("settings.yml", ""), ("user.yml", "$schema: /access/user-1.yml\nnever: [closed")];
    assert_eq!(judged("", &files).await, ["lab in-sync", "main in-sync"]);
}
