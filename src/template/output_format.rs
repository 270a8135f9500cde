//! The Jinja templates of `output_format`, each rendered by itself over a resource's outputs.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

use minijinja::{
    Environment, ErrorKind, Value,
    value::{Object, ObjectRepr},
};

use super::{
    jinja2,
    tags::{self, Dialect},
};
use crate::{
    model::{Code, Finding},
    python,
};

const MAX_STEPS: u64 = 50_000;

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = jinja2::environment();
    jinja.set_syntax(Dialect::Jinja2.syntax(true));
    jinja.set_fuel(Some(MAX_STEPS));
    jinja.add_filter("urlescape", |text: &str| python::quote(text, "/"));
    jinja.add_filter("b64encode", tags::b64encode);
    jinja
});

/// The kind of error and its line. The library's own message is dropped, since it can quote a value.
#[derive(Debug)]
pub struct Fault(ErrorKind, Option<usize>);

impl Fault {
    pub fn finding(&self, secret: &str, key: &str) -> Finding {
        let line = self.1.map(|line| format!(" on its line {line}")).unwrap_or_default();
        Code::TEMPLATE_ERROR.finding(format!("Secret `{secret}`: the template of `{key}` fails{line}: {}", self.0))
    }
}

impl From<minijinja::Error> for Fault {
    fn from(error: minijinja::Error) -> Self {
        Self(error.kind(), error.line())
    }
}

pub fn check(source: &str) -> Result<(), Fault> {
    Ok(JINJA.template_from_str(&Dialect::Jinja2.rewritten(source)).map(drop)?)
}

pub fn render(source: &str, outputs: &BTreeMap<String, String>) -> Result<String, Fault> {
    let misprint = Arc::new(OnceLock::new());
    let variables = Outputs { all: Arc::new(outputs.clone()), name: None, misprint: misprint.clone() };
    let text = JINJA.render_str(&Dialect::Jinja2.rewritten(source), Value::from_object(variables))?;
    if misprint.get().is_some() { Err(Fault(ErrorKind::UndefinedError, None)) } else { Ok(text) }
}

/// Lets `db.host` read the output of that name: `db` is the outputs below `db.`, and prints as the output `db`.
struct Outputs {
    all: Arc<BTreeMap<String, String>>,
    name: Option<String>,
    /// Set when a name that is no output gets printed. Returning an error there would make the library panic.
    misprint: Arc<OnceLock<()>>,
}

impl Object for Outputs {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        let name = self.name.as_ref().map_or_else(|| key.to_owned(), |above| format!("{above}.{key}"));
        let below = format!("{name}.");
        if self.all.keys().any(|output| output.starts_with(&below)) {
            return Some(Value::from_object(Self {
                all: self.all.clone(),
                name: Some(name),
                misprint: self.misprint.clone(),
            }));
        }
        self.all.get(&name).map(|value| Value::from(value.clone()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.name.as_ref().and_then(|name| self.all.get(name));
        if value.is_none() {
            self.misprint.set(()).ok();
        }
        f.write_str(value.map_or("", String::as_str))
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("outputs")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(source: &str) -> Result<String, Fault> {
        let outputs = [("db.host", "h"), ("db.password", "a b/c@\"<ü"), ("port", "80"), ("port.tls", "443")];
        render(source, &outputs.map(|(key, value)| (key.to_owned(), value.to_owned())).into())
    }

    #[test]
    fn values_arrive_unchanged_and_dotted_names_read_their_key() {
        for (source, expected) in [
            ("{{ db.password }}\n", "a b/c@\"<ü\n"),
            ("{{ db.password | urlescape }}", "a%20b/c%40%22%3C%C3%BC"),
            ("{{ db['host'].upper() }}:{{ port }},{{ port.tls }},{{ db.name | default('x') }}", "H:80,443,x"),
            ("a {%- b64encode %}{{ db.host }}i{% endb64encode -%} b", "aaGk=b"),
            ("{% b64encode %}  a\n   b\n{% endb64encode %}", "YQogYgo="),
            ("{% raw %}{% b64encode %}{% endraw %}", "{% b64encode %}"),
        ] {
            assert_eq!(rendered(source).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_undefined_or_endless_fails_and_quotes_no_value() {
        let endless = "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}";
        let undefined = [
            "{{ nothing }}",
            "{{ db.name }}",
            "{{ db }}",
            "{{ db | upper }}",
            "{{ 'a' ~ db }}",
            "{{ nothing | urlescape }}",
            "{{ vault('a', 'b') }}",
        ];
        for source in undefined.into_iter().chain(["{{ db.password | abs }}", "{{ open", endless]) {
            assert!(!rendered(source).expect_err(source).finding("s", "k").message.contains("b/c"));
        }
    }
}
