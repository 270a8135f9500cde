//! Where a client-side `oc apply` would not leave an object as it is declared. Pure.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    k8s::{object::Object, patch::last_applied, pod::items},
    model::{Code, Finding},
};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_CHECKED_ITEMS: usize = 1000;

/// Warns of what an apply would get wrong in an object that is about to be written.
pub fn surprises(object: &Object, live: Option<&Value>) -> Vec<Finding> {
    let mut found = BTreeSet::new();
    let last = live.and_then(last_applied).unwrap_or_default();
    if object.body.to_string().len() > MAX_ANNOTATION_BYTES {
        found.insert(
            "is too large for the last-applied annotation, so it is replaced whole, without what others have added"
                .into(),
        );
    }
    if let Some(live) = live {
        if object.id.is_core("Secret") {
            find_kept_secret_keys(&object.body, &last, &mut found);
        } else if merges_lists_by_key(&object.id.group) {
            find_bad_list_merges("", [&object.body, &last, live], &mut found);
        }
    }
    let warning = |what| {
        object
            .finding(Code::APPLY_DIFFERS, what)
            .help("make that change by hand, or delete the object before the deploy")
    };
    found.into_iter().map(warning).collect()
}

fn keys(map: &Value) -> impl Iterator<Item = &String> {
    map.as_object().into_iter().flat_map(|fields| fields.keys())
}

/// Only built-in kinds get a strategic merge. The lists of a custom resource are replaced whole.
fn merges_lists_by_key(group: &str) -> bool {
    !group.contains('.') || group == "apps.openshift.io"
}

fn find_kept_secret_keys(wanted: &Value, last: &Value, found: &mut BTreeSet<String>) {
    for key in keys(&last["stringData"]) {
        if wanted["stringData"][key].is_null() && wanted["data"][key].is_null() {
            found.insert(format!("would keep the key `{key}`, since an apply removes none that leaves `stringData`"));
        }
    }
}

/// The key by which an apply pairs the items of the list in `field`.
fn merge_key(field: &str, list: &Value) -> Option<&'static str> {
    match field {
        "containers" | "initContainers" | "env" | "volumes" => Some("name"),
        "ports" if list[0].get("containerPort").is_some() => Some("containerPort"),
        "ports" => Some("port"),
        _ => None,
    }
}

fn find_bad_list_merges(field: &str, [wanted, last, live]: [&Value; 3], found: &mut BTreeSet<String>) {
    for key in keys(wanted) {
        find_bad_list_merges(key, [&wanted[key], &last[key], &live[key]], found);
    }
    let Some(key) = merge_key(field, wanted) else { return };
    for item in items(wanted).take(MAX_CHECKED_ITEMS) {
        let [in_wanted, in_last, in_live] =
            [wanted, last, live].map(|list| items(list).filter(|other| other[key] == item[key]).collect::<Vec<_>>());
        let name = &item[key];
        let is_repeated = in_wanted.len() > 1 || in_live.len() > 1;
        if is_repeated && in_wanted != in_last && !live.is_null() {
            found.insert(format!("has {name} more than once in `{field}`, which an apply merges into one, or drops"));
        } else if let [there] = in_live[..] {
            let before = in_last.first().copied().unwrap_or(&Value::Null);
            let has_other_source = keys(there).any(|source| item[source].is_null() && before[source].is_null());
            if field == "env" && has_other_source && keys(item).count() > 1 {
                found.insert(format!(
                    "has a live variable {name} with another source that no apply has recorded, so the apply fails"
                ));
            }
            find_bad_list_merges("", [item, before, there], found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_repeated_name_or_an_unrecorded_source_spoils_the_merge_of_a_list() {
        let plain = json!({"name": "A", "value": "1"});
        let from_secret = json!({"name": "A", "valueFrom": {}});
        for (what, wanted, last, live, warnings) in [
            ("unchanged", json!([plain]), json!([plain]), json!([plain]), 0),
            ("newly repeated", json!([plain, plain]), json!([plain]), json!([plain]), 1),
            ("repeated as before", json!([plain, plain]), json!([plain, plain]), json!([plain, plain]), 0),
            ("a recorded source", json!([plain]), json!([from_secret]), json!([from_secret]), 0),
            ("an unrecorded source", json!([plain]), json!([]), json!([from_secret]), 1),
        ] {
            let mut found = BTreeSet::new();
            find_bad_list_merges("env", [&wanted, &last, &live], &mut found);
            assert_eq!(found.len(), warnings, "{what}");
        }
    }
}
