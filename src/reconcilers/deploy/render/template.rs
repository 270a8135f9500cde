//! Processes an OpenShift template as `oc process` does, on the parsed tree, so that no value can act as syntax. Pure.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Code, Notes, generator,
    values::{REFERENCE, add_digest, substituted},
};
use crate::model::Finding;

const MAX_EXPRESSION_BYTES: usize = 1024;
/// The mask takes about this much memory to search for all spellings of one byte of a value.
pub const MASK_BYTES_PER_BYTE: usize = 200;

#[derive(Deserialize)]
struct Template {
    kind: String,
    parameters: Option<Vec<Option<Declared>>>,
    objects: Option<Vec<Value>>,
    labels: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Deserialize)]
struct Declared {
    #[serde(default)]
    name: String,
    #[serde(default)]
    value: Value,
    required: Option<bool>,
    generate: Option<String>,
    from: Option<String>,
}

type Texts = BTreeMap<String, String>;

pub fn process(template: Value, given: Texts, notes: &mut Notes) -> Result<Vec<Value>, Finding> {
    let template: Template = serde_json::from_value(template)
        .map_err(|error| Code::RENDER_ERROR.finding(format!("not a template: {error}")))?;
    if template.kind != "Template" {
        return Err(Code::RENDER_ERROR
            .finding(format!("its kind is {}, where a Template is needed", template.kind))
            .help("plain manifests need `provider: directory`"));
    }
    let values = parameter_values(template.parameters.into_iter().flatten().flatten(), given, notes)?;
    let labels = template.labels.map(|labels| shared_labels(labels, &values, notes)).transpose()?;

    let mut objects = Vec::new();
    for (number, mut object) in (1..).zip(template.objects.unwrap_or_default()) {
        if object.is_null() {
            continue;
        }
        if object["kind"].as_str().is_none_or(str::is_empty) {
            return Err(Code::RENDER_ERROR.finding(format!("object {number} has no `kind`")));
        }
        drop_fixed_namespace(&mut object);
        let mut object = filled(object, &values, notes)?;
        super::legacy::add_group(&mut object);
        if let Some(labels) = &labels {
            add_labels(&mut object, number, labels, notes)?;
        }
        objects.push(object);
    }
    Ok(objects)
}

fn parameter_values(
    parameters: impl Iterator<Item = Declared>,
    mut given: Texts,
    notes: &mut Notes,
) -> Result<Texts, Finding> {
    let mut values = Texts::new();
    let mut empty = Vec::new();
    for declared in parameters {
        let name = &declared.name;
        add_digest(name, &mut given, notes)?;
        // `oc` gives a value to the first declaration, and uses the last. A generated value must still stay the same.
        if values.contains_key(name) && !declared.is_generated() && given.remove(name).is_some() {
            let message = format!("`{name}` is declared twice, so its last default wins over the value that is given");
            notes.findings.push(Code::SUSPECT_PARAMETER.finding(message).help("declare it once"));
        }
        let value = declared.value_with(given.get(name), notes)?;
        if value.is_empty() && declared.required == Some(true) {
            empty.push(format!("`{name}`"));
        }
        values.insert(declared.name, value);
    }
    if !empty.is_empty() {
        return Err(Code::MISSING_PARAMETER.finding(format!("required, and empty or not given: {}", empty.join(", "))));
    }
    Ok(values)
}

/// A label is always text, so here `${{NAME}}` is not read as JSON.
fn shared_labels(
    written: BTreeMap<String, Option<String>>,
    values: &Texts,
    notes: &mut Notes,
) -> Result<Texts, Finding> {
    let mut label = |text: &str| match typed_reference(text, values) {
        Some(value) => {
            notes.spend(value.len())?;
            Ok(value.clone())
        }
        None => in_text(text, values, notes),
    };
    written.into_iter().map(|(key, value)| Ok((label(&key)?, label(&value.unwrap_or_default())?))).collect()
}

fn add_labels(object: &mut Value, number: usize, shared: &Texts, notes: &mut Notes) -> Result<(), Finding> {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return Ok(()) };
    notes.spend(shared.iter().map(|(key, value)| key.len() + value.len() + size_of::<Value>()).sum())?;
    let own = metadata.remove("labels").unwrap_or_default();
    let own = serde_json::from_value::<Option<BTreeMap<String, Option<String>>>>(own).unwrap_or_else(|_| {
        let message = format!("object {number} has a label that is not text, so it gets only the template's `labels`");
        notes.findings.push(Code::SUSPECT_PARAMETER.finding(message).help("put the label's value in quotes"));
        None
    });
    let own = own.into_iter().flatten().map(|(key, value)| (key, value.unwrap_or_default()));
    metadata.insert("labels".into(), own.chain(shared.clone()).collect());
    Ok(())
}

