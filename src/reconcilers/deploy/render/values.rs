//! Turns merged parameters into what a template or chart is given, in qontract-reconcile's order of steps. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;

use super::{Code, Notes};
use crate::{
    model::{Commit, Finding},
    python,
    reconcilers::deploy::saas::Entry,
};

const MAX_CHAIN: usize = 64;

pub static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{[a-zA-Z0-9_]+\}").expect("the pattern is a constant"));

/// Replaces each `${NAME}` in `text` that `value_of` knows. What is inserted is not scanned again.
pub fn substituted(
    text: &str,
    notes: &mut Notes,
    mut value_of: impl FnMut(&str, &mut Notes) -> Result<Option<String>, Finding>,
) -> Result<String, Finding> {
    let mut result = String::new();
    let mut copied = 0;
    for found in REFERENCE.find_iter(text) {
        if let Some(value) = value_of(&text[found.start() + 2..found.end() - 1], notes)? {
            notes.spend(value.len())?;
            result.extend([&text[copied..found.start()], &value]);
            copied = found.end();
        }
    }
    Ok(result + &text[copied..])
}

/// Replaces each `${OTHER}` inside a text value, if the value of OTHER is text too.
pub fn expanded(mut values: BTreeMap<String, Value>, notes: &mut Notes) -> Result<BTreeMap<String, Value>, Finding> {
    let mut expander = Expander {
        values: &values,
        done: BTreeMap::new(),
        chain: Vec::new(),
        cyclic: BTreeSet::new(),
        warned: BTreeSet::new(),
    };
    for name in values.keys() {
        expander.expand(name, notes)?;
    }
    let done = expander.done;
    values.extend(done.into_iter().map(|(name, text)| (name, text.into())));
    Ok(values)
}

struct Expander<'a> {
    values: &'a BTreeMap<String, Value>,
    done: BTreeMap<String, String>,
    /// The names that are being expanded, outermost first.
    chain: Vec<&'a str>,
    cyclic: BTreeSet<&'a str>,
    /// The numbers that a warning has already been given for.
    warned: BTreeSet<&'a str>,
}

