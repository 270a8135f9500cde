//! Every template here is also rendered by Python's Jinja2.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde::de::DeserializeOwned;
use serde_json::json;

use crate::template::{
    Dialect,
    resource::{self, Vault},
};

/// Each filter, with its arguments by position and by name.
const FILTERS: &str = r#"
    abs; attr('absent') is defined; batch(2) | list; batch(linecount=3, fill_with='-') | list; capitalize; center;
    center(9); center(width=10); count; d('x'); default('x', true); default(default_value=0, boolean=true);
    default(boolean=true); dictsort; dictsort(true, reverse=true); dictsort(by='value'); e; escape | e; filesizeformat;
    filesizeformat(binary=true); first; float; float(default='x'); e | forceescape; format; format('a', 2.5);
    format(a=1); groupby('team'); groupby(attribute='tier', default='none', case_sensitive=true);
    groupby('team') | map(attribute='grouper') | list; groupby(0); indent; indent(2, true); indent(width='> ', blank=true);
    int; int(7); int(default=-1, base=16); int(base=0); items | list; join; join(d=', '); join('/', attribute='team');
    last; length; list; lower; map('upper') | list; map('default', 'x', boolean=true) | join;
    map(attribute='ports.0', default=80) | list; map(attribute='team') | join(' '); map('trim') | length; max;
    max(case_sensitive=true); max(attribute='size'); min; min(true); min(attribute='team'); d | pprint; reject | list;
    reject('string') | list; rejectattr('size') | list; rejectattr('tier', 'defined') | list; replace('a', 1);
    replace(old='', new='-', count=2); reverse | list; round; round(2); round(-1); round(precision=1, method='ceil');
    round(method='floor'); safe | e; select | list; select('odd') | list; select('in', ['a', 1]) | list;
    select('divisibleby', num=3) | list; selectattr('size', '>', 3) | list; selectattr('team', 'equalto', 'db') | list;
    slice(2) | list; slice(slices=3, fill_with=0) | list; sort; sort(true, true); sort(attribute='team,size', reverse=true);
    string; striptags; sum; sum(attribute='size', start=0.5); sum(start=[]); title; tojson; tojson(indent=2); tojson('\t');
    trim; trim(chars='a <'); truncate; truncate(9); truncate(6, true, ''); truncate(length=12, end='…', leeway=0);
    map('string') | unique | list; map('string') | unique(case_sensitive=true) | list;
    unique(attribute='team') | list; upper; urlencode; urlize;
    urlize(12, true, target='_blank'); urlize(rel='me', extra_schemes=['ftp:']); wordcount; wordwrap; wordwrap(7);
    wordwrap(width=11, wrapstring='|'); wordwrap(5, false); wordwrap(9, break_on_hyphens=false); xmlattr;
    xmlattr(autospace=false); upper(1); truncate(size=1)"#;

const TESTS: &str = "
    boolean; defined; divisibleby 3; divisibleby(num=2); eq 7; equalto('a'); escaped; even; false; float;
    ge 7; greaterthan 2; gt 'a'; in [7, 'a']; in(seq=list); integer; iterable; le 0.1; lessthan 2; lower; lt [2]; mapping;
    ne none; none; number; odd; sameas true; sameas(other=none); sequence; string; true; undefined; upper";

const METHODS: &str = r"
    capitalize(); casefold(); center(11, '*'); count('a'); count('', 1, -1); endswith(('b', '2')); endswith('a', 0, 1);
    expandtabs(); expandtabs(tabsize=3); find('a', 1); find('', 99); index('a'); isalnum(); isalpha(); isascii();
    isdecimal(); isdigit(); isidentifier(); islower(); isnumeric(); isprintable(); isspace(); istitle(); isupper();
    join(['a', 'b']); join([1]); ljust(6); lower(); lstrip(); lstrip('a '); partition(' '); removeprefix('a');
    removesuffix('b'); replace('a', 'bb'); replace(' ', '', 1); rfind('a'); rfind('a', none, -3); rindex(' '); rjust(6, '0');
    rpartition('.'); rsplit(); rsplit(none, 1); rsplit('.', maxsplit=1); rstrip(); rstrip('b\n'); split(); split(' ');
    split(maxsplit=1); split(sep='a', maxsplit=2); split(''); splitlines(); splitlines(keepends=true); startswith('a');
    startswith(('<', ' '), 2); strip(); strip('ab'); swapcase(); title(); upper(); zfill(6); nothing()";