fn drop_fixed_namespace(object: &mut Value) {
    let is_fixed = |namespace: &Value| !namespace.as_str().is_some_and(|namespace| REFERENCE.is_match(namespace));
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, value| key != "namespace" || !is_fixed(value));
    }
}

/// The parameters that a template declares and is not given, each with its expression if it is to be generated.
pub fn open_parameters(template: &Value, given: &Texts) -> Vec<(String, Option<String>)> {
    let declared = Vec::<Option<Declared>>::deserialize(&template["parameters"]).unwrap_or_default();
    let open = declared.into_iter().flatten().filter(|declared| !given.contains_key(&declared.name)).map(|declared| {
        let is_generated = declared.is_generated();
        (declared.name, declared.from.filter(|expression| is_generated && expression.len() <= MAX_EXPRESSION_BYTES))
    });
    open.collect()
}

impl Declared {
    fn is_generated(&self) -> bool {
        self.generate.as_deref() == Some("expression") && (self.value.is_null() || self.value == "")
    }

    fn value_with(&self, given: Option<&String>, notes: &mut Notes) -> Result<String, Finding> {
        let fault = |what: &str| Code::RENDER_ERROR.finding(format!("the parameter `{}` {what}", self.name));
        let default = match &self.value {
            Value::String(text) => text.as_str(),
            Value::Null => "",
            _ => return Err(fault("has a `value` that is not text").help("put the value in quotes")),
        };
        let value = match (given, self.generate.as_deref()) {
            (Some(given), _) => given.clone(),
            (None, Some("expression")) if default.is_empty() => {
                let expression = self.from.as_deref().unwrap_or_default();
                let generated =
                    if expression.len() <= MAX_EXPRESSION_BYTES { generator::generate(expression) } else { None };
                let value = generated.ok_or_else(|| fault("has no valid expression as `from`"))?;
                notes.spend(value.len() * MASK_BYTES_PER_BYTE)?;
                notes.mask.add(&value);
                value
            }
            (None, Some(other)) if default.is_empty() && !other.is_empty() => {
                return Err(fault("names an unknown generator"));
            }
            (None, _) => default.into(),
        };
        notes.spend(value.len())?;
        Ok(value)
    }
}

fn in_text(text: &str, values: &Texts, notes: &mut Notes) -> Result<String, Finding> {
    substituted(text, notes, |name, _| Ok(values.get(name).cloned()))
}

/// The parameter's value, if all of `text` is `${{NAME}}`.
fn typed_reference<'a>(text: &str, values: &'a Texts) -> Option<&'a String> {
    let name = text.strip_prefix("${{")?.strip_suffix("}}")?;
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_name { values.get(name) } else { None }
}

fn filled(value: Value, values: &Texts, notes: &mut Notes) -> Result<Value, Finding> {
    match value {
        Value::String(text) => filled_text(&text, values, notes),
        Value::Array(items) => items.into_iter().map(|item| filled(item, values, notes)).collect(),
        Value::Object(entries) => filled_map(entries, values, notes).map(Value::Object),
        scalar => Ok(with_whole_numbers(scalar)),
    }
}

fn filled_map(entries: Map<String, Value>, values: &Texts, notes: &mut Notes) -> Result<Map<String, Value>, Finding> {
    let mut result = Map::new();
    for (written, value) in entries {
        let Value::String(key) = filled_text(&written, values, notes)? else {
            return Err(Code::RENDER_ERROR
                .finding(format!("the key `{written}` gets a value that is not text"))
                .help("write it with single braces"));
        };
        let was_null = value.is_null();
        let value = filled(value, values, notes)?;
        // A parameter that is `null` leaves its field out.
        if was_null || !value.is_null() {
            result.insert(key, value);
        }
    }
    Ok(result)
}

fn filled_text(text: &str, values: &Texts, notes: &mut Notes) -> Result<Value, Finding> {
    let Some(json) = typed_reference(text, values) else { return in_text(text, values, notes).map(Value::from) };
    // Each byte of JSON may become a value.
    notes.spend(json.len() * size_of::<Value>())?;
    let Ok(parsed) = json.parse() else { return Ok(json.as_str().into()) };
    // A secret that is parsed as JSON may fall into pieces, which the mask would not recognise.
    if json.contains(['"', '[']) && notes.mask.is_found_in(json) {
        notes.mask.hides_all_values = true;
    }
    Ok(with_whole_numbers(parsed))
}

/// `oc` writes `1.0` as `1`, which both a field for integers and the checksum tell apart.
fn with_whole_numbers(value: Value) -> Value {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    match value {
        Value::Array(items) => items.into_iter().map(with_whole_numbers).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, value)| (key, with_whole_numbers(value))).collect(),
        Value::Number(ref number) if number.is_f64() => {
            number.as_f64().filter(is_whole).map_or(value, |whole| (whole as i64).into())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests;
