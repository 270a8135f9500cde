//! Namespace selectors: the filters of Python's jsonpath-ng, which no JSONPath crate reads.
//!
//! ```text
//! selector = ["$."] "namespace" ("[*]" | "[?" tests "]")+
//! tests    = test ("&" test)*
//! test     = "(" tests ")" | path [operator literal]
//! ```

use std::{cmp::Ordering, sync::LazyLock};

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::{
    catalog::{Field, FromField},
    model::Finding,
};

const MAX_BYTES: usize = 2048;

/// All of its tests must hold.
pub struct Selector(Vec<Test>);

struct Test {
    path: Vec<String>,
    condition: Condition,
}

enum Condition {
    Present,
    /// The orderings of the value against the literal that pass. `None` stands for values of different types.
    Compares(&'static [Option<Ordering>], Value),
    Finds(Regex),
}

impl Selector {
    pub fn matches<E>(&self, value_at: impl Fn(&[String]) -> Result<Value, E>) -> Result<bool, E> {
        self.0.iter().try_fold(true, |holds, test| Ok(holds && test.condition.holds(&value_at(&test.path)?)))
    }

    fn parse(text: &str) -> Option<Self> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+\.\d+\b|[\w-]+|=~|[=!<>]=|\S"#;
            Regex::new(pattern).expect("the pattern is a constant")
        });
        let tokens: Vec<&str> = TOKEN.find_iter(text).map(|found| found.as_str()).collect();
        let (mut parser, mut tests) = (Parser(tokens.strip_prefix(&["$", "."]).unwrap_or(&tokens)), Vec::new());
        parser.take(&["namespace"])?;
        loop {
            if parser.take(&["[", "*", "]"]).is_none() {
                parser.take(&["[", "?"])?;
                parser.tests(&mut tests)?;
                parser.take(&["]"])?;
            }
            if parser.0.is_empty() {
                return Some(Self(tests));
            }
        }
    }
}

impl FromField<'_> for Selector {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        let text: &str = field.read()?;
        if text.len() > MAX_BYTES {
            return Err(field.invalid(&format!("is longer than the limit of {MAX_BYTES} bytes")));
        }
        Self::parse(text)
            .ok_or_else(|| field.mismatch(r#"a selector such as namespace[?@.cluster.name="prod" & @.labels.tier]"#))
    }
}

impl Condition {
    fn holds(&self, value: &Value) -> bool {
        match self {
            _ if value.is_null() => false,
            Self::Present => true,
            Self::Finds(pattern) => value.as_str().is_some_and(|text| pattern.is_match(text)),
            Self::Compares(passing, literal) => passing.contains(&match (value, literal) {
                (Value::String(text), Value::String(literal)) => Some(text.cmp(literal)),
                (Value::Bool(value), Value::Bool(literal)) => Some(value.cmp(literal)),
                // Against a number, jsonpath-ng reads text as one.
                _ => value
                    .as_f64()
                    .or_else(|| value.as_str()?.parse().ok())
                    .zip(literal.as_f64())
                    .and_then(|(value, literal)| value.partial_cmp(&literal)),
            }),
        }
    }
}