const TEXTS: &str = r#"
    text | lines | prose | links | markup | '' | 'a' | 'upper' | 'odd' | ' 12 ' | '-1_000' | '0x1F' | '1.5e3' | "it's 2nd-best" |
    'Hello World' | 'ÉCOLE straße' | 'a.b.c' | 'a\tbc\td\r\ne\x0cf' | '%s and %05.1f%%' | '%(a)s'"#;

const OTHERS: &str = "
    7 | -3 | 0 | 25 | 1 | 123456789 | 0.1 | 2.5 | 2.675 | -0.4 | 1e16 | 1 / 100000 | true | nothing | missing | list | teams |
    [] | [3, 1, 2] | [0.5, 1e-7, 0] | ['b', 'A', 'a', 'B', ''] | [1, 'a', none] | [[2, 1], [1]] | ('a', 1) | (1,) | list[1:] |
    [1] + [9] | [('k', 'v w')] | [prose, [prose]] | map | {} | {'z': 2, 'A': 3, 'b': 1} | {10: 1, 9: 2} | {'teams': teams} |
    map.keys() | map.items()";

fn variables() -> serde_json::Value {
    json!({
        "text": "a <b> & \"é\"/~ 😀", "lines": "a\n\n b\n", "count": 3, "nothing": null,
        "list": ["x", "it's", "a"], "map": {"a": [1, null, true], "b": "q r"},
        "prose": "A well-known, self-made x-ray--or so it seems--fits\nsupercalifragilistic e-mail-address-books  with ease, \
                  --all and a-b-c, and then it goes on for long enough to fill a line of eighty",
        "links": "See (https://example.com/a_(b)), www.example.org. <me@example.com> mailto:a@b.co example.net:80/x \
                  ftp:host http://10.0.0.1 a.b",
        "markup": "<p>A  <!-- <b> -->&amp;\n<i>b</i>&#33; &copy &hellip; 1 < 2",
        "teams": [
            {"ports": [443], "size": 12, "team": "Web", "tier": "front"},
            {"ports": [], "size": 0, "team": "db"},
            {"ports": [80, 81], "size": 3, "team": "web", "tier": "Front"},
        ],
    })
}

fn parts(list: &str, separator: char) -> impl Iterator<Item = &str> {
    list.split(separator).map(str::trim)
}

