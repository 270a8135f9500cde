use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::testing::seeded;

fn json_of(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Bool(value) => json!(value),
        Value::Int(value) => json!(value),
        Value::Float(value) => json!(value),
        Value::Text(value) => json!(value),
        Value::List(items) => items.iter().map(json_of).collect(),
        Value::Map(entries) => entries.iter().map(|(key, node)| (key.to_string(), json_of(node))).collect(),
    }
}

#[track_caller]
fn read(text: &str) -> Json {
    json_of(&parse(text.as_bytes(), Syntax::Yaml).unwrap().unwrap())
}

#[test]
fn in_a_manifest_the_last_of_a_repeated_key_wins_also_over_a_merge() {
    let documents = parse_all(b"{a: 1, a: 2, <<: {a: 3}}", Syntax::Yaml).unwrap();
    assert_eq!(documents[0].to_json(&mut 1000), Some(json!({"a": 2})));
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, syntax: Syntax, line: u32, cause: &str) {
    let error = parse(text.as_ref(), syntax).unwrap_err();
    assert!(error.line == line && error.cause.contains(cause), "{error:?}");
}

#[test]
fn plain_scalars_follow_yaml_1_1() {
    assert_eq!(
        read("[true, Yes, ON, false, No, OFF, ~, Null]"),
        json!([true, true, true, false, false, false, null, null])
    );
    assert_eq!(
        read("[12, -3, +4, 1_000, 010, 0440, 0x1F, 0b101, 1:30, 0]"),
        json!([12, -3, 4, 1000, 8, 288, 31, 5, 90, 0])
    );
    assert_eq!(read("[4.10, .5, 1.0e+3, -2., 1:30.5]"), json!([4.1, 0.5, 1000.0, -2.0, 90.5]));
    assert_eq!(scalar::resolve("-.inf"), Value::Float(f64::NEG_INFINITY));
    assert!(matches!(scalar::resolve("123456789012345678901234567890"), Value::Float(_)));
    for text in
        ["y", "n", "yEs", "09", "0o17", "1e3", "1.0e3", "4.18.3", "2026-03-01", "1:60", "01:30", "0x", "-.5", ".", "_1"]
    {
        assert_eq!(read(&format!("key: {text}")), json!({"key": text}));
    }
}

#[test]
fn quoted_and_tagged_scalars_and_all_keys_are_text() {
    assert_eq!(read("[\"yes\", '010', !!str 4.10, !!int '7']"), json!(["yes", "010", "4.10", 7]));
    assert_eq!(read("{on: 1, 010: 2, ~: 3, '<<': 4}"), json!({"on": 1, "010": 2, "~": 3, "<<": 4}));
    assert_eq!(read("a: &n 010\n*n : b"), json!({"a": 8, "010": "b"}));
}

