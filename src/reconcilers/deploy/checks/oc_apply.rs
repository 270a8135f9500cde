//! Where a client-side `oc apply` would not leave an object as it is declared. Pure.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    k8s::{object::Object, patch::last_applied, pod::items},
    model::{Code, Finding},
};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// For an object that is to be written.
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
            let gone = keys(&last["stringData"])
                .filter(|key| object.body["stringData"][key].is_null() && object.body["data"][key].is_null());
            found.extend(gone.map(|key| {
                format!("would keep the key `{key}`, since an apply removes none that leaves `stringData`")
            }));
        } else if !object.id.group.contains('.') || object.id.group == "apps.openshift.io" {
            in_lists("", [&object.body, &last, live], &mut found);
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

fn in_lists(field: &str, [wanted, last, live]: [&Value; 3], found: &mut BTreeSet<String>) {
    for key in keys(wanted) {
        in_lists(key, [&wanted[key], &last[key], &live[key]], found);
    }
    let key = match field {
        "containers" | "initContainers" | "env" | "volumes" => "name",
        "ports" if wanted[0].get("containerPort").is_some() => "containerPort",
        "ports" => "port",
        _ => return,
    };
    for item in items(wanted).take(1000) {
        let [in_wanted, in_last, in_live] =
            [wanted, last, live].map(|list| items(list).filter(|other| other[key] == item[key]).collect::<Vec<_>>());
        let name = &item[key];
        if (in_wanted.len() > 1 || in_live.len() > 1) && in_wanted != in_last && !live.is_null() {
            found.insert(format!("has {name} more than once in `{field}`, which an apply merges into one, or drops"));
        } else if let [there] = in_live[..] {
            let before = in_last.first().copied().unwrap_or(&Value::Null);
            let has_other_source = keys(there).any(|source| item[source].is_null() && before[source].is_null());
            if field == "env" && has_other_source && keys(item).count() > 1 {
                found.insert(format!(
                    "has a live variable {name} with another source that no apply has recorded, so the apply fails"
                ));
            }
            in_lists("", [item, before, there], found);
        }
    }
}