/// The script gets `input` as `given`, and leaves its answer in `result`.
fn python<T: DeserializeOwned>(script: &str, input: serde_json::Value) -> T {
    let script =
        format!("import copy, json, sys, jinja2\ngiven = json.load(sys.stdin)\n{script}\nprint(json.dumps(result))");
    let mut python = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/venv/bin/python"));
    python.args(["-W", "ignore", "-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut peer = python.spawn().expect("run `make tools`");
    peer.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&peer.wait_with_output().unwrap().stdout).unwrap()
}

fn rendered(source: &str) -> Option<String> {
    resource::render(source, Dialect::Jinja2, &variables(), Vault::Placeholders, |_| Ok(None)).ok()
}

/// Each template must give the same text in both, or fail in both.
fn assert_as_in_jinja2(sources: Vec<String>) {
    const RENDER: &str = "
environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
def render(source):
    try: return environment.from_string(source).render(copy.deepcopy(given['variables']))
    except Exception: return None
result = [render(source) for source in given['sources']]";
    let expected: Vec<Option<String>> = python(RENDER, json!({"variables": variables(), "sources": sources}));
    assert!(expected.iter().flatten().count() > sources.len() / 2);
    let differing = sources.iter().zip(expected).filter_map(|(source, theirs)| {
        let ours = rendered(source);
        (ours != theirs).then(|| format!("{source} gives {ours:?}, and not {theirs:?}"))
    });
    let differing: Vec<String> = differing.collect();
    assert!(differing.is_empty(), "{} differ:\n{}", differing.len(), differing.join("\n"));
}

fn assert_for_each(values: &[&str], joint: &str, calls: &str) {
    let values = values.iter().flat_map(|values| parts(values, '|'));
    let sources =
        values.flat_map(|value| parts(calls, ';').map(move |call| format!("{{{{ ({value}){joint}{call} }}}}")));
    assert_as_in_jinja2(sources.collect());
}

#[test]
fn no_filter_or_test_of_jinja2_is_missing() {
    const NAMES: &str = "
known = jinja2.Environment()
result = [f'{name!r} is filter' for name in known.filters] + [f'{name!r} is test' for name in known.tests]";
    let questions: Vec<String> = python(NAMES, json!(null));
    assert_as_in_jinja2(questions.iter().map(|question| format!("{{{{ {question} }}}}")).collect());
}

#[test]
fn each_filter_treats_each_value_as_in_jinja2() {
    assert_for_each(&[TEXTS, OTHERS], " | ", FILTERS);
}

#[test]
fn each_test_judges_each_value_as_in_jinja2() {
    assert_for_each(&[TEXTS, OTHERS], " is ", TESTS);
}

#[test]
fn each_method_treats_each_text_as_in_python() {
    assert_for_each(&[TEXTS], ".", METHODS);
}

#[test]
fn formats_lay_values_out_as_in_python() {
    let values = parts("7 | -1234567 | 2.75 | 1e-7 | 'é' | true | nothing | [0.5]", '|');
    let sources = values.flat_map(|value| {
        let printf = parts("%s|%r|%a|%d|%5i|%-6s.|%+.2f|%08.3f|%e|%g|%.1s|%s %s|100%", '|');
        let fields = parts("{}|{0}{0}|{a}|{!r:>9}|{0!s:*^8}|{:,d}|{:.2f}|{:8.1%}|{0!s:{w}}.|{{{}}}|{a[0]}|{}{}|{", '|');
        let printf = printf.map(move |format| format!("{{{{ '{format}' | format({value}) }}}}"));
        printf.chain(fields.map(move |format| format!("{{{{ '{format}'.format({value}, a=[{value}], w=6) }}}}")))
    });
    assert_as_in_jinja2(sources.collect());
}

#[test]
fn statements_and_generators_behave_as_in_jinja2() {
    let sources = [
        "{% set odd = [1, 2, 3] | select('odd') %}{{ odd | first }}{{ odd | list }}{{ odd | list }}",
        "{% if [] | select %}true{% endif %} {{ 3 in [1, 3] | select }}",
        "{% for n in [1, 2, 3] | reject('even') %}{{ n }}/{{ loop.length }}{{ ',' if not loop.last }}{% endfor %}",
        "{% for team, members in teams | groupby('team') %}{{ team }}={{ members | length }} {% endfor %}",
        "{% for group in teams | groupby('team') %}{{ group.list | sum('size') }}{{ group[0] }} {% endfor %}",
        "{% for key, value in map | items %}{{ key }}{{ value }}{% endfor %}{{ map.values() }}",
        "{% set a, b = 'x=y'.split('=') %}{% set c, d = 1, 2 %}{{ a }}{{ b }}{{ c }}{{ d }}",
        "{% set comma = joiner(sep='+') %}{% set turn = cycler('a', 'b') %}{% for n in range(3) %}\
         {{ comma() }}{{ turn.next() }}{{ turn.current }}{% endfor %}",
        "{% macro m(a=1) %}{{ a }}{% endmacro %}{{ m is callable }}{{ range is callable }}{{ map is callable }}\
         {{ m() | int + 1 }}",
        "{% set n = namespace(a=1) %}{{ n | attr('a') }}{{ ('x' if false) | upper }}.",
        "{% filter wordwrap(width=3) | indent(first=true) %}ab cd{% endfilter %}",
        "{{ map.get('b') }}{{ map.get('c') }}{{ map.get('c', 1) }}{{ list.index('a') }}{{ list.count('x') }}",
        "{{ '{b}'.format_map(map) }}{{ '{a}{b}'.format(**map) }}{{ '%*d' | format(4, 2) }}{{ ['one'] | random }}",
        "{{ 'a' is in map }}{{ [1, 1.0, 2, 'a', 'A'] | unique | list }}",
        "{{ teams | map(attribute='absent') | join }}",
        "{{ teams | selectattr('absent') | list }}",
    ];
    assert_as_in_jinja2(sources.map(String::from).into());
}

#[test]
fn random_picks_the_same_item_every_time() {
    let source = "{{ range(1000) | list | random }}";
    assert_eq!(rendered(source).unwrap(), rendered(source).unwrap());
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
    assert_as_in_jinja2(sources);
}
