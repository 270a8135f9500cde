//! Python's `%` and `str.format`. The fields are found here, and the library lays out each value.

use std::{slice, sync::LazyLock};

use minijinja::{
    Value,
    formatting::{FormatStyle, format},
    value::ValueKind,
};
use regex::{Captures, Regex};

use super::{
    arguments,
    values::{Outcome, as_number, escaped, invalid, items, repr, text},
};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

fn replaced(pattern: &Regex, text: &str, mut new: impl FnMut(&Captures<'_>) -> Outcome<String>) -> Outcome<String> {
    let mut result = String::new();
    let mut copied = 0;
    for found in pattern.captures_iter(text) {
        result += &text[copied..found.get_match().start()];
        result += &new(&found)?;
        copied = found.get_match().end();
    }
    Ok(result + &text[copied..])
}

fn converted(value: &Value, conversion: &str) -> Outcome<String> {
    let ascii = |char: char| if char.is_ascii() { char.into() } else { escaped(char) };
    match conversion {
        "s" => text(value),
        "r" => Ok(repr(value)),
        "a" => Ok(repr(value).chars().map(ascii).collect()),
        _ => Err(invalid("a conversion must be `s`, `r` or `a`")),
    }
}

fn member(holder: Option<&Value>, key: &Value) -> Outcome {
    let found = holder.map(|holder| holder.get_item(key)).transpose()?;
    found.filter(|value| !value.is_undefined()).ok_or_else(|| invalid(format!("the format gets no value for `{key}`")))
}

/// The library pads text by its bytes, so it gets a stand-in of one byte for each character.
fn by_library(style: FormatStyle, field: &str, value: Value) -> Outcome<String> {
    const STAND_IN: &str = "\0";
    let Some(text) = value.as_str().filter(|text| !text.is_ascii()) else { return format(style, field, &[value]) };
    let padded = format(style, field, &[STAND_IN.repeat(text.chars().count()).into()])?;
    let mut chars = text.chars();
    Ok(padded.chars().filter_map(|char| if STAND_IN.contains(char) { chars.next() } else { Some(char) }).collect())
}

/// Does what Python's `template % operand` does.
pub fn printf(template: &str, operand: &Value) -> Outcome<String> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?s)%(?:\((?<key>[^)]*)\))?(?<layout>[-+ #0]*(?:\*|[0-9]*)(?:\.(?:\*|[0-9]*))?)[hlL]?(?<kind>.?)")
    });
    static STAR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*"));
    let mut unused = if operand.is_tuple() { items(operand)? } else { vec![operand.clone()] }.into_iter();
    let mut next = || unused.next().ok_or_else(|| invalid("the format needs more values"));
    let result = replaced(&FIELD, template, |field| {
        if &field[0] == "%%" {
            return Ok("%".into());
        }
        let layout = replaced(&STAR, &field["layout"], |_| text(&next()?))?;
        let value = match field.name("key") {
            Some(key) => member(Some(operand), &key.as_str().into())?,
            None => next()?,
        };
        let (kind, value) = match &field["kind"] {
            conversion @ ("s" | "r" | "a") => ("s", converted(&value, conversion)?.into()),
            "d" | "i" | "u" if value.is_integer() => ("d", value),
            "d" | "i" | "u" => ("d", as_number(&value).map_or(value, |number| (number as i128).into())),
            kind => (kind, value),
        };
        by_library(FormatStyle::Printf, &format!("%{layout}{kind}"), value)
    })?;
    if unused.len() > 0 && operand.kind() != ValueKind::Map {
        return Err(invalid("the format gets more values than it has fields"));
    }
    Ok(result)
}

/// Does what Python's `template.format(…)` does.
pub fn fields(template: &str, arguments: &[Value]) -> Outcome<String> {
    let (listed, named) = arguments::split(arguments);
    fields_from(template, listed, named)
}

pub fn fields_from(template: &str, listed: &[Value], named: Option<&Value>) -> Outcome<String> {
    Fields { listed, named, unnumbered: listed.iter() }.fill(template)
}

struct Fields<'a> {
    listed: &'a [Value],
    named: Option<&'a Value>,
    unnumbered: slice::Iter<'a, Value>,
}

impl Fields<'_> {
    fn fill(&mut self, template: &str) -> Outcome<String> {
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"\{\{|\}\}|\{(?<path>[^{}:!]*)(?:!(?<as>.))?(?::(?<layout>(?:[^{}]|\{[^{}]*\})*))?\}|[{}]")
        });
        replaced(&FIELD, template, |field| match (&field[0], field.name("path")) {
            (doubled @ ("{{" | "}}"), _) => Ok(doubled[1..].into()),
            (_, None) => Err(invalid("the format has a single brace")),
            (_, Some(path)) => {
                let mut value = self.value(path.as_str())?;
                if let Some(conversion) = field.name("as") {
                    value = converted(&value, conversion.as_str())?.into();
                }
                laid_out(value, &self.fill(field.name("layout").map_or("", |layout| layout.as_str()))?)
            }
        })
    }

    /// `path` is like `0`, `name[key]` or `.attribute`.
    fn value(&mut self, path: &str) -> Outcome {
        let mut steps = path.split(['.', '[']).map(|step| step.trim_end_matches(']'));
        let first = steps.next().unwrap_or_default();
        let root = match first.parse::<usize>() {
            Ok(position) => self.listed.get(position).cloned(),
            Err(_) if first.is_empty() => self.unnumbered.next().cloned(),
            Err(_) => Some(member(self.named, &first.into())?),
        };
        let root = root.ok_or_else(|| invalid("the format needs more values"))?;
        let key = |step: &str| step.parse::<usize>().map_or_else(|_| step.into(), Value::from);
        steps.try_fold(root, |holder, step| member(Some(&holder), &key(step)))
    }
}

fn laid_out(value: Value, layout: &str) -> Outcome<String> {
    static PERCENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(.*?)([1-9][0-9]*)?(,?(?:\.[0-9]+)?)%$"));
    if layout.is_empty() || value.is_undefined() {
        return text(&value);
    }
    let Some((percent, number)) = PERCENT.captures(layout).zip(as_number(&value)) else {
        return by_library(FormatStyle::StrFormat, &format!("{{:{layout}}}"), value);
    };
    // The library has no percentages. The sign takes one place of the width.
    let width = percent.get(2).and_then(|width| width.as_str().parse::<usize>().ok());
    let width = width.map(|width| (width - 1).max(1).to_string()).unwrap_or_default();
    let mut written = laid_out((number * 100.0).into(), &format!("{}{width}{}f", &percent[1], &percent[3]))?;
    written.insert(written.rfind(|char: char| char.is_ascii_digit()).map_or(written.len(), |last| last + 1), '%');
    Ok(written)
}
