//! A data file that cannot be used, and what its text still gives away.

use std::sync::LazyLock;

use regex::Regex;
use smol_str::{SmolStr, format_smolstr};

use super::is_near_miss;
use crate::model::Finding;

#[derive(Debug)]
pub struct Unreadable {
    pub fault: Finding,
    /// What the file's `$schema` line seems to say. It is good only for ruling out that this is some other file.
    pub apparent_schema: Option<SmolStr>,
    /// Whatever looks like the path in a `$ref`. This is `None` if the text could not be searched.
    pub mentions: Option<Vec<SmolStr>>,
    /// The file's text is kept if it may publish on a promotion channel.
    publishing: Option<Box<str>>,
}

impl Unreadable {
    pub(super) fn new(fault: Finding, bytes: Option<&[u8]>) -> Self {
        static PATH: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"/[^\s"'{}\[\],]+\.(?:yml|yaml|json)"#).expect("the pattern is a constant"));
        // A NUL byte means UTF-16, in which no search would find anything.
        let text = bytes.filter(|bytes| !bytes.contains(&0)).map(String::from_utf8_lossy);
        Self {
            fault,
            apparent_schema: text.as_deref().and_then(apparent_schema),
            publishing: text.as_deref().filter(|text| text.contains("publish")).map(Box::from),
            mentions: text.map(|text| PATH.find_iter(&text).map(|path| path.as_str().into()).collect()),
        }
    }

    pub fn may_be(&self, schema: &str) -> bool {
        self.apparent_schema.as_ref().is_none_or(|apparent| apparent == schema || is_near_miss(apparent, schema))
    }

    pub fn may_publish(&self, channel: &str) -> bool {
        self.publishing.as_ref().is_some_and(|text| text.contains(channel))
    }

    pub fn may_refer_to(&self, reference: &str) -> bool {
        self.mentions.as_ref().is_none_or(|paths| paths.iter().any(|path| path == reference))
    }
}

fn apparent_schema(text: &str) -> Option<SmolStr> {
    let (_, rest) = text.split_once("$schema")?;
    let name = rest.trim_start_matches(['"', '\'', ':', ' ', '/']).split_inclusive(".yml").next()?;
    if !name.ends_with(".yml") || name.contains(char::is_whitespace) {
        return None;
    }
    Some(format_smolstr!("/{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_of_a_broken_file_is_guessed_from_its_text() {
        for (text, expected) in [
            ("$schema: /app-sre/app-1.yml\nname: [", Some("/app-sre/app-1.yml")),
            (r#"{"$schema": "app-sre/app-1.yml","#, Some("/app-sre/app-1.yml")),
            ("$schema: /app-sre/app-1\napp: {$ref: /app.yml", None),
            ("name: [", None),
        ] {
            assert_eq!(apparent_schema(text).as_deref(), expected, "{text}");
        }
    }
}
