//! Where minijinja's output differs from Jinja2's. An object's checksum is taken over it, so it must be the same.

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value, filters,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args},
};

use crate::python;

const MAX_DEPTH: usize = 100;
/// What one unit of fuel pays for.
const BYTES_PER_STEP: usize = 64;

pub fn environment() -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_recursion_limit(MAX_DEPTH);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.set_formatter(|output, state, value| match as_float(value) {
        Some(number) => Ok(output.write_str(&python::float(number))?),
        None => minijinja::escape_formatter(output, state, &bounded(state, value.clone())?),
    });
    jinja.remove_global("debug");
    jinja.add_filter("bounded", bounded);
    jinja.add_filter("string", |state: &State<'_, '_>, value: &Value| match value.as_str() {
        Some(_) => Ok(value.clone()),
        None => text(state, value).map(Value::from),
    });
    jinja.add_filter("tojson", tojson);
    jinja.add_filter("indent", indent);
    jinja.add_filter("e", escape);
    jinja.add_filter("escape", escape);
    jinja.add_filter("urlencode", urlencode);
    jinja.add_filter("int", |state: &State<'_, '_>, value: &Value, default: Option<Value>, base, named: Kwargs| {
        let default = default.or(named.get("default")?).unwrap_or(0.into());
        filters::int(state, &trimmed(value), Some(default), base, named)
    });
    jinja.add_filter("float", |state: &State<'_, '_>, value: &Value, default: Option<Value>, named: Kwargs| {
        let default = default.or(named.get("default")?).unwrap_or(0.0.into());
        filters::float(state, &trimmed(value), Some(default), named)
    });
    jinja.add_filter(
        "not_none",
        |items: Value| if items.is_none() { Err(invalid("None is not iterable")) } else { Ok(items) },
    );
    jinja.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map)
    });
    jinja
}

pub fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

fn as_float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| value.clone().try_into().ok())?
}

fn trimmed(value: &Value) -> Value {
    value.as_str().map_or_else(|| value.clone(), |text| text.trim().into())
}

/// Charges for a list or map as it unfolds. The library does so only after printing one, and a list that holds another
/// twice, sixty times over, would never be printed to its end.
fn bounded(state: &State<'_, '_>, value: Value) -> Result<Value, Error> {
    let (mut unvisited, mut bytes) = (vec![(value.clone(), 0)], 0);
    while let Some((value, depth)) = unvisited.pop() {
        if depth > MAX_DEPTH {
            return Err(invalid("a value is nested too deeply"));
        }
        for item in value.as_object().and_then(|object| object.try_iter()).into_iter().flatten() {
            let child = if value.kind() == ValueKind::Map { value.get_item(&item)? } else { item };
            bytes += 8 + child.as_str().map_or(0, str::len);
            state.consume_fuel((bytes / BYTES_PER_STEP) as u64)?;
            bytes %= BYTES_PER_STEP;
            unvisited.extend(child.as_object().is_some().then_some((child, depth + 1)));
        }
    }
    Ok(value)
}

/// Python's `str`.
pub fn text(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    as_float(value).map_or_else(
        || Ok(filters::string(state, &bounded(state, value.clone())?)?.to_string()),
        |number| Ok(python::float(number)),
    )
}

