//! The fields in which two versions of an object differ, as far as they may be shown. Pure.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{marks, object::retain};
use crate::{
    model::Difference,
    redact::{HIDDEN, Mask, texts_in},
};

const MAX_SHOWN: usize = 50;

/// Any other live text may be the value that a secret parameter once had, which nobody knows any more.
const HARMLESS: [&str; 5] = [".image", ".cpu", ".memory", ".storage", ".type"];

/// Both sides must be as the server stores them, or defaults and spellings would count as changes.
pub fn between(live: &Value, next: &Value, rendered: &Value, mask: &Mask) -> Vec<Difference> {
    // When a list shifts, live text turns up on the new side too.
    let only_live = &BTreeSet::from_iter(texts_in(live)) - &BTreeSet::from_iter(texts_in(rendered));
    let mut changes = Vec::new();
    compare(String::new(), &significant(live), &significant(next), mask, &mut changes, &|field, old, new| {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let is_secret = next["kind"] == "Secret" || mask.hides_all_values || mask.is_found_in(&text(new));
        let shown = |value: &Value, may_show: bool| {
            (!value.is_null()).then(|| if may_show { mask.hide(&text(value)) } else { HIDDEN.into() })
        };
        let is_harmless = HARMLESS.iter().any(|end| field.ends_with(end));
        let shows_new = is_harmless || !new.as_str().is_some_and(|text| only_live.contains(text));
        Difference::new(
            mask.hide(field),
            shown(old, !is_secret && (is_harmless || !old.is_string())),
            shown(new, !is_secret && shows_new),
        )
    });
    changes
}

/// With no value at all, and no key that may be secret.
pub fn without_secrets(object: &super::object::Object, diff: Vec<Difference>) -> Vec<Difference> {
    let hidden = |value: Option<String>| value.map(|_| HIDDEN.into());
    let vetted = |Difference { field, old, new }| Difference::new(object.shown_field(&field), hidden(old), hidden(new));
    if object.is_secret() { diff.into_iter().map(vetted).collect() } else { diff }
}

fn significant(object: &Value) -> Value {
    let mut object = object.clone();
    retain(&mut object, "", |key, _| key != "status");
    retain(&mut object, "/metadata", |key, _| !matches!(key, "managedFields" | "resourceVersion" | "generation"));
    retain(&mut object, "/metadata/annotations", |key, _| {
        !marks::is_bookkeeping(key) && key != super::checksum::REVISION
    });
    // Where an absent map means the same as an empty one.
    if object.pointer("/metadata/annotations").and_then(Value::as_object).is_some_and(serde_json::Map::is_empty) {
        object["metadata"]["annotations"] = Value::Null;
    }
    object
}

fn compare(
    field: String,
    old: &Value,
    new: &Value,
    mask: &Mask,
    changes: &mut Vec<Difference>,
    describe: &impl Fn(&str, &Value, &Value) -> Difference,
) {
    if old == new || changes.len() == MAX_SHOWN || new.as_str().is_some_and(|text| mask.is_unknown(text)) {
        return;
    }
    let length = |value: &Value| value.as_array().map_or(0, Vec::len);
    let keys: BTreeSet<&String> =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()).collect();
    let is_container = |value: &Value| value.is_null() || value.is_object() || value.is_array();
    if !(is_container(old) && is_container(new)) || keys.is_empty() && length(old) + length(new) == 0 {
        // A map or list that gives way to a scalar is not printed, since it could hold anything.
        let flat =
            |value: &Value| if value.is_object() || value.is_array() { Value::from("…") } else { value.clone() };
        return changes.push(describe(&field, &flat(old), &flat(new)));
    }
    for key in keys {
        compare(
            if field.is_empty() { key.clone() } else { format!("{field}.{key}") },
            &old[key],
            &new[key],
            mask,
            changes,
            describe,
        );
    }
    for index in 0..length(old).max(length(new)) {
        compare(format!("{field}[{index}]"), &old[index], &new[index], mask, changes, describe);
    }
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
