//! The Jinja of an entry's parameters, with tripled braces.
//!
//! It runs on unmerged data too, so it is cut down to what cannot blow up: no loops, variables or multiplication, and
//! only filters whose result is bounded.

use std::sync::LazyLock;

use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value, filters, tests};
use regex::Regex;

const MAX_BYTES: usize = 64 << 10;

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::empty();
    jinja.set_syntax(super::tags::Dialect::ExtraCurly.syntax(true));
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    // One unit pays for a step, or for 64 bytes that are made.
    jinja.set_fuel(Some(MAX_BYTES as u64 / 64));
    jinja.add_filter("default", filters::default);
    jinja.add_filter("lower", filters::lower);
    jinja.add_filter("upper", filters::upper);
    jinja.add_filter("trim", filters::trim);
    jinja.add_filter("first", filters::first);
    jinja.add_filter("last", filters::last);
    jinja.add_filter("replace", replace);
    jinja.add_test("defined", tests::is_defined);
    jinja.set_unknown_method_callback(|state, value, method, arguments| match (method, value.as_str(), arguments) {
        ("replace", Some(text), [from, to]) => replace(text, &from.to_string(), &to.to_string()).map(Value::from),
        ("split" | "lower" | "upper" | "strip" | "startswith" | "endswith" | "get", ..) => {
            minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    });
    jinja
});

fn replace(text: &str, from: &str, to: &str) -> Result<String, Error> {
    if text.matches(from).count() * to.len() + text.len() > MAX_BYTES {
        return Err(Error::new(ErrorKind::InvalidOperation, "the result is too long"));
    }
    Ok(text.replace(from, to))
}

pub fn has_tags(text: &str) -> bool {
    ["{{{", "{{%", "{{#"].iter().any(|opening| text.contains(opening))
}

/// The error says why it cannot be filled in.
pub fn fill(text: &str, namespace: &serde_json::Value) -> Result<String, String> {
    static STATEMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{%[-+]?\s*(\w*)").expect("the pattern is a constant"));
    let too_long = |what: &str| format!("{what} is longer than the limit of {} KiB", MAX_BYTES >> 10);
    if text.len() > MAX_BYTES {
        return Err(too_long("it"));
    } else if STATEMENT.captures_iter(text).any(|found| !matches!(&found[1], "if" | "elif" | "else" | "endif"))
        || multiplies(text)
    {
        return Err("`if` is the only statement here, and `*` is no operator".into());
    }
    let variables = serde_json::json!({"resource": {"namespace": namespace}});
    JINJA.render_str(text, Value::from(minijinja::value::Serde(&variables))).map_err(|error| match error.kind() {
        ErrorKind::OutOfFuel => too_long("what it computes"),
        _ => error.to_string(),
    })
}

/// Whether a `*` may stand within a tag and outside its quoted text.
fn multiplies(text: &str) -> bool {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let (quoted, plain) = (r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#, r#"[^*'"{}]"#);
        Regex::new(&format!(r"(?s)\{{\{{[{{%](?:{quoted}|{plain})*\}}\}}|(\{{\{{[{{%#])"))
            .expect("the pattern is a constant")
    });
    text.contains('*') && TAG.captures_iter(text).any(|found| found.get(1).is_some())
}
