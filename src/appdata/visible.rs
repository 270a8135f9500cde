//! A namespace as selectors and Jinja see it: some of its fields, with references followed and nulls left out.

use serde_json::{Map, Value};

use crate::{
    catalog::{Field, View},
    model::Finding,
};

const VISIBLE: [&str; 17] = [
    "name",
    "path",
    "labels",
    "delete",
    "skupperSite",
    "environment.name",
    "environment.labels",
    "environment.parameters",
    "app.name",
    "app.labels",
    "app.parentApp.name",
    "cluster.name",
    "cluster.labels",
    "cluster.internal",
    "cluster.serverUrl",
    "cluster.spec.region",
    "cluster.externalConfiguration.labels",
];

/// The value at `path`, or null. Only the files on the way are read, so only they wake the reader.
pub fn at<'a>(view: &View<'a>, namespace: Field<'a>, path: &[String]) -> Result<Value, Finding> {
    let shares_its_start = |visible: &&str| visible.split('.').zip(path).all(|(one, other)| one == other);
    let seen = only(view, namespace, VISIBLE.into_iter().filter(shares_its_start))?;
    Ok(path.iter().fold(&seen, |value, key| &value[key]).clone())
}

pub fn whole<'a>(view: &View<'a>, namespace: Field<'a>) -> Result<Value, Finding> {
    only(view, namespace, VISIBLE.into_iter())
}

/// What a template under `resources/` sees. It is shaped as qontract-server answers: an absent field is null, and a
/// free-form one is JSON text.
pub fn for_resource<'a>(view: &View<'a>, namespace: Field<'a>) -> Result<Value, Finding> {
    const FIELDS: [&str; 16] = [
        "name",
        "path",
        "labels",
        "clusterAdmin",
        "managedResourceTypes",
        "environment.name",
        "environment.parameters",
        "cluster.name",
        "cluster.labels",
        "cluster.serverUrl",
        "cluster.internal",
        "cluster.auth",
        "cluster.network.pod",
        "cluster.spec.version",
        "cluster.spec.region",
        "cluster.spec.hypershift",
    ];
    let paths = || FIELDS.into_iter().chain(["cluster.spec.account.uid"]);
    let mut seen = only(view, namespace, paths())?;
    for path in paths() {
        let (above, key) = path.rsplit_once('.').unwrap_or(("", path));
        let value = above.split_terminator('.').try_fold(&mut seen, |holder, key| {
            holder.as_object_mut().map(|fields| fields.entry(key).or_insert(Value::Null))
        });
        let Some(Value::Object(fields)) = value else { continue };
        let value = fields.entry(key).or_insert(Value::Null);
        if matches!(key, "labels" | "parameters") && value.is_object() {
            value.sort_all_objects();
            *value = value.to_string().into();
        }
    }
    Ok(seen)
}

/// Returns a JSON object that has the fields at `paths`, and no others.
fn only<'a>(
    view: &View<'a>,
    namespace: Field<'a>,
    paths: impl Iterator<Item = &'static str>,
) -> Result<Value, Finding> {
    let mut seen = Value::Object(Map::new());
    for path in paths {
        let found = field_at(view, namespace, path)?;
        let value = if path == "path" {
            namespace.place().file.strip_prefix("data").into()
        } else if let Some(field) = found {
            field.read()?
        } else {
            continue;
        };
        *path.split('.').fold(&mut seen, |above, key| &mut above[key]) = value;
    }
    Ok(seen)
}

/// Returns the field at a path such as `cluster.name`, and follows the references on the way.
fn field_at<'a>(view: &View<'a>, namespace: Field<'a>, path: &str) -> Result<Option<Field<'a>>, Finding> {
    let mut field = namespace;
    for key in path.split('.') {
        let Some(below) = field.optional::<Field<'a>>(key)? else { return Ok(None) };
        field = if below.reference().is_some() { view.follow_any(below)? } else { below };
    }
    Ok(Some(field))
}