struct Parser<'t>(&'t [&'t str]);

impl<'t> Parser<'t> {
    fn take(&mut self, expected: &[&'t str]) -> Option<()> {
        self.0 = self.0.strip_prefix(expected)?;
        Some(())
    }

    /// With only `&`, parentheses change nothing, and just have to be balanced.
    fn tests(&mut self, tests: &mut Vec<Test>) -> Option<()> {
        let mut open = 0usize;
        loop {
            while self.take(&["("]).is_some() {
                open += 1;
            }
            tests.push(Test { path: self.path()?, condition: self.condition()? });
            while self.take(&[")"]).is_some() {
                open = open.checked_sub(1)?;
            }
            if self.take(&["&"]).is_none() {
                return (open == 0).then_some(());
            }
        }
    }

    fn path(&mut self) -> Option<Vec<String>> {
        let mut path = if self.take(&["@"]).is_some() { Vec::new() } else { vec![self.word()?] };
        loop {
            if self.take(&["."]).is_some() {
                path.push(self.word()?);
            } else if self.take(&["["]).is_some() {
                path.push(self.word()?);
                self.take(&["]"])?;
            } else {
                return Some(path);
            }
        }
    }

    fn condition(&mut self) -> Option<Condition> {
        use Ordering::{Equal, Greater, Less};
        let passing: &[_] = match self.0.first().copied() {
            Some("=" | "==") => &[Some(Equal)],
            Some("!=") => &[Some(Less), Some(Greater), None],
            Some("<") => &[Some(Less)],
            Some("<=") => &[Some(Less), Some(Equal)],
            Some(">") => &[Some(Greater)],
            Some(">=") => &[Some(Greater), Some(Equal)],
            _ if self.take(&["=~"]).is_some() => {
                return RegexBuilder::new(&self.word()?).size_limit(1 << 20).build().ok().map(Condition::Finds);
            }
            _ => return Some(Condition::Present),
        };
        self.0 = &self.0[1..];
        let plain = self
            .0
            .first()?
            .to_lowercase()
            .parse::<Value>()
            .ok()
            .filter(|value| value.is_number() || value.is_boolean());
        let word = self.word()?;
        Some(Condition::Compares(passing, plain.unwrap_or(word.into())))
    }

    /// A name or a number; or quoted text, in which a backslash stands for the character after it.
    fn word(&mut self) -> Option<String> {
        let token = *self.0.split_off_first()?;
        let Some(quoted) = token.strip_prefix(['"', '\'']) else {
            return token.contains(|char: char| char.is_alphanumeric() || char == '_').then(|| token.into());
        };
        let mut chars = quoted.strip_suffix(['"', '\''])?.chars();
        Some(
            std::iter::from_fn(|| chars.next().and_then(|char| if char == '\\' { chars.next() } else { Some(char) }))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn selects(selector: &str, namespace: &Value) -> Option<bool> {
        Selector::parse(selector)?
            .matches(|path| Ok::<_, ()>(path.iter().fold(namespace, |value, key| &value[key]).clone()))
            .ok()
    }

    #[test]
    fn the_dialect_is_that_of_jsonpath_ng() {
        let namespace =
            json!({"name": "shop-1", "labels": {"a.b/c": "x", "tier-of": "3"}, "cluster": {"internal": false}});
        for (test, expected) in [
            ("@.name='shop-1'", true),
            ("(@.name == \"shop-1\" & (labels))", true),
            ("@.name=~'^sh.p' & @.skupperSite", false),
            ("@.labels['a.b/c']=x & @.labels.\"a.b/c\"!='y'", true),
            ("@.labels.absent!='y'", false),
            ("@.labels.tier-of>2 & @.labels.tier-of='3'", true),
            ("@.cluster.internal=false][?@.cluster.internal", true),
        ] {
            assert_eq!(selects(&format!("namespace[?{test}]"), &namespace), Some(expected), "{test}");
        }
        assert_eq!(selects("$.namespace[*]", &namespace), Some(true));
        for bad in [
            "namespace",
            "cluster[*]",
            "namespace[?]",
            "namespace[?(a]",
            "namespace[?a|b]",
            "namespace[?a=~'(']",
            "namespace[?a='b]",
        ] {
            assert_eq!(selects(bad, &namespace), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn any_text_is_read_or_refused(rest in r#"([\[\]?()@.&=~!<'"\\ *]|a|1|ü){0,16}"#) {
            let namespace = json!({"a": 1});
            let (bare, rooted) = (format!("namespace[?{rest}]"), format!("$.namespace[?{rest}]"));
            prop_assert_eq!(selects(&bare, &namespace), selects(&rooted, &namespace));
        }

        #[test]
        fn quoted_text_survives_the_round_trip(key in "(?s).{1,9}", value in r#"(?s)(.|['"\\\]]){0,9}"#) {
            let quoted = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
            let selector = format!("namespace[?@[{}]={}]", quoted(&key), quoted(&value));
            prop_assert_eq!(selects(&selector, &json!({&key: value})), Some(true));
            prop_assert_eq!(selects(&selector, &json!({&key: format!("{value}x")})), Some(false));
        }
    }
}
