//! Processes an OpenShift template as `oc process` does, on the parsed tree, so that no value can act as syntax. Pure.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Code, Notes, generator,
    values::{add_digest, substituted},
};
use crate::model::Finding;

const MAX_EXPRESSION_BYTES: usize = 1024;
/// About what the search for all spellings of a value takes.
pub const MASK_BYTES_PER_BYTE: usize = 200;

#[derive(Deserialize)]
struct Template {
    kind: String,
    parameters: Option<Vec<Declared>>,
    objects: Option<Vec<Value>>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Declared {
    name: String,
    #[serde(default)]
    value: Value,
    required: Option<bool>,
    generate: Option<String>,
    from: Option<String>,
}

type Texts = BTreeMap<String, String>;

pub fn process(template: Value, mut given: Texts, notes: &mut Notes) -> Result<Vec<Value>, Finding> {
    let template: Template = serde_json::from_value(template)
        .map_err(|error| Code::RENDER_ERROR.finding(format!("not a template: {error}")))?;
    if template.kind != "Template" {
        return Err(Code::RENDER_ERROR
            .finding(format!("its kind is {}, where a Template is needed", template.kind))
            .help("plain manifests need `provider: directory`"));
    }
    let (mut values, mut empty) = (Texts::new(), Vec::new());
    for declared in template.parameters.unwrap_or_default() {
        add_digest(&declared.name, &mut given, notes)?;
        let value = declared.value_with(given.get(&declared.name), notes)?;
        if value.is_empty() && declared.required == Some(true) {
            empty.push(format!("`{}`", declared.name));
        }
        values.insert(declared.name, value);
    }
    if !empty.is_empty() {
        return Err(Code::MISSING_PARAMETER.finding(format!("required, and empty or not given: {}", empty.join(", "))));
    }

    let mut labels = serde_json::Map::new();
    for (key, value) in template.labels.unwrap_or_default() {
        labels.insert(in_text(&key, &values, notes)?, in_text(&value, &values, notes)?.into());
    }
    let label_bytes = Value::Object(labels.clone()).to_string().len();
    let finished = |mut object: Value| {
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.retain(|key, value| {
                key != "namespace" || value.as_str().is_some_and(|namespace| namespace.contains("${"))
            });
        }
        let mut object = filled(object, &values, notes)?;
        super::legacy::add_group(&mut object);
        if let Some(Value::Object(metadata)) = object.get_mut("metadata")
            && !labels.is_empty()
        {
            notes.spend(label_bytes + labels.len() * size_of::<Value>())?;
            match metadata.entry("labels").or_insert(Value::Null) {
                Value::Object(own) => own.extend(labels.clone()),
                other => *other = labels.clone().into(),
            }
        }
        Ok(object)
    };
    template.objects.unwrap_or_default().into_iter().map(finished).collect()
}

/// The parameters that a template declares and is not given, each with its expression if it is to be generated.
pub fn open_parameters(template: &Value, given: &Texts) -> Vec<(String, Option<String>)> {
    let declared = Vec::<Declared>::deserialize(&template["parameters"]).unwrap_or_default();
    let open = declared.into_iter().filter(|declared| !given.contains_key(&declared.name)).map(|declared| {
        let is_generated =
            declared.generate.as_deref() == Some("expression") && (declared.value.is_null() || declared.value == "");
        (declared.name, declared.from.filter(|expression| is_generated && expression.len() <= MAX_EXPRESSION_BYTES))
    });
    open.collect()
}

impl Declared {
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
                let expression = self.from.as_deref().filter(|expression| expression.len() <= MAX_EXPRESSION_BYTES);
                let value = expression
                    .and_then(generator::generate)
                    .ok_or_else(|| fault("has no valid expression as `from`"))?;
                notes.spend(value.len() * MASK_BYTES_PER_BYTE)?;
                notes.mask.add(&value);
                value
            }
            (None, Some(other)) if default.is_empty() && !other.is_empty() => {
                return Err(fault("names an unknown generator"));
            }
            (None, _) => default.into(),
        };
        notes.spend(value.len()).map(|()| value)
    }
}

fn in_text(text: &str, values: &Texts, notes: &mut Notes) -> Result<String, Finding> {
    substituted(text, notes, |name, _| Ok(values.get(name).cloned()))
}

fn filled(value: Value, values: &Texts, notes: &mut Notes) -> Result<Value, Finding> {
    Ok(match value {
        Value::String(text) => match text.strip_prefix("${{").and_then(|rest| values.get(rest.strip_suffix("}}")?)) {
            Some(json) => {
                // Each byte of JSON may become a value.
                notes.spend(json.len() * size_of::<Value>())?;
                let parsed = json.parse::<Value>().ok();
                notes.mask.hides_all_values |=
                    parsed.is_some() && json.contains(['"', '[']) && notes.mask.is_found_in(json);
                parsed.unwrap_or_else(|| json.as_str().into())
            }
            None => in_text(&text, values, notes)?.into(),
        },
        Value::Array(items) => items.into_iter().map(|item| filled(item, values, notes)).collect::<Result<_, _>>()?,
        Value::Object(entries) => entries
            .into_iter()
            .map(|(key, value)| Ok((in_text(&key, values, notes)?, filled(value, values, notes)?)))
            .collect::<Result<_, Finding>>()?,
        scalar => scalar,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn processed(parameters: Value, object: Value) -> Result<Value, Finding> {
        let template = json!({"kind": "Template", "parameters": parameters, "objects": [object]});
        let given = [("GIVEN", "a: \"${N}\"\n"), ("EMPTY", ""), ("UNDECLARED", "x")]
            .map(|(name, value)| (name.into(), value.into()));
        process(template, given.into(), &mut Notes::default()).map(|mut objects| objects.remove(0))
    }

    #[test]
    fn substitution_is_that_of_oc() {
        let parameters = json!([{"name": "N", "value": "3"}, {"name": "GIVEN", "value": "default"}, {"name": "EMPTY", "value": "default"}]);
        let object = json!({"metadata": {"namespace": "fixed"}, "k${N}": ["${{N}}", "${N}", "x-${{N}}", "$(N)", "${UNDECLARED}", "${{GIVEN}}", "[${EMPTY}]"]});
        let expected =
            json!({"metadata": {}, "k3": [3, "3", "x-${{N}}", "$(N)", "${UNDECLARED}", "a: \"${N}\"\n", "[]"]});
        assert_eq!(processed(parameters, object).unwrap(), expected);
    }

    #[test]
    fn each_fault_names_its_parameter() {
        for (declared, code) in [
            (json!({"name": "EMPTY", "value": "x", "required": true}), "missing-parameter"),
            (json!({"name": "PORT", "value": 80}), "render-error"),
            (json!({"name": "SALT", "generate": "expression", "from": "[z-a]{3}"}), "render-error"),
            (json!({"name": "REPO_DIGEST"}), "missing-parameter"),
        ] {
            let fault = processed(json!([declared]), json!({})).unwrap_err();
            assert!(fault.code == code && fault.message.contains(declared["name"].as_str().unwrap()), "{fault:?}");
        }
    }

    #[test]
    fn a_value_used_without_end_is_refused_by_the_limit() {
        let fault =
            processed(json!([{"name": "BIG", "value": "x".repeat(1 << 20)}]), json!({"a": "${BIG}".repeat(100_000)}))
                .unwrap_err();
        assert!(fault.message.contains("limit of 64 MiB"));
    }
}
