use serde_json::json;

use super::*;

fn rendered(source: &str, variables: &serde_json::Value) -> Result<String, Fault> {
    render(source, Dialect::Jinja2, variables, Vault::Placeholders, |lookup| {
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
    for source in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ vault('p', 'k') }}{% endfor %}",
        "{{ vault('p' * 2000, 'k') }}",
        "{{ 'x' * 99999999999 }}",
        "{% set s = '{{ s | eval(s=s) }}' %}{{ s | eval(s=s) }}",
        "{% include '/etc/hostname' %}",
    ] {
        let fault = rendered(&format!("first\n{source}"), &json!({})).err();
        assert_eq!(fault.map(|fault| fault.line), Some(2), "{source}");
    }
}

#[tokio::test]
async fn a_run_whose_template_reads_the_clock_is_never_left_out() {
    for (source, is_verifiable) in [("{{ 1 }}", true), ("{{ yesterday() }}", false)] {
        let (text, reads) = crate::reads::noting(async { rendered(source, &json!({})) }).await;
        assert_eq!((text.is_ok(), reads.is_some()), (true, is_verifiable));
    }
}
