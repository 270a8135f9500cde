//! The two sets of delimiters, and qontract-reconcile's own tags. The library has no custom tags, so they are
//! rewritten to what it has.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::syntax::SyntaxConfig;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::python;

const QUOTED: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#;

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    Jinja2,
    /// This dialect has one more brace on each side, so that ordinary braces pass through.
    ExtraCurly,
}

impl Dialect {
    pub fn syntax(self, keeps_last_newline: bool) -> SyntaxConfig {
        let mut syntax = SyntaxConfig::builder();
        if self == Self::ExtraCurly {
            syntax.variable_delimiters("{{{", "}}}").block_delimiters("{{%", "%}}").comment_delimiters("{{#", "#}}");
        }
        syntax.keep_trailing_newline(keeps_last_newline).build().expect("the delimiters are constants")
    }

    /// Rewrites the custom tags, and the items of each loop. Every line keeps its number.
    pub fn rewritten(self, source: &str) -> Cow<'_, str> {
        static TAGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            [(r"\{", r"\}"), (r"\{\{", r"\}\}")].map(|(open, close)| {
                let tag = |name| format!(r"{open}%[-+]?\s*{name}\s*[-+]?%{close}");
                let untouched = format!(r"{}.*?{}|{open}#.*?#{close}", tag("raw"), tag("endraw"));
                let statement = format!(r"({open}%[-+]?\s*)(\w+)((?:{QUOTED}|.)*?)([-+]?%{close})");
                Regex::new(&format!(r"(?s){untouched}|{statement}|{open}\{{(?:{QUOTED}|.)*?\}}{close}"))
                    .expect("the pattern is a constant")
            })
        });
        TAGS[self as usize].replace_all(source, |found: &Captures<'_>| {
            let statement = match found.get(2).map(|name| name.as_str()) {
                Some("b64encode") => format!("filter b64encode{}", &found[3]),
                Some("endb64encode") => format!("endfilter{}", &found[3]),
                Some("raise_error") => format!("set _ = raise_error({})", &found[3]),
                Some("for") if let Some(checked) = with_checked_items(&found[3]) => format!("for{checked}"),
                _ => return found[0].to_owned(),
            };
            format!("{}{statement}{}", &found[1], &found[4])
        })
    }
}

/// Passes the items of a loop through `loop_items`. `head` follows the word `for`.
fn with_checked_items(head: &str) -> Option<String> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"(?s){QUOTED}|\.?\w+|\S")).expect("the pattern is a constant"));
    let mut depth = 0;
    let mut outermost = TOKEN.find_iter(head).filter(|token| {
        match token.as_str() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    let start = outermost.find(|token| token.as_str() == "in")?.end();
    let end = outermost
        .skip(1)
        .find(|token| matches!(token.as_str(), "if" | "recursive"))
        .map_or(head.len(), |token| token.start());
    Some(format!("{} ({})|loop_items {}", &head[..start], &head[start..end], &head[end..]))
}

pub fn b64encode(body: &str) -> String {
    BASE64_STANDARD.encode(python::dedent(body))
}
