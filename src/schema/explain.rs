//! Turns a validator's errors into a few findings, each at its line. None quotes a value, which may be a secret.

use std::cmp::Reverse;

use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};

use crate::{
    catalog::{Field, likely_word},
    model::{Code, Finding, clipped},
};

pub fn short(message: String) -> String {
    clipped(message, 380)
}

pub fn findings(root: Field<'_>, errors: &[ValidationError<'_>]) -> Vec<Finding> {
    let errors = likeliest(errors);
    let mut findings = Vec::new();
    let mut misspelt = Vec::new();
    // Missing keys come first, since each may explain an unknown key.
    for error in &errors {
        let Kind::Required { property } = error.kind() else { continue };
        let (field, name) = locate(root, error);
        let key = property.as_str().unwrap_or_default();
        let mut written = field.entries().into_iter().flatten();
        findings.push(match written.find(|(written, _)| resembles(written, key)) {
            Some((written, value)) => {
                misspelt.push(value.key_place().line);
                let message = format!("{name} needs `{key}`, and has `{written}`, which is probably meant to be it");
                Code::INVALID_DATA.finding(short(message)).at(&value.key_place())
            }
            None => Code::INVALID_DATA.finding(short(format!("{name} has no `{key}`"))).at(&field.key_place()),
        });
    }
    for error in errors {
        let (field, name) = locate(root, error);
        let message = match error.kind() {
            Kind::Required { .. } => continue,
            Kind::AdditionalProperties { unexpected } => {
                let mut unknown = Vec::new();
                for key in unexpected {
                    let place = field.get(key).unwrap_or(field).key_place();
                    let is_explained = misspelt.contains(&place.line)
                        && findings.iter().any(|known: &Finding| known.message.contains(key.as_str()));
                    if !is_explained {
                        let message = format!("the schema allows no key `{key}` in {name}");
                        unknown.push(Code::INVALID_DATA.finding(short(message)).at(&place));
                    }
                }
                findings.extend(unknown);
                continue;
            }
            Kind::Custom { message, .. } => {
                findings.push(Code::BROKEN_REF.finding(short(message.clone())).at(&field.key_place()));
                continue;
            }
            Kind::Enum { options } => {
                let words: Vec<&str> =
                    options.as_array().into_iter().flatten().filter_map(|word| word.as_str()).collect();
                match likely_word(field.read().unwrap_or_default(), &words) {
                    Some(meant) => field.misspelt(meant).message,
                    None => format!("{name} must be one of {options}"),
                }
            }
            Kind::OneOfMultipleValid { .. } => format!("{name} fits more than one of the forms that the schema allows"),
            _ => error.masked_with(name).to_string(),
        };
        findings.push(Code::INVALID_DATA.finding(short(message)).at(&field.key_place()));
    }
    findings.sort_by_key(|finding| finding.line);
    findings
}

/// Replaces each failed `oneOf` and `anyOf` by the errors of the branch that was probably meant: one whose
/// discriminator fits, with the fewest errors, and of those the deepest.
fn likeliest<'a, 'i>(errors: &'a [ValidationError<'i>]) -> Vec<&'a ValidationError<'i>> {
    let resolve = |error: &'a ValidationError<'i>| match error.kind() {
        Kind::OneOfNotValid { context } | Kind::AnyOf { context } => {
            let best = context.iter().map(|branch| likeliest(branch)).min_by_key(|branch| {
                let misfits: usize = branch.iter().map(|error| weight(error)).sum();
                let is_other_form = branch.iter().any(|inner| is_discriminator(inner, error));
                (is_other_form, misfits, Reverse(branch.iter().map(|error| depth(error)).min()))
            });
            best.unwrap_or_else(|| vec![error])
        }
        _ => vec![error],
    };
    errors.iter().flat_map(resolve).collect()
}

fn weight(error: &ValidationError<'_>) -> usize {
    match error.kind() {
        Kind::AdditionalProperties { unexpected } => unexpected.len(),
        // The branch fits, and only what it refers to is wrong.
        Kind::Custom { .. } => 0,
        _ => 1,
    }
}

/// Whether `inner` says that the value is of another type, or has another `provider`, than the branch is for.
fn is_discriminator(inner: &ValidationError<'_>, choice: &ValidationError<'_>) -> bool {
    match inner.kind() {
        Kind::Type { .. } => depth(inner) == depth(choice),
        Kind::Enum { .. } => depth(inner) == depth(choice) + 1 && inner.instance_path().as_str().ends_with("/provider"),
        _ => false,
    }
}

fn depth(error: &ValidationError<'_>) -> usize {
    error.instance_path().segments().count()
}

fn resembles(written: &str, key: &str) -> bool {
    let max_slips = if key.len() > 6 { 2 } else { 1 };
    strsim::osa_distance(&written.to_lowercase(), &key.to_lowercase()) <= max_slips
}

/// The value that an error is about, and a name for it.
fn locate<'a>(root: Field<'a>, error: &ValidationError<'_>) -> (Field<'a>, String) {
    let mut field = root;
    let mut name = String::from("the file");
    for segment in error.instance_path().segments() {
        let key = segment.to_string();
        if let Some(value) = field.get(&key) {
            field = value;
            name = format!("`{key}`");
        } else {
            field = item_at(field, &key).unwrap_or(field);
            name = format!("this item of {name}");
        }
    }
    (field, name)
}

fn item_at<'a>(list: Field<'a>, index: &str) -> Option<Field<'a>> {
    let index: usize = index.parse().ok()?;
    list.items()?.get(index).copied()
}
