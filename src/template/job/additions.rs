//! The filters and functions that qontract-reconcile adds to Jinja, but for those that look something up.

use std::sync::LazyLock;

use minijinja::{
    Environment, Error, ErrorKind, UndefinedBehavior, Value,
    value::{Kwargs, ValueKind},
};
use sha2::{Digest, Sha256};

use super::tags;
use crate::{
    jsonpath::Path,
    python,
    template::jinja2::{self, invalid, items, printf, render_within, text},
    yaml::{self, Node, Syntax},
};

pub fn environment() -> Environment<'static> {
    static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
        let mut jinja = jinja2::environment();
        add_to(&mut jinja);
        jinja
    });
    JINJA.clone()
}

fn add_to(jinja: &mut Environment<'static>) {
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
    jinja.add_function("hash_list", hash_list);
    jinja.add_function("flatten_dict", flatten_dict);
    jinja.add_function("raise_error", |message: &Value| Err::<(), _>(invalid(message.to_string())));
    jinja.add_filter("b64encode", tags::b64encode);
    jinja.add_filter("json_to_dict", |text: &str| parsed(text, Syntax::Json));
    jinja.add_filter("yaml_to_dict", |text: &str| parsed(text, Syntax::Yaml));
    jinja.add_filter("str_format", |value: &Value, format: &str| printf(format, value));
    jinja.add_filter("eval", |source: &str, named: Kwargs| {
        let variables =
            named.args().map(|name| Ok((name, named.get::<Value>(name)?))).collect::<Result<Vec<_>, Error>>()?;
        render_within(source, Value::from_pairs(variables), UndefinedBehavior::Lenient)
    });
    jinja.add_filter("extract_jsonpath", extract_jsonpath);
    jinja.add_filter("matches_jsonpath", |value: &Value, path: &str| {
        matches(value, path).map(|found| !found.is_empty())
    });
    jinja.add_filter("json_pointers", |value: &Value, path: &str| {
        Ok::<Vec<String>, Error>(matches(value, path)?.iter().map(|way| json_pointer(way)).collect())
    });
}

fn json_pointer(keys: &[String]) -> String {
    keys.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}

fn hash_list(list: &Value) -> Result<String, Error> {
    let scalar = |item: &Value| match item.kind() {
        ValueKind::Seq | ValueKind::Map => Err(invalid("`hash_list` takes no lists or maps as items")),
        _ => text(item),
    };
    let items = if list.is_none() { Vec::new() } else { items(list)? };
    let mut texts = items.iter().map(scalar).collect::<Result<Vec<_>, _>>()?;
    texts.sort();
    Ok(hex::encode(Sha256::digest(format!("a{}", texts.concat()))))
}

fn flatten_dict(map: &Value) -> Result<Value, Error> {
    fn add(prefix: &str, map: &Value, flat: &mut Vec<(String, String)>) -> Result<(), Error> {
        for key in items(map)? {
            let name = format!("{prefix}{key}");
            let value = map.get_item(&key)?;
            match value.kind() {
                ValueKind::Map => add(&format!("{name}."), &value, flat)?,
                ValueKind::None => {}
                _ => flat.push((name, text(&value)?)),
            }
        }
        Ok(())
    }

    let mut flat = Vec::new();
    add("", map, &mut flat)?;
    Ok(Value::from_pairs(flat))
}

/// Maps keep the order of the text.
fn parsed(text: &str, syntax: Syntax) -> Result<Value, Error> {
    fn converted(node: &Node) -> Value {
        match &node.value {
            yaml::Value::Null => ().into(),
            yaml::Value::Bool(value) => (*value).into(),
            yaml::Value::Int(value) => (*value).into(),
            yaml::Value::Float(value) => (*value).into(),
            yaml::Value::Text(text) => text.as_str().into(),
            yaml::Value::List(items) => items.iter().map(converted).collect(),
            yaml::Value::Map(entries) => {
                Value::from_pairs(entries.iter().map(|(key, node)| (key.as_str(), converted(node))))
            }
        }
    }

    let documents = yaml::parse_all(text.as_bytes(), syntax)
        .map_err(|error| invalid(format!("line {} of the text to parse: {}", error.line, error.cause)))?;
    match &documents[..] {
        [] => Ok(().into()),
        [document] => Ok(converted(document)),
        _ => Err(invalid("the text to parse has several documents")),
    }
}

fn matches(value: &Value, path: &str) -> Result<Vec<Vec<String>>, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let path = Path::parse(path).ok_or_else(|| invalid("the path is not one of fields, indices, `*` and filters"))?;
    Ok(path.find(&serde_json::to_value(value).map_err(|_| invalid("a value cannot be written as JSON"))?))
}

fn extract_jsonpath(root: &Value, path: &str) -> Result<Vec<Value>, Error> {
    let child = |parent: Value, key: &String| match key.parse() {
        Ok(position) if parent.kind() != ValueKind::Map => parent.get_item_by_index(position),
        _ => parent.get_attr(key),
    };
    matches(root, path)?.iter().map(|way| way.iter().try_fold(root.clone(), child)).collect()
}
