//! The faults of a saas file that the data alone show.

use serde_json::{Map, Value};
use smol_str::SmolStr;

use super::entries::Listed;
use crate::{
    catalog::{Field, Schema, View},
    model::{Code, Finding},
    repo::Reference,
};

pub fn require_own_name(view: &View<'_>, saas: Field<'_>) -> Result<(), Finding> {
    match view.named(Schema::SAAS_FILE, &saas.name("name")?).iter().find(|other| other.place() != saas.place()) {
        Some(other) => {
            Err(saas.required::<Field<'_>>("name")?.invalid(&format!("is also that of {}", other.place().file)))
        }
        None => Ok(()),
    }
}

/// `upstream` and `images` say which build a branch waits for.
pub fn require_fitting_trigger(entry: Field<'_>, reference: &Reference) -> Result<(), Finding> {
    let upstream = entry.optional::<Field<'_>>("upstream")?;
    let images = entry.get("images").filter(|images| images.items().is_some_and(|all| !all.is_empty()));
    if let Some(upstream) = upstream
        && images.is_some()
    {
        return Err(upstream.invalid("cannot stand beside `images`"));
    }
    if let Some(trigger) = upstream.or(images)
        && !reference.is_branch()
    {
        return Err(trigger.invalid("needs a branch as `ref`, and this one is a commit"));
    }
    Ok(())
}

pub fn of_entry(
    view: &View<'_>,
    Listed { template, entry }: Listed<'_>,
    environment: Option<Field<'_>>,
) -> Result<Vec<Finding>, Finding> {
    let url: Field<'_> = template.required("url")?;
    let reference: &str = entry.required("ref")?;
    let mut found = Vec::new();
    if view.named(Schema::APP, url.read()?).is_empty() {
        found.push(
            Code::UNLISTED_SOURCE
                .finding(format!("{} is in no app's `codeComponents`", url.read::<&str>()?))
                .at(&url.place()),
        );
    }
    let shared: Map<_, _> = match environment {
        Some(environment) => environment.or_default("parameters")?,
        None => Map::new(),
    };
    for (name, value) in entry.or_default::<Map<_, _>>("parameters")? {
        let Value::String(text) = value else { continue };
        let Some(why) = why_suspect(&name, &text, reference, &shared) else { continue };
        let place = entry.get("parameters").and_then(|all| all.get(&name)).unwrap_or(entry).place();
        found.push(Code::SUSPECT_PARAMETER.finding(format!("the parameter `{name}` {why}")).at(&place));
    }
    Ok(found)
}

/// Says what is probably wrong with a parameter. `reference` is the entry's `ref`, and `shared` holds the parameters of
/// the environment.
fn why_suspect(name: &str, text: &str, reference: &str, shared: &Map<String, Value>) -> Option<String> {
    if text.contains(&format!("${{{name}}}")) {
        return Some("refers to itself".into());
    }
    if name == "IMAGE_TAG" && !text.is_empty() && reference.starts_with(text) {
        return Some("only repeats the start of `ref`, and will not follow it".into());
    }
    let is_repeated = |value: &str| value.contains('.') && text.contains(value);
    let (other, _) = shared.iter().find(|(_, value)| value.as_str().is_some_and(is_repeated))?;
    Some(format!("repeats the value of the environment's `{other}`, where it could say `${{{other}}}`"))
}

/// Warns of each image pattern that is on a known Quay instance, and whose organization has no file.
pub fn unlisted_organizations(view: &View<'_>, saas: Field<'_>) -> Vec<Finding> {
    let instances = view.all(Schema::QUAY_INSTANCE).unwrap_or_default();
    let unlisted = |field: Field<'_>| {
        let mut parts = field.read::<&str>().ok()?.split('/');
        let host = parts.next()?;
        let name = parts.next().filter(|name| !name.is_empty())?;
        let instance = instances.iter().find(|instance| instance.required("url") == Ok(host))?;
        let organizations = view.referrers(*instance, Schema::QUAY_ORGANIZATION);
        let is_listed = organizations.iter().any(|file| file.name("name") == Ok(SmolStr::new(name)));
        if is_listed {
            return None;
        }
        let message = format!("the organization `{name}` of {host} has no file");
        Some(Code::UNLISTED_SOURCE.finding(message).at(&field.place()))
    };
    saas.or_default::<Vec<Field<'_>>>("imagePatterns").unwrap_or_default().into_iter().filter_map(unlisted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_suspect_if_it_repeats_something() {
        let shared = serde_json::json!({"HOST": "db.example.com", "TIER": "prod"});
        for (name, text, expected) in [
            ("URL", "${URL}/path", Some("refers to itself")),
            ("IMAGE_TAG", "abc", Some("only repeats the start of `ref`, and will not follow it")),
            ("IMAGE_TAG", "", None),
            ("OTHER_TAG", "abc", None),
            (
                "URL",
                "db.example.com:1",
                Some("repeats the value of the environment's `HOST`, where it could say `${HOST}`"),
            ),
            ("NAME", "prod", None),
        ] {
            let why = why_suspect(name, text, "abcdef", shared.as_object().unwrap());
            assert_eq!(why.as_deref(), expected, "{name}={text}");
        }
    }
}
