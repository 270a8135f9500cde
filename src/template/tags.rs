//! qontract-reconcile's own tags. The library has no custom tags, so they are rewritten to what it has.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::{Captures, Regex};

use crate::python;

/// `{% b64encode %}` is a filter block by another name.
pub fn rewritten(source: &str) -> Cow<'_, str> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let raw_block = r"\{%[-+]?\s*raw\s*[-+]?%\}(?s:.*?)\{%[-+]?\s*endraw\s*[-+]?%\}";
        Regex::new(&format!(r"{raw_block}|(\{{%[-+]?\s*)(end)?b64encode\b")).expect("the pattern is a constant")
    });
    TAG.replace_all(source, |found: &Captures<'_>| match (found.get(1), found.get(2)) {
        (Some(open), None) => format!("{}filter b64encode", open.as_str()),
        (Some(open), Some(_)) => format!("{}endfilter", open.as_str()),
        (None, _) => found[0].to_owned(),
    })
}

pub fn b64encode(body: &str) -> String {
    BASE64_STANDARD.encode(python::dedent(body))
}