#[test]
fn a_block_scalar_at_the_very_end_keeps_the_line_breaks_that_it_has() {
    for (text, value) in
        [("a: |\n  x\n", "x\n"), ("a: |\n  x", "x"), ("a: >-\n  x\n  y", "x y"), ("a: |\n  x\n# end", "x\n")]
    {
        assert_eq!(read(text), json!({"a": value}), "{text:?}");
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let read = read("- &one {a: 1, b: 1, deep: {x: 1}}\n- &two {b: 2, c: 2}\n- {a: 0, <<: [*one, *two], deep: {y: 0}}");
    assert_eq!(read[2], json!({"a": 0, "b": 1, "c": 2, "deep": {"y": 0}}));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [
        "\u{feff}# Zoë\r\n---\r\na: [1,\r\n2]\r\nb: |\r\n  text\r\n...\r\n",
        "---\n# nothing\n--- # here\na: [\n  1, 2,\n]\nb: \"text\\n\"\t# tab\n---\n",
        "%YAML 1.1\n---\n{a: [1, 2], b: 'text\n\n'}",
    ] {
        assert_eq!(read(text), json!({"a": [1, 2], "b": "text\n"}), "{text:?}");
    }
    for text in ["", "\u{feff}", "# only this", "---\n...\n"] {
        assert_eq!(parse(text.as_bytes(), Syntax::Yaml), Ok(None));
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
    for (text, line, cause) in [
        ("a:\n\tb: 1\n", 2, "tab"),
        ("a: 1\nb: 2\na: 3\n", 3, "`a` is written twice"),
        ("a: 1\n---\nb: 2\n", 3, "second document"),
        ("a: 1\nb: !vault x\n", 2, "`!vault`"),
        ("a: !!int {b}\n", 1, "`!!int`"),
        ("a: [!x, b]\n", 1, "`!`"),
        ("a: *nowhere\n", 1, "no anchor"),
        ("a: &a\n  b: *a\n", 2, "inside its own anchor"),
        ("a: 1\nb: {<<: 5}\n", 2, "merge"),
        ("a: {{ name }}\n", 1, "as a key"),
        ("a: 1\nb: [never closed\n", 2, "starts on line 2"),
        ("a: 1\nb: \0\n", 2, "U+0000"),
    ] {
        assert_refused(text, Syntax::Yaml, line, cause);
    }
    assert_refused(b"a: 1\nb: Zo\xeb\n", Syntax::Yaml, 2, "not UTF-8");
}

#[test]
fn limits_count_what_aliases_would_unfold_into() {
    let nested = |depth, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    for syntax in [Syntax::Yaml, Syntax::Json] {
        assert!(parse(nested(128, "1").as_bytes(), syntax).is_ok());
        assert_refused(nested(129, "1"), syntax, 1, "deeper");
        assert_refused(nested(100_000, "1"), syntax, 1, "deeper");
    }
    assert_refused(format!("a: &a {}\nb: {}", nested(100, "1"), nested(100, "*a")), Syntax::Yaml, 2, "deeper");

    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(10));
    let bomb = |levels| format!("l0: &l0 x\n{}", (1..=levels).map(level).collect::<String>());
    assert!(parse(bomb(5).as_bytes(), Syntax::Yaml).is_ok());
    assert_refused(bomb(30), Syntax::Yaml, 7, "1000000 values");
}

#[test]
fn json_is_strict_and_has_lines() {
    let node = parse(b"{\n\t\"a\": 1e3,\n\t\"b\":\n\t\t\"\\ud83d\\ude00\"\n}", Syntax::Json).unwrap().unwrap();
    assert_eq!(json_of(&node), json!({"a": 1000.0, "b": "😀"}));
    assert_eq!(Packed::new(&node).root().get("b").unwrap().line, 4);
    assert_refused("{\n\"a\": 1,\n\"a\": 2}", Syntax::Json, 3, "written twice");
    assert_refused("{\n\"a\": 1,\n}", Syntax::Json, 3, "bad JSON");
    assert_refused("a: 1", Syntax::Json, 1, "bad JSON");
}

fn any_json() -> impl Strategy<Value = Json> {
    let text = || "[ -~é\n]{0,8}";
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        text().prop_map(Json::from)
    ];
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Json::from),
            prop::collection::btree_map(text(), inner, 0..5).prop_map(Json::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn json_survives_the_round_trip_in_both_syntaxes(value in any_json()) {
        for syntax in [Syntax::Json, Syntax::Yaml] {
            prop_assert_eq!(&json_of(&parse(format!("{value:#}").as_bytes(), syntax).unwrap().unwrap()), &value);
        }
    }

    #[test]
    fn any_text_is_read_or_refused_at_one_of_its_lines(
        text in r#"(a|0|1|: |- |\n|\r\n|  |\t|[\[\]{},"'|>?#%\\.:_ex+-]|&a |\*a|!!str |!|<<|---|é|\u{feff}){0,30}"#
    ) {
        for syntax in [Syntax::Yaml, Syntax::Json] {
            if let Err(error) = parse(text.as_bytes(), syntax) {
                prop_assert!((1..=text.split('\n').count() + 1).contains(&(error.line as usize)), "{error:?}");
            }
        }
    }
}
