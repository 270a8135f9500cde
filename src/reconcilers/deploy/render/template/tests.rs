use std::process::Command;

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::json;

use super::*;

fn template(parameters: Value, mut object: Value) -> Value {
    object["kind"] = "Thing".into();
    object["apiVersion"] = "v1".into();
    json!({"apiVersion": "template.openshift.io/v1", "kind": "Template", "parameters": parameters, "objects": [object]})
}

fn processed(parameters: Value, object: Value, notes: &mut Notes) -> Result<Value, Finding> {
    let given = [("GIVEN", "a: \"${N}\"\n"), ("EMPTY", ""), ("UNDECLARED", "x")];
    let given = given.map(|(name, value)| (name.into(), value.into()));
    process(template(parameters, object), given.into(), notes).map(|mut objects| objects.remove(0))
}

/// The objects that the real `oc process` gives, if it takes the template.
fn by_oc(template: &Value, given: &Texts) -> Option<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, template.to_string()).unwrap();
    let mut oc = Command::new("oc");
    oc.args(["process", "--local", "--ignore-unknown-parameters", "--output=json", "--filename"]).arg(file.path());
    oc.args(given.iter().map(|(name, value)| format!("--param={name}={value}"))).env("KUBECONFIG", "/dev/null");
    let ended = oc.output().expect("run `make tools`");
    ended.status.success().then(|| serde_json::from_slice::<Value>(&ended.stdout).unwrap()["items"].take())
}

#[test]
fn inserted_text_is_not_scanned_again() {
    let parameters = json!([{"name": "N", "value": "3"}, {"name": "GIVEN", "value": "default"}]);
    let object = processed(parameters, json!({"a": ["${GIVEN}${N}", "${{GIVEN}}"]}), &mut Notes::default());
    assert_eq!(object.unwrap()["a"], json!(["a: \"${N}\"\n3", "a: \"${N}\"\n"]));
}

#[test]
fn each_fault_names_its_parameter() {
    for (declared, code) in [
        (json!({"name": "EMPTY", "value": "x", "required": true}), "missing-parameter"),
        (json!({"name": "PORT", "value": 80}), "render-error"),
        (json!({"name": "KEY", "value": "80"}), "render-error"),
        (json!({"name": "SALT", "generate": "expression", "from": "[z-a]{3}"}), "render-error"),
        (json!({"name": "REPO_DIGEST"}), "missing-parameter"),
    ] {
        let fault = processed(json!([declared]), json!({"${{KEY}}": 1}), &mut Notes::default()).unwrap_err();
        assert!(fault.code == code && fault.message.contains(declared["name"].as_str().unwrap()), "{fault:?}");
    }
}

#[test]
fn what_oc_drops_in_silence_is_warned_of() {
    let mut template = template(json!([{"name": "A"}, {"name": "A"}]), json!({"metadata": {"labels": {"a": 1}}}));
    template["labels"] = json!({"b": "c"});
    let mut notes = Notes::default();
    process(template, [("A".into(), "given".into())].into(), &mut notes).unwrap();
    let [twice, label] = &notes.findings[..] else { panic!("{:?}", notes.findings) };
    assert!(twice.message.contains("`A` is declared twice") && label.message.contains("a label that is not text"));
}

#[test]
fn a_value_used_without_end_is_refused_by_the_limit() {
    let parameters = json!([{"name": "BIG", "value": "x".repeat(1 << 20)}]);
    let fault = processed(parameters, json!({"a": "${BIG}".repeat(100_000)}), &mut Notes::default()).unwrap_err();
    assert!(fault.message.contains("limit of 64 MiB"));
}