/// Each value costs fuel, since a small template can share one list many times over.
pub fn to_json(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<serde_json::Value, Error> {
    state.consume_fuel(1 + (value.as_str().map_or(0, str::len) / BYTES_PER_STEP) as u64)?;
    let below = |value: &Value| to_json(state, value, depth + 1);
    match value.kind() {
        _ if depth > MAX_DEPTH => Err(invalid("a value is nested too deeply")),
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(|item| below(&item)).collect(),
        ValueKind::Map => {
            let key_text = |key: &Value| Ok::<_, Error>(key.as_str().map_or(below(key)?.to_string(), String::from));
            value.try_iter()?.map(|key| Ok((key_text(&key)?, below(&value.get_item(&key)?)?))).collect()
        }
        _ => serde_json::to_value(value).map_err(|_| invalid("a value cannot be written as JSON")),
    }
}

fn tojson(state: &State<'_, '_>, value: &Value, width: Option<usize>, named: Kwargs) -> Result<Value, Error> {
    fn indented(value: &serde_json::Value, margin: &str, step: &str) -> String {
        let inner = format!("{margin}{step}");
        let (items, [open, close]): (Vec<String>, _) = match value {
            serde_json::Value::Array(items) => {
                (items.iter().map(|item| indented(item, &inner, step)).collect(), ['[', ']'])
            }
            serde_json::Value::Object(fields) => {
                let entry = |(key, value)| format!("{}: {}", python::json(key), indented(value, &inner, step));
                (fields.iter().map(entry).collect(), ['{', '}'])
            }
            _ => (Vec::new(), [' ', ' ']),
        };
        match items.is_empty() {
            true => python::json(value),
            false => format!("{open}{inner}{}{margin}{close}", items.join(&format!(",{inner}"))),
        }
    }

    let (width, mut json) = (width.or(named.get("indent")?), to_json(state, value, 0)?);
    named.assert_all_used()?;
    json.sort_all_objects();
    let compact = python::json(&json);
    let written = match width {
        Some(width) => {
            let lines = compact.matches([',', '[', '{']).count() + 1;
            state.consume_fuel((lines.saturating_mul(width) / 8) as u64)?;
            indented(&json, "\n", &" ".repeat(width))
        }
        None => compact,
    };
    let harmless = ['<', '>', '&', '\'']
        .into_iter()
        .fold(written, |text, sign| text.replace(sign, &format!("\\u{:04x}", sign as u32)));
    Ok(Value::from_safe_string(harmless))
}

fn indent(state: &State<'_, '_>, value: &Value, rest: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let rest = rest.into_values();
    let (width, first, blank, named): (Option<Value>, Option<bool>, Option<bool>, Kwargs) = from_args(&rest)?;
    let text = value.as_str().ok_or_else(|| invalid("`indent` needs text"))?;
    let width = width.or(named.get("width")?).unwrap_or(4.into());
    let (first, blank) = (first.or(named.get("first")?) == Some(true), blank.or(named.get("blank")?) == Some(true));
    named.assert_all_used()?;
    let length = width.as_str().map(str::len).or(width.as_usize()).ok_or_else(|| invalid("`indent` needs a width"))?;
    state.consume_fuel(((text.lines().count() + 1).saturating_mul(length) / BYTES_PER_STEP) as u64)?;
    let margin = width.as_str().map_or_else(|| " ".repeat(length), String::from);
    let ended = format!("{text}\n");
    let lines = ended.lines().enumerate().map(|(number, line)| {
        let is_indented = if number == 0 { first } else { blank || !line.is_empty() };
        format!("{}{line}", if is_indented { &*margin } else { "" })
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

fn escape(state: &State<'_, '_>, value: &Value) -> Result<Value, Error> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let signs = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
    Ok(Value::from_safe_string(
        signs.into_iter().fold(text(state, value)?, |text, (sign, name)| text.replace(sign, name)),
    ))
}

fn urlencode(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    let part = |value: &Value| Ok::<_, Error>(python::quote(&text(state, value)?, " ").replace(' ', "+"));
    let pair = |item: Value| match value.kind() {
        ValueKind::Map => Ok(format!("{}={}", part(&item)?, part(&value.get_item(&item)?)?)),
        _ => Ok(format!("{}={}", part(&item.get_item_by_index(0)?)?, part(&item.get_item_by_index(1)?)?)),
    };
    match value.kind() {
        ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => {
            let paid = |pair: String| state.consume_fuel(1 + (pair.len() / BYTES_PER_STEP) as u64).map(|()| pair);
            Ok(value.try_iter()?.map(|item| pair(item).and_then(paid)).collect::<Result<Vec<_>, Error>>()?.join("&"))
        }
        _ => Ok(python::quote(&text(state, value)?, "/")),
    }
}

/// Renders text that a template has computed, on that template's fuel. It cannot nest further.
pub fn render_within(
    state: &State<'_, '_>,
    source: &str,
    variables: Value,
    undefined: UndefinedBehavior,
) -> Result<String, Error> {
    /// For setting up and compiling.
    const OVERHEAD: u64 = 200;
    state.consume_fuel(OVERHEAD + source.len() as u64 / 8)?;
    let mut jinja = environment();
    jinja.set_undefined_behavior(undefined);
    jinja.set_fuel(state.fuel_levels().map(|(_, left)| left));
    let rendered = jinja.template_from_str(source).and_then(|template| {
        let captured = template.render_captured(variables)?;
        Ok((captured.output().to_owned(), captured.state().fuel_levels().map_or(0, |(used, _)| used)))
    });
    // Without its line, which is not one of the file's.
    let (text, used) =
        rendered.map_err(|error| Error::new(error.kind(), error.detail().unwrap_or_default().to_owned()))?;
    state.consume_fuel(used).map(|()| text)
}
