//! The `values` that a spec's module gets, merged as qontract-reconcile merges them.

use serde_json::{Map, Value};

use crate::{
    catalog::{Field, Schema, View},
    model::Finding,
};

/// These keys say how a spec is handled, and not what is built.
const NOT_VALUES: [&str; 9] = [
    "provider",
    "identifier",
    "defaults",
    "overrides",
    "tags",
    "managed_by_erv2",
    "output_resource_name",
    "output_format",
    "annotations",
];
const RESPELT: [(&str, &str); 3] =
    [("appCode", "app-code"), ("costCenter", "cost-center"), ("servicePhase", "service-phase")];
const MAX_KEY_PARTS: usize = 16;

/// The values are the defaults, then the overrides, the identifier and tags, and the spec's own keys. A later key
/// replaces an earlier one whole.
pub fn of<'a>(
    view: &View<'a>,
    item: Field<'a>,
    namespace: Field<'a>,
    cluster: &str,
) -> Result<Map<String, Value>, Finding> {
    let mut values = Map::new();
    let defaults = item.optional("defaults")?.map(|path| view.resource(path)).transpose()?.unwrap_or_default();
    for (key, value) in defaults.into_iter().filter(|(key, _)| key != "$schema") {
        let nested = nested(&key, value);
        for (key, value) in nested.as_object().into_iter().flatten() {
            json_patch::merge(values.entry(key).or_insert(Value::Null), value);
        }
    }
    values.extend(item.or_default::<Map<_, _>>("overrides")?);
    values.insert("identifier".into(), item.required("identifier")?);
    values.insert("tags".into(), tags(view, item, namespace, cluster)?.into());
    values.extend(
        item.read::<Map<_, _>>()?.into_iter().filter(|(key, value)| !value.is_null() && !NOT_VALUES.contains(&&**key)),
    );
    Ok(values)
}

/// A dotted key stands for nested maps, so `a.b: 1` becomes `{a: {b: 1}}`.
fn nested(key: &str, mut value: Value) -> Value {
    for part in key.rsplitn(MAX_KEY_PARTS, '.') {
        value = Value::Object(Map::from_iter([(part.into(), value)]));
    }
    value
}

fn tags<'a>(
    view: &View<'a>,
    item: Field<'a>,
    namespace: Field<'a>,
    cluster: &str,
) -> Result<Map<String, Value>, Finding> {
    let mut tags = Map::from_iter([
        ("managed_by_integration".into(), "terraform_resources".into()),
        ("cluster".into(), cluster.into()),
    ]);
    tags.insert("namespace".into(), namespace.required("name")?);
    for (key, schema) in [("app", Schema::APP), ("environment", Schema::ENVIRONMENT)] {
        let Some(reference) = namespace.optional(key)? else { continue };
        let file = view.follow(reference, schema)?;
        for (field, tag) in RESPELT.into_iter().chain([("name", key)]) {
            if let Some(value) = file.optional(field)? {
                tags.insert(tag.into(), value);
            }
        }
    }
    let respelt =
        |key: String| RESPELT.iter().find(|(written, _)| *written == key).map_or(key, |(_, tag)| (*tag).into());
    tags.extend(item.or_default::<Map<_, _>>("tags")?.into_iter().map(|(key, value)| (respelt(key), value)));
    Ok(tags)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        catalog::{Entry, Snapshot},
        testing::edit,
    };

    #[test]
    fn later_sources_replace_whole_keys_and_the_environments_tags_beat_the_apps() {
        let namespace = "{$schema: /n.yml, name: shop, app: {$ref: /app.yml}, environment: {$ref: /env.yml}, \
            item: {provider: rds, identifier: db, defaults: /d.yml, overrides: {a: {y: 2}, size: 2}, \
            size: 3, engine: null, tags: {servicePhase: dev}, output_resource_name: x}}";
        let defaults = "\u{feff}$schema: /x.yml\r\nengine: pg\r\na: {x: 1}\r\nb.c: 1\r\nb.d: ${e}\r\n";
        let mut snapshot = Snapshot::default();
        snapshot.edit(vec![
            edit("n.yml", namespace),
            edit("app.yml", "{$schema: /app-sre/app-1.yml, name: app, appCode: A-1, costCenter: '1'}"),
            edit("env.yml", "{$schema: /app-sre/environment-1.yml, name: live, costCenter: '2', servicePhase: prod}"),
            ("resources/d.yml".into(), Entry::parse(&"resources/d.yml".into(), defaults.as_bytes())),
        ]);
        let view = View::new(&snapshot);
        let namespace = view.all(Schema("/n.yml")).unwrap()[0];
        let tags = json!({
            "managed_by_integration": "terraform_resources",
            "cluster": "prod",
            "namespace": "shop",
            "app": "app",
            "environment": "live",
            "app-code": "A-1",
            "cost-center": "2",
            "service-phase": "dev",
        });
        let expected = json!({
            "engine": "pg",
            "a": {"y": 2},
            "b": {"c": 1, "d": "${e}"},
            "size": 3,
            "identifier": "db",
            "tags": tags,
        });
        assert_eq!(Value::Object(of(&view, namespace.required("item").unwrap(), namespace, "prod").unwrap()), expected);
    }
}
