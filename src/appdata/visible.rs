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

fn only<'a>(
    view: &View<'a>,
    namespace: Field<'a>,
    paths: impl Iterator<Item = &'static str>,
) -> Result<Value, Finding> {
    let mut seen = Value::Object(Map::new());
    for path in paths {
        let mut found = Some(namespace);
        for key in path.split('.') {
            found = found.map_or(Ok(None), |above| above.optional::<Field<'a>>(key))?;
            found = found
                .map(|field| if field.reference().is_some() { view.follow_any(field) } else { Ok(field) })
                .transpose()?;
        }
        let value = match found {
            _ if path == "path" => namespace.place().file.strip_prefix("data").into(),
            Some(field) => field.read()?,
            None => continue,
        };
        *path.split('.').fold(&mut seen, |above, key| &mut above[key]) = value;
    }
    Ok(seen)
}
