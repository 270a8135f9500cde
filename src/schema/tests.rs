use std::fs;

use super::*;

const COMMON: &str = r#"{"$schema": "/metaschema-1.json", "definitions": {
  "crossref": {"type": "object", "properties": {"$ref": {"type": "string"}}, "required": ["$ref"]},
  "resourceref": {"type": "string"}}}"#;

const TEAM: &str = r#"
$schema: /metaschema-1.json
additionalProperties: false
required: [name]
properties:
  $schema: {type: string}
  name: {type: string, pattern: "^(?!x)[a-z0-9-_]+$", format: email}
  size: {type: integer}
  parent: {$ref: "/common-1.json#/definitions/crossref", $schemaRef: /team-1.yml}
  logo: {$ref: "/common-1.json#/definitions/resourceref"}
  pagers:
    items:
      oneOf:
      - {properties: {provider: {enum: [mail]}, id: {}, to: {type: string}}, required: [to], additionalProperties: false}
      - {properties: {provider: {enum: [phone]}, id: {}, number: {type: integer}}, required: [number], additionalProperties: false}
"#;

const GRAPHQL: &str = "confs:
- {name: Team, datafile: /team-1.yml, fields: [{name: name, type: string, isUnique: true}, {name: pagers, type: Pager}]}
- {name: Pager, fields: [{name: id, type: string, isContextUnique: true}]}";

/// Each finding as `FILE:LINE MESSAGE`.
fn judged(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let schemas = [
        ("schemas/common-1.json", COMMON),
        ("schemas/team-1.yml", TEAM),
        ("schemas/any-1.yml", "{}"),
        ("graphql-schemas/schema.yml", GRAPHQL),
    ];
    for (path, text) in schemas.map(|(path, text)| (folder.path().join(path), text)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut snapshot = Snapshot::default();
    let others = [("data/other.yml", "$schema: /any-1.yml"), ("resources/logo.png", "")];
    snapshot.edit(
        others
            .iter()
            .chain(files)
            .map(|(path, text)| ((*path).into(), Entry::parse(&(*path).into(), text.as_bytes())))
            .collect(),
    );
    let faults = Schemas::load(folder.path()).unwrap().judge(&snapshot).into_values().flatten();
    faults.map(|fault| format!("{}:{} {}", fault.file.unwrap(), fault.line.unwrap(), fault.message)).collect()
}

#[test]
fn one_slip_gives_one_finding_at_its_line() {
    for (text, expected) in [
        ("name: a\nparent: {$ref: /a.yml}\nlogo: /logo.png\npagers: [{provider: mail, to: x}]", None),
        ("naem: a", Some("2 the file needs `name`, and has `naem`, which is probably meant to be it")),
        ("name: a\ncolour:\n  red: 1", Some("3 the schema allows no key `colour` in the file")),
        ("name: a\nsize: tulip-9", Some("3 `size` is not of type \"integer\"")),
        ("name: a\nsize: null", Some("3 `size` is not of type \"integer\"")),
        ("name: xa", Some("2 `name` does not match")),
        ("name: a\nparent: {$ref: /none.yml}", Some("3 `/none.yml` does not exist")),
        ("name: a\nparent: {$ref: /other.yml}", Some("3 `/other.yml` is a /any-1.yml, where a /team-1.yml is needed")),
        ("name: a\nlogo: /none.png", Some("3 `/none.png` is no file under resources/")),
        ("name: a\npagers:\n- provider: phone\n  number: one", Some("5 `number` is not of type")),
        (
            "name: a\npagers:\n- {provider: mail, id: 1, to: x}\n- {provider: mail, id: 1, to: y}",
            Some("5 this item of `pagers` repeats the one on line 4"),
        ),
    ] {
        let found = judged(&[("data/a.yml", &format!("$schema: /team-1.yml\n{text}"))]);
        assert_eq!(found.len(), usize::from(expected.is_some()), "{text}: {found:?}");
        assert!(expected.is_none_or(|expected| found[0].starts_with(&format!("data/a.yml:{expected}"))), "{found:?}");
    }
}

#[test]
fn unique_values_unknown_schemas_and_resource_files_are_judged() {
    let team = "$schema: /team-1.yml\nname: a";
    let found = judged(&[
        ("data/a.yml", team),
        ("data/b.yml", team),
        ("data/c.yml", "$schema: /none-1.yml"),
        ("resources/bad.yml", "$schema: /team-1.yml\r\nname: 7\r\n"),
        ("resources/fine.yml", team),
        ("resources/template.yml", "$schema: /team-1.yml\nname: {{ name }}"),
    ]);
    let expected = [
        "data/a.yml:2 `name` must be unique, and data/b.yml:2 has the same",
        "data/b.yml:2 `name` must be unique, and data/a.yml:2 has the same",
        "data/c.yml:1 `$schema` is `/none-1.yml`, which is not among the schemas",
        "resources/bad.yml:2 `name` is not of type \"string\"",
    ];
    assert_eq!(found, expected);
}
