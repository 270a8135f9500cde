//! Jinja2's filters that write JSON and URLs.

use minijinja::{ErrorKind, Value, value::ValueKind};

use super::{
    arguments::{self, bind},
    values::{Filter, Outcome, as_float, entries, invalid, is_list, items, repr, text},
};
use crate::python;

pub const FILTERS: &[(&str, Filter)] = &[("tojson", tojson), ("urlencode", urlencode)];

fn tojson(value: &Value, arguments: &[Value]) -> Outcome {
    let [indent] = bind(arguments, ["indent"])?;
    let step = match indent.given().map(Value::as_str) {
        None => None,
        Some(Some(step)) => Some(step.to_owned()),
        Some(None) => Some(" ".repeat(indent.width()?)),
    };
    let mut written = json(value, "\n", step.as_deref())?;
    // Jinja2 escapes these signs, so that the JSON is safe within HTML.
    for sign in ['<', '>', '&', '\''] {
        written = written.replace(sign, &format!("\\u{:04x}", u32::from(sign)));
    }
    Ok(Value::from_safe_string(written))
}

/// `margin` starts a line at the depth of the value. Without a `step`, all is on one line.
fn json(value: &Value, margin: &str, step: Option<&str>) -> Outcome<String> {
    let inner = format!("{margin}{}", step.unwrap_or_default());
    let (members, [open, close]): (Outcome<Vec<String>>, _) = if is_list(value) {
        (items(value)?.iter().map(|item| json(item, &inner, step)).collect(), ['[', ']'])
    } else if let Ok(mut entries) = entries(value) {
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        let entry = |(key, value): &(Value, Value)| Ok(format!("{}: {}", json_key(key)?, json(value, &inner, step)?));
        (entries.iter().map(entry).collect(), ['{', '}'])
    } else {
        return json_scalar(value);
    };
    let members = members?;
    Ok(if step.is_none() || members.is_empty() {
        format!("{open}{}{close}", members.join(", "))
    } else {
        format!("{open}{inner}{}{margin}{close}", members.join(&format!(",{inner}")))
    })
}

fn json_key(key: &Value) -> Outcome<String> {
    json_scalar(key).map(|json| if key.as_str().is_some() { json } else { format!("\"{json}\"") })
}

fn json_scalar(value: &Value) -> Outcome<String> {
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if as_float(value).is_some_and(f64::is_nan) => Ok("NaN".into()),
        ValueKind::Number => Ok(repr(value).replace("inf", "Infinity")),
        ValueKind::String => Ok(python::json(&value.as_str())),
        ValueKind::Iterable => Err(invalid("`tojson` needs a list, so put `| list` before it")),
        _ => Err(invalid("a value cannot be written as JSON")),
    }
}

fn urlencode(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    let pairs = match value.kind() {
        ValueKind::Map => entries(value)?.into_iter().map(Value::from).collect(),
        ValueKind::Seq | ValueKind::Iterable => items(value)?,
        _ => return Ok(python::quote(&text(value)?, "/").into()),
    };
    let part = |value: &Value| text(value).map(|text| python::quote(&text, " ").replace(' ', "+"));
    let parameter = |pair: &Value| match &items(pair)?[..] {
        [name, value] => Ok(format!("{}={}", part(name)?, part(value)?)),
        _ => Err(invalid("`urlencode` needs each item to be a pair")),
    };
    Ok(pairs.iter().map(parameter).collect::<Outcome<Vec<_>>>()?.join("&").into())
}
