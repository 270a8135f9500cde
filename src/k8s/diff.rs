//! The fields in which two versions of an object differ, as far as they may be shown. Pure.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    checksum::REVISION,
    marks,
    object::{Object, retain},
};
use crate::{
    model::Difference,
    redact::{HIDDEN, Mask, texts_in},
};

const MAX_SHOWN: usize = 50;

/// Only the live text of these fields is shown. Any other may be a former value of a secret parameter, which the mask
/// does not know.
const HARMLESS: [&str; 5] = [".image", ".cpu", ".memory", ".storage", ".type"];

/// Both sides must be as the server stores them, or defaults and spellings would count as changes.
pub fn between(live: &Value, next: &Value, rendered: &Value, mask: &Mask) -> Vec<Difference> {
    // When a list shifts, live text turns up on the new side too.
    let only_live = &BTreeSet::from_iter(texts_in(live)) - &BTreeSet::from_iter(texts_in(rendered));
    let hides_values = next["kind"] == "Secret" || mask.hides_all_values;
    let mut differ = Differ { mask, hides_values, only_live, found: Vec::new() };
    differ.compare("", &significant(live), &significant(next));
    differ.found
}

/// Hides every value of a secret object, and each of its keys that may be secret.
pub fn without_secrets(object: &Object, diff: Vec<Difference>) -> Vec<Difference> {
    let hidden = |value: Option<String>| value.map(|_| HIDDEN.into());
    let vetted = |Difference { field, old, new }| Difference::new(object.shown_field(&field), hidden(old), hidden(new));
    if object.is_secret() { diff.into_iter().map(vetted).collect() } else { diff }
}

fn significant(object: &Value) -> Value {
    let mut object = object.clone();
    retain(&mut object, "", |key, _| key != "status");
    retain(&mut object, "/metadata", |key, _| !matches!(key, "managedFields" | "resourceVersion" | "generation"));
    retain(&mut object, "/metadata/annotations", |key, _| !marks::is_bookkeeping(key) && key != REVISION);
    // An empty map of annotations means the same as an absent one.
    if object.pointer("/metadata/annotations").and_then(Value::as_object).is_some_and(serde_json::Map::is_empty) {
        object["metadata"]["annotations"] = Value::Null;
    }
    object
}

struct Differ<'a> {
    mask: &'a Mask,
    hides_values: bool,
    /// The texts that are in the live object, and not in the rendered one.
    only_live: BTreeSet<&'a str>,
    found: Vec<Difference>,
}

impl Differ<'_> {
    fn compare(&mut self, field: &str, old: &Value, new: &Value) {
        let is_unknown = new.as_str().is_some_and(|text| self.mask.is_unknown(text));
        if old == new || self.found.len() == MAX_SHOWN || is_unknown {
            return;
        }
        let keys: BTreeSet<&String> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()).collect();
        let length = |value: &Value| value.as_array().map_or(0, Vec::len);
        let longest = length(old).max(length(new));
        let has_children = !keys.is_empty() || longest > 0;
        if is_scalar(old) || is_scalar(new) || !has_children {
            let difference = self.describe(field, &elided(old), &elided(new));
            self.found.push(difference);
            return;
        }
        for key in keys {
            let child = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
            self.compare(&child, &old[key], &new[key]);
        }
        for index in 0..longest {
            self.compare(&format!("{field}[{index}]"), &old[index], &new[index]);
        }
    }

    fn describe(&self, field: &str, old: &Value, new: &Value) -> Difference {
        let is_secret = self.hides_values || self.mask.is_found_in(&text(new));
        let is_harmless = HARMLESS.iter().any(|end| field.ends_with(end));
        let is_live_text = new.as_str().is_some_and(|text| self.only_live.contains(text));
        let shows_old = !is_secret && (is_harmless || !old.is_string());
        let shows_new = !is_secret && (is_harmless || !is_live_text);
        Difference::new(self.mask.hide(field), self.shown(old, shows_old), self.shown(new, shows_new))
    }

    fn shown(&self, value: &Value, may_show: bool) -> Option<String> {
        if value.is_null() {
            return None;
        }
        Some(if may_show { self.mask.hide(&text(value)) } else { HIDDEN.into() })
    }
}

fn is_scalar(value: &Value) -> bool {
    matches!(value, Value::Bool(_) | Value::Number(_) | Value::String(_))
}

/// A map or list that gives way to a scalar is not printed, since it could hold anything.
fn elided(value: &Value) -> Value {
    if value.is_object() || value.is_array() { Value::from("…") } else { value.clone() }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn changed_fields_are_named_and_live_text_is_shown_only_where_it_cannot_be_a_secret() {
        let live = json!({"metadata": {"generation": 1, "annotations": {"qontract.update": "then"}}, "status": 1,
            "spec": {"replicas": 1, "a": [{"image": "web:1", "value": "old-secret"}], "pin": 1234, "gone": {"k": "old-secret"}, "unread": "old-secret"}});
        let next = json!({"metadata": {"generation": 2}, "status": 2,
            "spec": {"replicas": 2, "a": [{"image": "web:2", "value": "plain"}], "pin": 4711, "unread": "x-unreadsecret"}});
        let mut mask = Mask::default();
        mask.add("4711");
        mask.has_placeholders = true;
        let shown: Vec<_> = between(&live, &next, &next, &mask)
            .into_iter()
            .map(|one| format!("{} {} {}", one.field, one.old.unwrap(), one.new.unwrap_or_default()))
            .collect();
        let expected = [
            "spec.a[0].image web:1 web:2",
            "spec.a[0].value (hidden) plain",
            "spec.gone.k (hidden) ",
            "spec.pin (hidden) (hidden)",
            "spec.replicas 1 2",
        ];
        assert_eq!(shown, expected);
    }

    #[test]
    fn live_text_stays_hidden_when_its_list_shifts() {
        let [live, next, rendered] =
            [json!(["old-secret"]), json!(["first", "old-secret"]), json!(["first"])].map(|list| json!({"a": list}));
        let new: Vec<_> =
            between(&live, &next, &rendered, &Mask::default()).into_iter().filter_map(|one| one.new).collect();
        assert_eq!(new, ["first", HIDDEN]);
    }
}
