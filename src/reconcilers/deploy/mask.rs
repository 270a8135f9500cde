//! Keeps the values of secret and generated parameters out of everything that is said.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    clients::vault::decode_base64,
    model::{Action, Finding},
};

pub const HIDDEN: &str = "(hidden)";
/// Stands for a secret parameter that is not read. It is fit to be a name, a label and base64.
pub const PLACEHOLDER: &str = "unreadsecret";
/// A shorter part of a secret says little, and is likely to be a word of the message.
const MIN_PART_BYTES: usize = 8;

#[derive(Clone, Default)]
pub struct Mask {
    /// The longest first, so that no rest of one is left by hiding another.
    spellings: BTreeSet<(Reverse<usize>, String)>,
    /// A chart has had secrets, and may have made anything of them.
    pub hides_all_values: bool,
}

impl Mask {
    pub fn add(&mut self, secret: &str) {
        let decoded = decode_base64(secret).and_then(|bytes| String::from_utf8(bytes).ok());
        let parts = secret.lines().map(str::trim).chain(decoded.as_deref()).filter(|part| part.len() >= MIN_PART_BYTES);
        for text in parts.chain([secret]).filter(|text| !text.is_empty()) {
            let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
            let as_json = unquoted(serde_json::Value::from(text).to_string());
            let as_go_json = as_json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
            let spellings =
                [text.into(), BASE64_STANDARD.encode(text), unquoted(format!("{text:?}")), as_json, as_go_json];
            self.spellings.extend(spellings.map(|spelling| (Reverse(spelling.len()), spelling)));
        }
    }

    pub fn join(&mut self, other: Self) {
        self.spellings.extend(other.spellings);
        self.hides_all_values |= other.hides_all_values;
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// Must come before any text is cut to a limit, since a part of a value is no longer found.
    pub fn hide(&self, text: &str) -> String {
        // A mark that holds no letter cannot be taken for a later, shorter secret.
        self.spellings
            .iter()
            .fold(text.to_owned(), |text, (_, spelling)| text.replace(spelling, "\0"))
            .replace('\0', HIDDEN)
    }

    pub fn finding(&self, finding: Finding) -> Finding {
        let missing = finding.missing.as_deref().map(|missing| self.hide(missing).into());
        Finding { message: self.hide(&finding.message), missing, ..finding }
    }

    pub fn action(&self, action: Action) -> Action {
        Action { name: self.hide(&action.name), kind: self.hide(&action.kind), ..action }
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
}
