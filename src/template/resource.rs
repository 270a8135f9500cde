//! The Jinja of a file under `resources/`.

use std::sync::{Arc, LazyLock, OnceLock};

use minijinja::{
    Environment, Error, ErrorKind, State, UndefinedBehavior, Value,
    value::{Kwargs, Rest, Serde, ValueOrKwargs},
};

use super::{filters, jinja2, tags::Dialect};
use crate::model::{Code, Finding};

const MAX_BYTES: usize = 16 << 20;
const MAX_STEPS: u64 = 1_000_000;
const UNSUPPORTED: [&str; 6] = ["query", "github", "s3", "s3_ls", "url", "sloth_alerts"];

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = jinja2::environment();
    filters::add_to(&mut jinja);
    jinja.set_fuel(Some(MAX_STEPS));
    jinja
});

/// The arguments of one call of `vault`.
pub struct Lookup {
    pub path: String,
    pub field: String,
    pub version: Option<u32>,
    pub may_be_absent: bool,
}

pub struct Fault {
    pub line: u32,
    pub cause: Cause,
}

pub enum Cause {
    Lookup(Finding),
    /// `detail` can quote any value that the template has seen.
    Jinja {
        kind: String,
        detail: Option<String>,
    },
}

/// `vault` answers `None` only for what may be absent.
pub fn render(
    source: &str,
    dialect: Dialect,
    variables: &serde_json::Value,
    vault: impl Fn(Lookup) -> Result<Option<String>, Finding> + Send + Sync + 'static,
) -> Result<String, Fault> {
    let (mut jinja, variables, refusal) = (JINJA.clone(), Value::from(Serde(variables)), Arc::new(OnceLock::new()));
    let refuse = {
        let refusal = refusal.clone();
        move |finding: Finding| {
            refusal.get_or_init(|| finding);
            Error::from(ErrorKind::InvalidOperation)
        }
    };
    for name in UNSUPPORTED {
        let refuse = refuse.clone();
        jinja.add_function(name, move |_: Rest<ValueOrKwargs>| {
            Err::<(), _>(refuse(
                Code::UNSUPPORTED_LOOKUP.finding(format!("it calls `{name}`, which trueup does not have")),
            ))
        });
    }
    let seen = variables.clone();
    jinja.add_function("vault", move |state: &State<'_, '_>, arguments: Rest<ValueOrKwargs>| {
        vault(lookup(state, &arguments.into_values(), &seen)?).map_err(&refuse)
    });
    jinja.set_syntax(dialect.syntax(false));

    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let too_large = || Cause::Jinja {
        kind: format!("it needs more than the limit of a million steps or {} MiB", MAX_BYTES >> 20),
        detail: None,
    };
    match jinja.render_str(&dialect.rewritten(&source), variables) {
        Ok(text) if text.len() > MAX_BYTES => Err(Fault { line: 1, cause: too_large() }),
        Ok(text) => Ok(text),
        Err(error) => {
            let line = error.line().unwrap_or(1);
            let cause = match (refusal.get(), error.kind()) {
                (Some(finding), _) => Cause::Lookup(finding.clone()),
                (None, ErrorKind::OutOfFuel) => too_large(),
                (None, kind) => Cause::Jinja { kind: kind.to_string(), detail: error.detail().map(String::from) },
            };
            Err(Fault { line: line as u32, cause })
        }
    }
}

fn lookup(state: &State<'_, '_>, arguments: &[Value], variables: &Value) -> Result<Lookup, Error> {
    let (listed, named): (&[Value], Kwargs) = minijinja::value::from_args(arguments)?;
    let argument = |position: usize, name| match listed.get(position) {
        Some(value) => Ok(Some(value.clone())),
        None => named.get::<Option<Value>>(name),
    };
    let rendered = |position, name| {
        let Some(value) = argument(position, name)?.filter(|value| !value.is_none()) else { return Ok(None) };
        match jinja2::text(state, &value)? {
            text if text.contains('{') => {
                jinja2::render_within(state, &text, variables.clone(), UndefinedBehavior::Strict).map(Some)
            }
            text => Ok(Some(text)),
        }
    };
    let required =
        |position, name| rendered(position, name)?.ok_or_else(|| jinja2::invalid("`vault` needs a path and a key"));
    let version = rendered(2, "v")?.filter(|version| version != "LATEST").map(|version| version.parse());
    let lookup = Lookup {
        path: required(0, "p")?,
        field: required(1, "k")?,
        version: version
            .transpose()
            .map_err(|_| jinja2::invalid("the version for `vault` must be a number or `LATEST`"))?,
        may_be_absent: argument(3, "allow_not_found")?.is_some_and(|value| value.is_true()),
    };
    named.assert_all_used().map(|()| lookup)
}

#[cfg(test)]
mod tests;
