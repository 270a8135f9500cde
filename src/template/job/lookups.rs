//! The functions of a resource template that read something outside it.

use std::sync::{Arc, OnceLock};

use jiff::{Timestamp, ToSpan};
use minijinja::{
    Environment, Error, ErrorKind, UndefinedBehavior, Value,
    value::{Kwargs, Rest, ValueOrKwargs},
};
use serde::{Deserialize, Serialize};

use crate::template::jinja2::{invalid, render_within, text};

const UNSUPPORTED: [&str; 6] = ["query", "github", "s3", "s3_ls", "url", "sloth_alerts"];
/// The worker keeps each path and key that it is asked for.
const MAX_NAME_BYTES: usize = 1024;

/// The arguments of one call of `vault`.
#[derive(Serialize, Deserialize)]
pub struct Lookup {
    pub path: String,
    pub field: String,
    pub version: Option<u32>,
    pub may_be_absent: bool,
}

/// A lookup was refused. The reason stays with the worker, so that the template never sees it.
#[derive(Serialize, Deserialize)]
pub struct Refused;

/// The way from a template back to the worker.
pub trait Asker: Clone + Send + Sync + 'static {
    /// The answer is `None` only for a value that may be absent.
    fn vault(&self, lookup: Lookup) -> Result<Option<String>, Refused>;

    fn note_clock_read(&self);
}

/// Adds the functions to `jinja`. The cell that is returned gets the name of the first unsupported function that is
/// called.
pub fn add_to(jinja: &mut Environment<'static>, variables: Value, asker: impl Asker) -> Arc<OnceLock<&'static str>> {
    let unsupported = Arc::new(OnceLock::new());
    for name in UNSUPPORTED {
        let called = unsupported.clone();
        jinja.add_function(name, move |_: Rest<ValueOrKwargs>| {
            called.get_or_init(|| name);
            Err::<(), _>(Error::from(ErrorKind::InvalidOperation))
        });
    }
    let told = asker.clone();
    jinja.add_function("yesterday", move || {
        told.note_clock_read();
        (Timestamp::now() - 24.hours()).strftime("%Y-%m-%d").to_string()
    });
    jinja.add_function("vault", move |arguments: Rest<ValueOrKwargs>| {
        asker.vault(lookup(&arguments.into_values(), &variables)?).map_err(|Refused| invalid("`vault` fails"))
    });
    unsupported
}

fn lookup(arguments: &[Value], variables: &Value) -> Result<Lookup, Error> {
    let (listed, named): (&[Value], Kwargs) = minijinja::value::from_args(arguments)?;
    let argument = |position: usize, name| match listed.get(position) {
        Some(value) => Ok(Some(value.clone())),
        None => named.get::<Option<Value>>(name),
    };
    let rendered = |position, name| {
        let Some(value) = argument(position, name)?.filter(|value| !value.is_none()) else { return Ok(None) };
        match text(&value)? {
            text if text.contains('{') => render_within(&text, variables.clone(), UndefinedBehavior::Strict).map(Some),
            text => Ok(Some(text)),
        }
    };
    let required = |position, name| {
        let fitting = rendered(position, name)?.filter(|name| name.len() <= MAX_NAME_BYTES);
        fitting.ok_or_else(|| invalid(format!("`vault` needs a path and a key of up to {MAX_NAME_BYTES} bytes")))
    };
    let version = rendered(2, "v")?.filter(|version| version != "LATEST").map(|version| version.parse());
    let lookup = Lookup {
        path: required(0, "p")?,
        field: required(1, "k")?,
        version: version.transpose().map_err(|_| invalid("the version for `vault` must be a number or `LATEST`"))?,
        may_be_absent: argument(3, "allow_not_found")?.is_some_and(|value| value.is_true()),
    };
    named.assert_all_used()?;
    Ok(lookup)
}