#[test]
fn a_generator_takes_the_expressions_that_oc_takes() {
    let expressions = r"[a-Z]{9} [a-9]{9} [A-z]{9} [abc]{4} [a-z0-9-]{8} [-a-c]{3} [a-c-x-z]{5} [\w\-]{9} [\d-]{2}
        [\da-c]{7} [a-c\d]{7} [\A]{30} [\x]{3} [a-z]{0} [a-z]{256} [a-z_]{8} x[a-c][0-9]{03}y";
    expressions.par_split_whitespace().map(Some).chain([None]).for_each(|from| {
        let template = template(json!([{"name": "A", "generate": "expression", "from": from}]), json!({"a": "${A}"}));
        let length = |objects: Value| objects[0]["a"].as_str().unwrap().len();
        let ours = process(template.clone(), Texts::new(), &mut Notes::default()).ok().map(Value::from);
        assert_eq!(ours.map(length), by_oc(&template, &Texts::new()).map(length), "{from:?}");
    });
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_value(random: &mut Rng) -> &'static str {
    const VALUES: &[&str] = &[
        "",
        "word",
        "a b=c,d",
        "ü\n",
        "3",
        " 7 ",
        "007",
        "1.0",
        "1e3",
        "-0.5",
        "500m",
        "true",
        "True",
        "null",
        "\"quoted\"",
        "[]",
        "[1.0, \"a\", null]",
        "{\"a\": {\"b\": null}}",
        "{broken",
    ];
    pick(random, VALUES)
}

fn random_text(random: &mut Rng) -> String {
    let name = pick(random, &["A", "B", "C", "KEY", "UNDECLARED", "A-B"]);
    let form = pick(random, &["${X}", "${{X}}", "${{X}}", "x-${{X}}", "$(X)", "$${X}-${B}}", "${ X }", "plain"]);
    form.replace('X', name)
}

/// No two keys of a map can become the same, since `oc` would keep either.
fn random_tree(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 5 } else { 8 }) {
        0 => pick(random, &["null", "2.0", "2.5", "7", "false", "{}"]).parse().unwrap(),
        1..5 => random_text(random).into(),
        // `oc` crashes on an item that a parameter makes null.
        5 => json!(["${A}", "${{KEY}}", 1.0, null, {"a": random_tree(random, depth - 1)}]),
        _ => {
            let keys = ["fixed", "k-${A}", pick(random, &["${{KEY}}", "${KEY}", "${{UNDECLARED}}"])];
            keys.map(|key| (key, random_tree(random, depth - 1))).into_iter().collect()
        }
    }
}

fn random_object(random: &mut Rng) -> Value {
    let namespace = pick(random, &["fixed", "n-${A}", "${{A}}", "${UNDECLARED}", "${A-B}"]);
    json!({
        "apiVersion": pick(random, &["v1", "v1", "example.com/v1"]),
        "kind": pick(random, &["Route", "Service", "Template", "TemplateInstance", "AppliedClusterResourceQuota"]),
        "metadata": {"name": random_text(random), "namespace": namespace, "labels": random_tree(random, 1)},
        "spec": random_tree(random, 3),
    })
}

fn random_template(random: &mut Rng) -> Value {
    let mut parameters = vec![json!({"name": "KEY", "value": pick(random, &["app", "\"app\"", "app", "a.b/c", "5"])})];
    for name in ["A", "B", "C", "A-B", pick(random, &["A", "D", "E"])] {
        let default = Some(random_value(random)).filter(|_| random.usize(..5) > 0);
        parameters.push(json!({"name": name, "value": default, "required": random.usize(..8) == 0}));
    }
    parameters.push(Value::Null);
    let mut objects: Vec<Value> = (0..8).map(|_| random_object(random)).collect();
    if random.usize(..20) == 0 {
        objects.push(json!({"apiVersion": "v1"}));
    }
    let labels = [json!(null), json!({}), json!({"${{KEY}}": random_text(random), "fixed": null})];
    json!({
        "apiVersion": "template.openshift.io/v1", "kind": "Template",
        "parameters": parameters, "objects": objects, "labels": random.choice(labels),
    })
}

#[test]
fn random_templates_are_processed_as_by_oc() {
    let is_taken = |seed: &u64| {
        let mut random = Rng::with_seed(*seed);
        let template = random_template(&mut random);
        let names = ["A", pick(&mut random, &["B", "UNDECLARED"])];
        let given = Texts::from(names.map(|name| (name.into(), random_value(&mut random).into())));
        let ours = process(template.clone(), given.clone(), &mut Notes::default()).ok().map(Value::from);
        assert_eq!(ours, by_oc(&template, &given), "seed {seed}, with {given:?}: {template}");
        ours.is_some()
    };
    assert!((0..80).into_par_iter().filter(is_taken).count() > 40);
}
