//! Hides secret values in text, however a server or a program has spelt them.

use std::{cmp::Reverse, collections::BTreeSet, ops::Range, sync::OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::model::{Action, Finding, decode_base64};

pub const HIDDEN: &str = "(hidden)";
/// This word stands for a secret parameter that is not read. It is fit to be a name, a label and base64.
pub const PLACEHOLDER: &str = "unreadsecret";
/// A shorter part of a secret says little, and is likely to be a word of the message.
const MIN_PART_BYTES: usize = 8;

#[derive(Clone, Default)]
pub struct Mask {
    spellings: BTreeSet<String>,
    finder: OnceLock<AhoCorasick>,
    /// A secret has gone into a chart or been taken apart as JSON, so any value may be made of it.
    pub hides_all_values: bool,
    /// Some secret was not read, and [`PLACEHOLDER`] stands for it. Otherwise that is a word like any other.
    pub has_placeholders: bool,
}

impl Mask {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut mask = Self::default();
        for secret in secrets {
            mask.add(secret);
        }
        mask
    }

    /// Whether `text` was made of a secret that was not read.
    pub fn is_unknown(&self, text: &str) -> bool {
        let decoded = || decode_base64(text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        self.has_placeholders
            && (text.contains(PLACEHOLDER) || decoded().is_some_and(|text| text.contains(PLACEHOLDER)))
    }

    pub fn add(&mut self, secret: &str) {
        let decoded = decode_base64(secret).and_then(|bytes| String::from_utf8(bytes).ok());
        let json = secret.parse().unwrap_or_default();
        let parts = secret.lines().map(str::trim).chain(decoded.as_deref()).chain(texts_in(&json));
        for part in parts.filter(|part| part.len() >= MIN_PART_BYTES) {
            self.spellings.extend(spellings(part));
        }
        if !secret.is_empty() {
            self.spellings.extend(spellings(secret));
        }
        self.finder.take();
    }

    pub fn join(&mut self, other: Self) {
        self.spellings.extend(other.spellings);
        self.hides_all_values |= other.hides_all_values;
        self.has_placeholders |= other.has_placeholders;
        self.finder.take();
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn is_secret(&self, text: &str) -> bool {
        self.spellings.contains(text)
    }

    pub fn is_found_in(&self, text: &str) -> bool {
        self.finder().is_match(text)
    }

    pub fn hide(&self, text: &str) -> String {
        self.hide_and_cut(text, [])
    }

    /// Secrets and `cuts` are both found in the text as it came, since removing either could disguise the other.
    pub fn hide_and_cut(&self, text: &str, cuts: impl IntoIterator<Item = Range<usize>>) -> String {
        let secrets =
            self.finder().find_overlapping_iter(text).map(|found| found.range()).chain(self.clipped_secret(text));
        let mut spans: Vec<_> =
            cuts.into_iter().map(|cut| (cut, "{…}")).chain(secrets.map(|span| (span, HIDDEN))).collect();
        spans.sort_by_key(|(span, _)| (span.start, Reverse(span.end)));
        let mut shown = String::new();
        let mut copied = 0;
        for (span, mark) in spans {
            if span.start >= copied {
                shown.extend([&text[copied..span.start], mark]);
            }
            copied = copied.max(span.end);
        }
        shown + &text[copied..]
    }

    /// Finds the start of a secret at the end of a text that was cut to a limit.
    fn clipped_secret(&self, text: &str) -> Option<Range<usize>> {
        let kept = text.strip_suffix('…')?;
        let starts_secret =
            |tail: &str| self.spellings.range(tail.to_owned()..).next().is_some_and(|next| next.starts_with(tail));
        kept.char_indices().find(|(start, _)| starts_secret(&kept[*start..])).map(|(start, _)| start..kept.len())
    }

    fn finder(&self) -> &AhoCorasick {
        // The other kinds of automaton take quadratic time to build for a long value that repeats itself.
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&self.spellings);
        self.finder.get_or_init(|| build().expect("a rendering's limit is far below the automaton's"))
    }

    pub fn finding(&self, finding: Finding) -> Finding {
        let missing = finding.missing.as_deref().map(|missing| self.hide(missing).into());
        let help = finding.help.as_deref().map(|help| self.hide(help).into());
        Finding { message: self.hide(&finding.message), missing, help, ..finding }
    }

    pub fn action(&self, action: Action) -> Action {
        Action { name: self.hide(&action.name), kind: self.hide(&action.kind), ..action }
    }
}

fn spellings(text: &str) -> Vec<String> {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let as_json = unquoted(Value::from(text).to_string());
    let as_go_json = as_json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let as_query = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    let as_rust = unquoted(format!("{text:?}"));
    let mut all = vec![text.into(), BASE64_STANDARD.encode(text), as_rust, as_json, as_go_json, as_query];
    if text.len() >= MIN_PART_BYTES {
        all.extend((0..3).map(|offset| within_base64(text, offset)));
    }
    all
}

/// Within a longer text that is encoded, a value's base64 depends on its offset. The characters at either end are left
/// out, since they depend on the value's neighbours too.
fn within_base64(text: &str, offset: usize) -> String {
    let encoded = BASE64_STANDARD.encode(" ".repeat(offset) + text);
    let start = (offset * 4).div_ceil(3);
    let end = (offset + text.len()) * 4 / 3;
    encoded[start..end].to_owned()
}

/// Lists every string value, at any depth.
pub fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_however_a_server_spells_it() {
        let mut mask = Mask::default();
        for secret in ["a<\"b\"", "first line\nsecond line", "dHVsaXAtbmluZQ==", "den"] {
            mask.add(secret);
        }
        for spelling in [
            "a<\"b\"",
            r#"a<\"b\""#,
            r#"a\u003c\"b\""#,
            "YTwiYiI=",
            r"first line\nsecond line",
            "second line",
            "tulip-nine",
        ] {
            assert_eq!(mask.hide(&format!("[{spelling}]")), "[(hidden)]", "{spelling}");
        }
    }

    #[test]
    fn a_value_is_hidden_within_json_a_query_longer_base64_and_a_clipped_message() {
        let mut mask = Mask::default();
        let long = "walnut".repeat(1000);
        for secret in [r#"[{"value": "tulip/nine+"}]"#, &long] {
            mask.add(secret);
        }
        assert_eq!(mask.hide("tulip/nine+ tulip%2Fnine%2B"), "(hidden) (hidden)");
        for before in ["", "u", "u:"] {
            assert!(mask.hide(&BASE64_STANDARD.encode(format!("{before}tulip/nine+@host"))).contains(HIDDEN));
        }
        let finding = crate::model::Code::INVALID_DATA.finding(format!("uses {long}"));
        assert_eq!(mask.finding(finding).message, "uses (hidden)…");
        let helped = crate::model::Code::INVALID_DATA.finding("fails").help("logs web-tulip/nine+");
        assert_eq!(mask.finding(helped).help.as_deref(), Some("logs web-(hidden)"));
    }
}