impl<'a> Expander<'a> {
    /// Returns `None` if a reference to `name` stays as it is written.
    fn expand(&mut self, name: &str, notes: &mut Notes) -> Result<Option<String>, Finding> {
        if let Some(text) = self.done.get(name) {
            return Ok(Some(text.clone()));
        }
        if let Some(start) = self.chain.iter().position(|outer| *outer == name) {
            self.cyclic.extend(&self.chain[start..]);
            return Ok(None);
        }
        match self.values.get_key_value(name) {
            Some((name, Value::String(written))) if self.chain.len() < MAX_CHAIN => {
                self.expand_text(name, written, notes).map(Some)
            }
            Some((name, Value::Number(_))) => {
                self.warn_of_number(name, notes);
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    fn expand_text(&mut self, name: &'a str, written: &str, notes: &mut Notes) -> Result<String, Finding> {
        self.chain.push(name);
        let text = substituted(written, notes, |other, notes| {
            let value = self.expand(other, notes)?;
            let is_within_cycle = self.cyclic.contains(name) && self.cyclic.contains(other);
            Ok(if is_within_cycle { None } else { value })
        })?;
        self.chain.pop();
        if text != written && notes.mask.is_secret(written) {
            notes.mask.add(&text);
        }
        self.done.insert(name.into(), text.clone());
        Ok(text)
    }

    fn warn_of_number(&mut self, name: &'a str, notes: &mut Notes) {
        let Some(referrer) = self.chain.last() else { return };
        if self.warned.insert(name) {
            let message =
                format!("`{referrer}` refers to `{name}`, which is a number, so `${{{name}}}` stays as it is written");
            notes.findings.push(Code::SUSPECT_PARAMETER.finding(message).help("put the number in quotes"));
        }
    }
}

pub fn for_template(
    mut values: BTreeMap<String, Value>,
    entry: &Entry,
    commit: &Commit,
    notes: &mut Notes,
) -> Result<BTreeMap<String, String>, Finding> {
    for value in values.values_mut() {
        if matches!(value, Value::Bool(_) | Value::Array(_) | Value::Object(_)) {
            value.sort_all_objects();
            *value = python::json(value).into();
        }
    }
    let mut texts = BTreeMap::new();
    for (name, value) in expanded(values, notes)? {
        let text = match value {
            Value::String(text) => text,
            Value::Null => {
                let message = format!("`{name}` is null, which the deploy turns into the text `None`");
                notes.findings.push(Code::SUSPECT_PARAMETER.finding(message));
                "None".into()
            }
            number => number.to_string(),
        };
        texts.insert(name, text);
    }

    texts.entry("COMMIT_SHA".into()).or_insert_with(|| commit.to_string());
    if texts.get("IMAGE_TAG").is_none_or(String::is_empty) {
        let tag = default_image_tag(entry, commit, texts.get("CHANNEL"))?;
        texts.insert("IMAGE_TAG".into(), tag);
    }
    Ok(texts)
}

fn default_image_tag(entry: &Entry, commit: &Commit, channel: Option<&String>) -> Result<String, Finding> {
    let hash = format!("{:.1$}", commit.as_str(), entry.hash_length.min(40));
    if !entry.tags_with_channel {
        return Ok(hash);
    }
    match channel {
        Some(channel) => Ok(format!("{channel}-{hash}")),
        None => Err(Code::MISSING_PARAMETER.finding("`use_channel_in_image_tag` needs the parameter `CHANNEL`")),
    }
}

pub fn is_digest_parameter(name: &str) -> bool {
    matches!(name, "IMAGE_DIGEST" | "REPO_DIGEST")
}

/// Gives a digest of zeros to a digest parameter that has no value, as happens where no registry is asked.
pub fn add_digest(name: &str, given: &mut BTreeMap<String, String>, notes: &mut Notes) -> Result<(), Finding> {
    if !is_digest_parameter(name) || given.contains_key(name) {
        return Ok(());
    }
    let image = given
        .get("REGISTRY_IMG")
        .ok_or_else(|| Code::MISSING_PARAMETER.finding(format!("`{name}` needs the parameter `REGISTRY_IMG`")))?;
    let repository = if name == "REPO_DIGEST" { format!("{image}@") } else { String::new() };
    given.insert(name.into(), format!("{repository}sha256:{:064}", 0));
    let message = format!("`{name}` is all zeros here, since no registry is asked");
    notes.findings.push(Code::SUSPECT_PARAMETER.finding(message));
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn expand(values: Value) -> Result<(Value, usize), Finding> {
        let mut notes = Notes::default();
        Ok((json!(expanded(serde_json::from_value(values).unwrap(), &mut notes)?), notes.findings.len()))
    }

    #[test]
    fn chains_are_followed_and_numbers_cycles_and_unknown_names_stay() {
        let given = json!({"A": "${B}/${N}/${X}", "B": "${C}!", "C": "c", "N": 3, "SELF": "a${SELF}"});
        assert_eq!(
            expand(given).unwrap(),
            (json!({"A": "c!/${N}/${X}", "B": "c!", "C": "c", "N": 3, "SELF": "a${SELF}"}), 1)
        );
    }

    #[test]
    fn a_longer_cycle_stays_as_written_and_a_number_is_warned_of_once() {
        let given = json!({"A": "a-${B}", "B": "b-${A}", "C": "${N}${N}", "N": 1});
        assert_eq!(expand(given.clone()).unwrap(), (given, 1));
    }

    #[test]
    fn a_secret_stays_one_when_its_references_are_filled_in() {
        let mut notes = Notes::default();
        notes.mask.add("u:tulip@${HOST}");
        expanded([("S".into(), "u:tulip@${HOST}".into()), ("HOST".into(), "db".into())].into(), &mut notes).unwrap();
        assert_eq!(notes.mask.hide("u:tulip@db"), "(hidden)");
    }

    #[test]
    fn a_chain_that_doubles_is_refused_by_the_limit() {
        let doubling = (0..50).map(|n| (format!("P{n}"), format!("${{P{0}}}${{P{0}}}", n + 1)));
        assert!(expand(doubling.collect()).unwrap_err().message.contains("limit of 64 MiB"));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn inserted_text_arrives_unchanged(before in "[^$]{0,5}", value in r"(?s)(.|\$\{A\}|\$1){0,9}", after in r"[$}{Bü]{0,5}") {
            let result = substituted(&format!("{before}${{A}}{after}"), &mut Notes::default(), |name, _| Ok((name == "A").then(|| value.clone())));
            prop_assert_eq!(result.unwrap(), format!("{before}{value}{after}"));
        }
    }
}
