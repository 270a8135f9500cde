//! The filters and functions that qontract-reconcile adds to Jinja, but for those that look something up.

use jiff::{Timestamp, ToSpan};
use minijinja::{
    Environment, Error, State, UndefinedBehavior, Value, filters,
    value::{Kwargs, ValueKind},
};
use sha2::{Digest, Sha256};

use super::{
    jinja2::{invalid, render_within, text, to_json},
    tags,
};
use crate::{
    jsonpath::Path,
    python,
    yaml::{self, Node, Syntax},
};

pub fn add_to(jinja: &mut Environment<'static>) {
    let urlescape = |name: &'static str| {
        move |text: &str, safe: Option<&str>, named: Kwargs| {
            let quoted = python::quote(text, safe.or(named.get(name)?).unwrap_or("/"));
            named.assert_all_used().map(|()| quoted)
        }
    };
    let urlunescape = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    jinja.add_filter("urlescape", urlescape("safe"));
    jinja.add_function("urlescape", urlescape("s"));
    jinja.add_filter("urlunescape", urlunescape);
    jinja.add_function("urlunescape", urlunescape);
    jinja.add_function("yesterday", || {
        crate::reads::note_unverifiable();
        (Timestamp::now() - 24.hours()).strftime("%Y-%m-%d").to_string()
    });
    jinja.add_function("hash_list", hash_list);
    jinja.add_function("flatten_dict", flatten_dict);
    jinja.add_function("raise_error", |message: &Value| Err::<(), _>(invalid(message.to_string())));
    jinja.add_filter("b64encode", tags::b64encode);
    jinja.add_filter("json_to_dict", |state: &State<'_, '_>, text: &str| parsed(state, text, Syntax::Json));
    jinja.add_filter("yaml_to_dict", |state: &State<'_, '_>, text: &str| parsed(state, text, Syntax::Yaml));
    jinja.add_filter("str_format", str_format);
    jinja.add_filter("eval", |state: &State<'_, '_>, source: &str, named: Kwargs| {
        let variables =
            named.args().map(|name| Ok((name, named.get::<Value>(name)?))).collect::<Result<Vec<_>, Error>>()?;
        render_within(state, source, Value::from_pairs(variables), UndefinedBehavior::Lenient)
    });
    jinja.add_filter("extract_jsonpath", extract_jsonpath);
    jinja.add_filter("matches_jsonpath", |state: &State<'_, '_>, value: &Value, path: &str| {
        matches(state, value, path).map(|found| !found.is_empty())
    });
    jinja.add_filter("json_pointers", |state: &State<'_, '_>, value: &Value, path: &str| {
        let pointer = |way: Vec<String>| {
            way.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
        };
        Ok::<Vec<String>, Error>(matches(state, value, path)?.into_iter().map(pointer).collect())
    });
}

fn hash_list(state: &State<'_, '_>, items: &Value) -> Result<String, Error> {
    to_json(state, items, 0)?;
    let scalar = |item: Value| match item.kind() {
        ValueKind::Seq | ValueKind::Map => Err(invalid("`hash_list` takes no lists or maps as items")),
        _ => text(state, &item),
    };
    let mut texts = items.try_iter()?.map(scalar).collect::<Result<Vec<_>, _>>()?;
    texts.sort();
    Ok(hex::encode(Sha256::digest(format!("a{}", texts.concat()))))
}

fn flatten_dict(state: &State<'_, '_>, map: &Value) -> Result<Value, Error> {
    fn add(state: &State<'_, '_>, prefix: &str, map: &Value, flat: &mut Vec<(String, String)>) -> Result<(), Error> {
        for key in map.try_iter()? {
            let (name, value) = (format!("{prefix}{key}"), map.get_item(&key)?);
            state.consume_fuel(name.len() as u64 / 64)?;
            match value.kind() {
                ValueKind::Map => add(state, &format!("{name}."), &value, flat)?,
                ValueKind::None => {}
                _ => flat.push((name, text(state, &value)?)),
            }
        }
        Ok(())
    }

    // It bounds the depth and the size.
    to_json(state, map, 0)?;
    let mut flat = Vec::new();
    add(state, "", map, &mut flat).map(|()| Value::from_pairs(flat))
}

fn str_format(state: &mut State<'_, '_>, value: Value, format: &Value) -> Result<Value, Error> {
    filters::format(state, format, minijinja::value::Rest(vec![value.into()]))
}

/// Maps keep the order of the text.
fn parsed(state: &State<'_, '_>, text: &str, syntax: Syntax) -> Result<Value, Error> {
    fn converted(state: &State<'_, '_>, node: &Node) -> Result<Value, Error> {
        state.consume_fuel(1 + node.as_text().map_or(0, |text| text.len() as u64 / 64))?;
        Ok(match &node.value {
            yaml::Value::Null => ().into(),
            yaml::Value::Bool(value) => (*value).into(),
            yaml::Value::Int(value) => (*value).into(),
            yaml::Value::Float(value) => (*value).into(),
            yaml::Value::Text(text) => text.as_str().into(),
            yaml::Value::List(items) => {
                items.iter().map(|item| converted(state, item)).collect::<Result<Vec<_>, _>>()?.into()
            }
            yaml::Value::Map(entries) => {
                let entry = |(key, node): &(smol_str::SmolStr, Node)| Ok((key.to_string(), converted(state, node)?));
                Value::from_pairs(entries.iter().map(entry).collect::<Result<Vec<_>, Error>>()?)
            }
        })
    }

    state.consume_fuel(text.len() as u64 / 16)?;
    let documents = yaml::parse_all(text.as_bytes(), syntax)
        .map_err(|error| invalid(format!("line {} of the text to parse: {}", error.line, error.cause)))?;
    match &documents[..] {
        [] => Ok(().into()),
        [document] => converted(state, document),
        _ => Err(invalid("the text to parse has several documents")),
    }
}

fn matches(state: &State<'_, '_>, value: &Value, path: &str) -> Result<Vec<Vec<String>>, Error> {
    /// A filter may hold regular expressions, which are compiled.
    const COST: u64 = 100;
    state.consume_fuel(COST)?;
    let path = Path::parse(path).ok_or_else(|| invalid("the path is not one of fields, indices, `*` and filters"))?;
    Ok(path.find(&to_json(state, value, 0)?))
}

fn extract_jsonpath(state: &State<'_, '_>, root: &Value, path: &str) -> Result<Vec<Value>, Error> {
    let child = |parent: Value, key: &String| match key.parse() {
        Ok(position) if parent.kind() != ValueKind::Map => parent.get_item_by_index(position),
        _ => parent.get_attr(key),
    };
    matches(state, root, path)?.iter().map(|way| way.iter().try_fold(root.clone(), child)).collect()
}
