//! One rendering, as the child process does it. Nothing here is safe to run on users' text in a worker itself.

mod additions;
mod lookups;
mod outputs;
mod tags;

use std::collections::BTreeMap;

pub use lookups::{Asker, Lookup, Refused};
use minijinja::{Error, ErrorKind, Value, value::Serde};
use serde::{Deserialize, Serialize};
pub use tags::Dialect;

use super::jinja2;
use crate::model::Code;

const MAX_BYTES: usize = 16 << 20;
const MAX_PARAMETER_BYTES: usize = 64 << 10;
const MAX_DETAIL_CHARS: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub source: String,
    pub profile: Profile,
}

/// `variables` are JSON text, so that a message does not add to their depth.
#[derive(Serialize, Deserialize)]
pub enum Profile {
    Resource { dialect: Dialect, variables: String },
    Parameter { variables: String },
    Output { outputs: BTreeMap<String, String> },
    OutputSyntax,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub line: Option<u32>,
    pub cause: Cause,
}

/// The text that a cause displays quotes no value.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Cause {
    /// `detail` can quote any value that the template has seen.
    #[error("{kind}")]
    Jinja { kind: String, detail: Option<String> },
    #[error("it calls `{0}`, which trueup does not have")]
    Unsupported(String),
    #[error("it needs more than the limit of a million steps")]
    Steps,
    #[error("what it gives is longer than the limit of {} MiB", MAX_BYTES >> 20)]
    Long,
    #[error("what it gives is longer than the limit of {} KiB", MAX_PARAMETER_BYTES >> 10)]
    LongParameter,
    #[error("it needs more than the limit of processor time")]
    Time,
    #[error("it needs more than the limit of memory")]
    Memory,
    /// The template is not at fault.
    #[error("the process that renders templates {0}")]
    Unavailable(String),
}

impl Cause {
    /// `ordinary` is the code for a fault in the template's text.
    pub fn code_or(&self, ordinary: Code) -> Code {
        match self {
            Self::Unsupported(_) => Code::UNSUPPORTED_LOOKUP,
            Self::Unavailable(_) => Code::UNREACHABLE,
            _ => ordinary,
        }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { line: None, cause }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let detail = error.detail().map(|detail| detail.chars().take(MAX_DETAIL_CHARS).collect());
        let cause = match error.kind() {
            ErrorKind::OutOfFuel => Cause::Steps,
            kind => Cause::Jinja { kind: kind.to_string(), detail },
        };
        Self { line: error.line().map(|line| line as u32), cause }
    }
}

impl Job {
    pub fn run(&self, asker: impl Asker) -> Result<String, Failure> {
        let source = &self.source;
        let text = match &self.profile {
            Profile::Resource { dialect, variables } => resource(source, *dialect, parsed(variables)?, asker),
            Profile::Parameter { variables } => parameter(source, parsed(variables)?),
            Profile::Output { outputs } => Ok(outputs::render(source, outputs)?),
            Profile::OutputSyntax => Ok(outputs::check(source).map(|()| String::new())?),
        }?;
        if text.len() > MAX_BYTES { Err(Cause::Long.into()) } else { Ok(text) }
    }
}

fn parsed(variables: &str) -> Result<Value, Error> {
    let json: serde_json::Value =
        serde_json::from_str(variables).map_err(|_| jinja2::invalid("its variables are nested too deeply"))?;
    Ok(Value::from(Serde(&json)))
}

fn resource(source: &str, dialect: Dialect, variables: Value, asker: impl Asker) -> Result<String, Failure> {
    let mut jinja = additions::environment();
    jinja.set_syntax(dialect.syntax(false));
    let unsupported = lookups::add_to(&mut jinja, variables.clone(), asker);
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    jinja.render_str(&dialect.rewritten(&source), variables).map_err(|error| match unsupported.get() {
        Some(&name) => Failure { cause: Cause::Unsupported(name.into()), ..error.into() },
        None => error.into(),
    })
}

fn parameter(source: &str, variables: Value) -> Result<String, Failure> {
    let mut jinja = jinja2::environment();
    jinja.set_syntax(Dialect::ExtraCurly.syntax(true));
    let text = jinja.render_str(&Dialect::ExtraCurly.rewritten(source), variables)?;
    if text.len() > MAX_PARAMETER_BYTES { Err(Cause::LongParameter.into()) } else { Ok(text) }
}
