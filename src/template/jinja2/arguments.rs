//! Binds the arguments of a call as Python does: by position, or by name.

use minijinja::{Error, ErrorKind, Value};

use super::values::{Outcome, as_integer, entries, invalid};

pub struct Argument {
    name: &'static str,
    value: Option<Value>,
}

/// Splits the arguments into those by position, and the map of those by name.
pub fn split(arguments: &[Value]) -> (&[Value], Option<&Value>) {
    match arguments.split_last() {
        Some((named, listed)) if named.is_kwargs() => (listed, Some(named)),
        _ => (arguments, None),
    }
}

pub fn bind<const N: usize>(arguments: &[Value], names: [&'static str; N]) -> Outcome<[Argument; N]> {
    let (listed, named) = split(arguments);
    if listed.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut listed = listed.iter().cloned();
    let mut bound = names.map(|name| Argument { name, value: listed.next() });
    for (name, value) in named.map(entries).transpose()?.unwrap_or_default() {
        let free = bound.iter_mut().find(|argument| name.as_str() == Some(argument.name) && argument.value.is_none());
        let Some(argument) = free else {
            return Err(invalid(format!("the argument `{name}` is unknown, or given twice")));
        };
        argument.value = Some(value);
    }
    Ok(bound)
}

/// Refuses any argument, for a call that takes none.
pub fn none(arguments: &[Value]) -> Outcome<()> {
    bind(arguments, []).map(drop)
}

impl Argument {
    pub fn or(&self, default: impl Into<Value>) -> Value {
        self.value.clone().unwrap_or_else(|| default.into())
    }

    /// An argument that is given as Python's `None` counts as not given.
    pub fn given(&self) -> Option<&Value> {
        self.value.as_ref().filter(|value| !value.is_none())
    }

    pub fn required(&self) -> Outcome<&Value> {
        match &self.value {
            None => Err(Error::new(ErrorKind::MissingArgument, format!("`{}`", self.name))),
            Some(value) if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
            Some(value) => Ok(value),
        }
    }

    pub fn flag_or(&self, default: bool) -> Outcome<bool> {
        if self.value.is_none() { Ok(default) } else { self.required().map(Value::is_true) }
    }

    pub fn integer(&self) -> Outcome<i64> {
        let integer = as_integer(self.required()?).and_then(|integer| integer.try_into().ok());
        integer.ok_or_else(|| self.must_be("an integer"))
    }

    pub fn integer_or(&self, default: i64) -> Outcome<i64> {
        if self.given().is_none() { Ok(default) } else { self.integer() }
    }

    /// A negative width counts as zero.
    pub fn width(&self) -> Outcome<usize> {
        self.integer().map(|width| width.try_into().unwrap_or(0))
    }

    pub fn width_or(&self, default: usize) -> Outcome<usize> {
        if self.value.is_none() { Ok(default) } else { self.width() }
    }

    /// A limit says how often to do something. A negative number, or none, sets no limit.
    pub fn limit(&self) -> Outcome<usize> {
        self.integer_or(-1).map(|limit| limit.try_into().unwrap_or(usize::MAX))
    }

    pub fn text(&self) -> Outcome<&str> {
        self.required()?.as_str().ok_or_else(|| self.must_be("text"))
    }

    pub fn optional_text(&self) -> Outcome<Option<&str>> {
        self.given().map(|_| self.text()).transpose()
    }

    pub fn must_be(&self, what: &str) -> Error {
        invalid(format!("the argument `{}` must be {what}", self.name))
    }
}
