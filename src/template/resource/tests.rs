use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::json;

use super::*;

fn rendered(source: &str, variables: &serde_json::Value) -> Result<String, Fault> {
    render(source, Dialect::Jinja2, variables, |lookup| {
        Ok((lookup.field != "absent").then(|| format!("{}#{}@{:?}", lookup.path, lookup.field, lookup.version)))
    })
}

#[test]
fn the_additions_of_qontract_reconcile_give_its_text() {
    let variables = json!({"env": "prod", "at": "kv/{{ env }}", "fleet": {"hosts": [{"a/b": 1}, {"a/b": 2}]}});
    for (source, expected) in [
        ("{{ vault(at, 'k', 3) }} {{ vault('p', k='x', v='LATEST') }}", "kv/prod#k@Some(3) p#x@None"),
        ("{{ vault('p', 'absent', allow_not_found=true) }}", "None"),
        (
            "{{ 'a/é' | urlescape(safe='') }} {{ urlescape('a:b', s=':') }} {{ '%C3%A9+' | urlunescape }}",
            "a%2F%C3%A9 a:b é+",
        ),
        ("{{ flatten_dict({'b': {'c': 1e-7, 'n': none}, 'a': [1]}) }}", "{'b.c': '1e-07', 'a': '[1]'}"),
        (
            "{{ fleet | json_pointers('$.hosts[-1].*') }} {{ fleet | extract_jsonpath('hosts[?@[\"a/b\"] > 1]') }}",
            "['/hosts/1/a~1b'] [{'a/b': 2}]",
        ),
        ("{{ '{{ a }}{{ env }}' | eval(a=1) }} {{ 2.5 | str_format('%.2f') }}", "1 2.50"),
        ("\u{feff}{% b64encode -%}\r\n a\r\n{% endb64encode %}\r\n", "YQo="),
        (
            "{% raw %}{% b64encode %}{% endraw %}{# {% raise_error 1 %} #}{{ '{% b64encode %}' }}",
            "{% b64encode %}{% b64encode %}",
        ),
    ] {
        assert_eq!(rendered(source, &variables).ok().as_deref(), Some(expected), "{source}");
    }
}

#[test]
fn a_template_that_is_endless_or_huge_is_refused_at_its_line() {
    let shared = "{% set n = namespace(x=['a']) %}{% for i in range(60) %}{% set n.x = [n.x, n.x] %}{% endfor %}";
    let deep = "{% set n = namespace(x=[]) %}{% for i in range(50000) %}{% set n.x = [n.x] %}{% endfor %}";
    for source in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
        "{{ 'x' * 99999999999 }}".into(),
        "{{ 'a\\nb' | indent(99999999999) }}".into(),
        "{{ [1] | tojson(99999999999) }}".into(),
        "{{ 1 | str_format('%099999999999d') }}".into(),
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}".into(),
        "{% set s = '{{ s | eval(s=s) }}' %}{{ s | eval(s=s) }}".into(),
        "{% include '/etc/hostname' %}".into(),
        format!("{shared}{{{{ n.x ~ '' }}}}"),
        format!("{deep}{{{{ n.x | tojson }}}}"),
    ] {
        let source: String = source;
        assert_eq!(
            rendered(&format!("first\n{source}"), &json!({})).err().map(|fault| fault.line),
            Some(2),
            "{source}"
        );
    }
}

/// A value of the variables, or a literal, and filters that suit it.
fn expression(random: &mut fastrand::Rng) -> String {
    const TEXT_FILTERS: &[&str] = &[
        "upper",
        "lower",
        "trim",
        "capitalize",
        "e",
        "tojson",
        "urlencode",
        "indent",
        "indent(2, true)",
        "indent(width='> ', blank=true)",
        "replace('a', 'b')",
        "string",
        "default('d', true)",
    ];
    let kinds: [(&[&str], &[&str]); 4] = [
        (
            &["text", "lines", "''", "' 12 '", "'1.5'", "\"it's\"", "map.b"],
            &["int", "int(7)", "float", "length", "list", "string", "trim"],
        ),
        (
            &["7", "-3", "0.1", "1e16", "1 / 3", "1 / 100000", "2.0", "7 // 2", "2 ** 10", "count"],
            &["int", "float", "abs", "string", "tojson"],
        ),
        (
            &["list", "[3, 1, 2]", "[]", "['b', 'a']"],
            &["length", "join(', ')", "sort", "tojson", "tojson(indent=2)", "reverse | list", "list"],
        ),
        (
            &["map", "{'z': 1, 'a': 'x y'}", "{}"],
            &["tojson", "tojson(4)", "urlencode", "length", "list", "dictsort | tojson", "string"],
        ),
    ];
    let (values, filters) = kinds[random.usize(..kinds.len())];
    let mut pick = |from: &[&'static str]| from[random.usize(..from.len())];
    let value = format!("({})", pick(values));
    match pick(&["plain", "filtered", "filtered", "chained", "chained", "tested", "odd"]) {
        "plain" => value,
        "filtered" => format!("{value} | {}", pick(filters)),
        "chained" => format!("{value} | {} | string | {}", pick(filters), pick(TEXT_FILTERS)),
        "tested" => format!("{value} is {}", pick(&["sequence", "mapping", "string", "number", "iterable", "none"])),
        _ => pick(&[
            "nothing",
            "missing",
            "missing | default(1)",
            "[missing] | tojson",
            "true",
            "map.nope",
            "text.split(' ')",
        ])
        .into(),
    }
}

#[test]
fn random_templates_render_as_in_jinja2() {
    const JINJA2: &str = "
import json, sys, jinja2
variables, sources = json.load(sys.stdin)
def render(source):
    try: return jinja2.Environment(undefined=jinja2.StrictUndefined).from_string(source).render(variables)
    except Exception: return None
print(json.dumps([render(source) for source in sources]))";
    let variables = json!({"text": "a <b> & \"é\"/~ 😀", "lines": "a\n\n b\n", "count": 3, "nothing": null,
        "list": ["x", "it's", "a"], "map": {"a": [1, null, true], "b": "q r"}});
    let mut random = fastrand::Rng::with_seed(1);
    let sources: Vec<String> = (0..2000)
        .map(|_| {
            let value = expression(&mut random);
            match random.usize(..6) {
                0 => format!("{{% for item in {value} if item -%}}\r\n {{{{ loop.index }}}}={{{{ item }}}};{{% else %}}none{{% endfor %}}\n"),
                1 => format!("a\n  {{%- if {value} %}} yes\n{{% else -%}} no {{% endif %}}\n\n"),
                _ => format!("{{{{ {value} }}}}"),
            }
        })
        .collect();

    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/venv/bin/python");
    let mut peer = Command::new(python)
        .args(["-c", JINJA2])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("run `make tools`");
    peer.stdin.take().unwrap().write_all(json!([variables, sources]).to_string().as_bytes()).unwrap();
    let expected: Vec<Option<String>> = serde_json::from_slice(&peer.wait_with_output().unwrap().stdout).unwrap();
    let differing: Vec<_> = sources
        .iter()
        .zip(&expected)
        .map(|(source, expected)| (source, rendered(source, &variables).ok(), expected))
        .filter(|(_, ours, expected)| ours != *expected)
        .collect();
    assert!(expected.iter().flatten().count() > 1500);
    assert!(differing.is_empty(), "{} differ: {:#?}", differing.len(), &differing[..differing.len().min(12)]);
}
