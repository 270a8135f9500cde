use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::{seeded, with_file};

fn plan_of(resource: Value) -> Vec<u8> {
    json!({"format_version": "1.2", "planned_values": {}, "resource_changes": [resource]}).to_string().into()
}

#[test]
fn an_approval_names_the_address_or_the_outermost_call_and_lasts_through_its_day() {
    let address = r#"module.a["x.y"].module.b.aws_s3_bucket.this"#;
    let json = plan_of(json!({
        "address": address,
        "module_address": r#"module.a["x.y"].module.b"#,
        "type": "aws_s3_bucket",
        "name": "this",
        "change": {"actions": ["delete"]},
    }));
    let resource = &SavedPlan::read(str::from_utf8(&json).unwrap()).unwrap().resources[0];
    for (name, expiration, passes) in [
        ("a", "2030-01-02", true),
        (address, "2030-01-02", true),
        ("a", "2030-01-01", false),
        ("b", "2031-01-01", false),
        ("this", "2031-01-01", false),
        ("a", "20310101", false),
    ] {
        let approval = json!({"type": "aws_s3_bucket", "name": name, "expiration": expiration});
        let account = json!({"$schema": "/aws/account-1.yml", "deletionApprovals": [approval]});
        let rules = with_file(&account.to_string(), &[], |_, file| Rules::read(file)).unwrap();
        assert_eq!(
            deletions::faults(resource, Verb::Delete, &rules, jiff::civil::date(2030, 1, 2)).is_empty(),
            passes,
            "{name} {expiration}"
        );
    }
}

#[test]
fn a_change_with_no_actions_is_unknown_and_does_not_spoil_the_plan() {
    let json = plan_of(json!({"address": "a.b", "type": "a", "name": "b", "change": {"actions": null}}));
    assert!(matches!(
        SavedPlan::read(str::from_utf8(&json).unwrap()).unwrap().resources[0].change.operation(),
        Operation::Unknown
    ));
}

#[test]
fn each_major_version_has_its_own_floor_for_blue_green() {
    for (engine, fit, unfit) in [
        ("postgres", &["11.22-rds.1", "15.4", "16.1", "17"][..], &["10.99", "15.3", "16", ""][..]),
        ("mysql", &["5.7.1", "8.0.15", "8.4.0"], &["5.6.51", "8.0.14"]),
    ] {
        assert!(fit.iter().all(|version| database::can_start_blue_green(engine, version)));
        assert!(!unfit.iter().any(|version| database::can_start_blue_green(engine, version)));
    }
}

#[test]
fn a_plan_that_powershell_has_saved_is_the_same_text() {
    let text = r#"{"name": "café"}"#;
    let saved: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(super::plan::text(&saved).unwrap(), text);
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_damaged_plan_is_read_or_refused_without_a_value(
        start in 0..200usize,
        length in 0..30usize,
        patch in r#"[\[\]{}":,1]{0,3}"#,
    ) {
        let change = json!({"actions": ["update"], "before": {"password": "tulip"}, "after": ["tulip"]});
        let mut json = plan_of(json!({"address": "a.b", "type": "a", "name": "b", "change": change}));
        json.splice(start.min(json.len())..(start + length).min(json.len()), patch.bytes());
        let fault = SavedPlan::read(&String::from_utf8_lossy(&json)).err();
        prop_assert!(fault.is_none_or(|fault| !fault.message.contains("tulip")));
    }
}
