//! Renders a template of `output_format` over a resource's outputs.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

use minijinja::{
    Environment, Error, ErrorKind, Value,
    value::{Object, ObjectRepr},
};

use super::tags::{self, Dialect};
use crate::{python, template::jinja2};

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = jinja2::environment();
    jinja.set_syntax(Dialect::Jinja2.syntax(true));
    jinja.add_filter("urlescape", |text: &str| python::quote(text, "/"));
    jinja.add_filter("b64encode", tags::b64encode);
    jinja
});

pub fn check(source: &str) -> Result<(), Error> {
    JINJA.template_from_str(&Dialect::Jinja2.rewritten(source)).map(drop)
}

pub fn render(source: &str, outputs: &BTreeMap<String, String>) -> Result<String, Error> {
    let printed_undefined = Arc::new(OnceLock::new());
    let variables =
        Outputs { all: Arc::new(outputs.clone()), name: None, printed_undefined: printed_undefined.clone() };
    let text = JINJA.render_str(&Dialect::Jinja2.rewritten(source), Value::from_object(variables))?;
    if printed_undefined.get().is_some() { Err(ErrorKind::UndefinedError.into()) } else { Ok(text) }
}

/// Lets `db.host` read the output of that name: `db` is the outputs below `db.`, and prints as the output `db`.
struct Outputs {
    all: Arc<BTreeMap<String, String>>,
    name: Option<String>,
    /// This is set when a name that is no output gets printed. Returning an error there would make the library panic.
    printed_undefined: Arc<OnceLock<()>>,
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
                printed_undefined: self.printed_undefined.clone(),
            }));
        }
        self.all.get(&name).map(|value| Value::from(value.clone()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.name.as_ref().and_then(|name| self.all.get(name));
        if value.is_none() {
            self.printed_undefined.set(()).ok();
        }
        f.write_str(value.map_or("", String::as_str))
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("outputs")
    }
}
