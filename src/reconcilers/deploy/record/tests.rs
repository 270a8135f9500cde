use serde_json::{Value, json};

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn deployed(entry: &str, number: i64, padding: usize) -> Edit {
    let config = json!({"path": "t.yml", "provider": "helm", "parameters": {"A": "x".repeat(padding)}});
    let row = Row::new(format!("{number:040}").parse().unwrap(), format!("{entry}{number}"), at(number));
    Edit::Deployed(entry.into(), row, serde_json::from_value(config).unwrap())
}

#[test]
fn every_released_format_opens_whole() {
    for record in [
        include_str!("../../../../tests/formats/2/deploy-record.json"),
        include_str!("../../../../tests/formats/3/deploy-record.json"),
    ] {
        assert_eq!(json!(serde_json::from_str::<Record>(record).unwrap()), record.parse::<Value>().unwrap());
    }
    let values = include_str!("../../../../tests/formats/2/deploy-generated.json");
    assert_eq!(json!(serde_json::from_str::<Generated>(values).unwrap()), values.parse::<Value>().unwrap());
}

#[test]
fn a_failure_ends_the_healthy_span_and_a_recovery_begins_another() {
    let healthy = |second| Edit::Healthy("a".into(), at(second));
    let record = Record::default().edited(&[deployed("a", 1, 0), healthy(2), healthy(3)]);
    assert_eq!(record.rows("a")[0].healthy_at, Some(at(2)));
    let record =
        record.edited(&[Edit::Failing("a".into(), at(4)), Edit::Failing("a".into(), at(5)), deployed("a", 1, 0)]);
    let [row] = record.rows("a") else { panic!("the same release got another row") };
    assert_eq!((row.healthy_at, row.failed_at, row.was_healthy), (None, Some(at(4)), true));
    assert_eq!(record.edited(&[healthy(6)]).rows("a")[0].healthy_at, Some(at(6)));
}

#[test]
fn however_many_deploys_there_are_the_last_good_release_of_each_entry_fits() {
    let entries = Vec::from_iter((0..200).map(|number| format!("tenant-{number}/")));
    let mut record = Record::default();
    for number in 1..12 {
        let mut edits = Vec::from_iter(entries.iter().map(|entry| deployed(entry, number, 1000)));
        edits.extend(entries.iter().filter(|_| number == 2).map(|entry| Edit::Healthy(entry.clone(), at(2))));
        record = record.edited(&edits).trimmed().unwrap();
    }
    assert!(json!(record).to_string().len() <= trim::MAX_BYTES);
    let good = record.rows("tenant-7/").last().unwrap();
    assert_eq!((good.healthy_at, good.replaced_at), (Some(at(2)), Some(at(3))));
    assert!(record.configs.contains_key(&good.config_hash));
    assert!(record.edited(&[deployed("huge", 1, 2 << 20)]).trimmed().unwrap().configs.is_empty());
}
