//! The paths and filters of Python's jsonpath-ng, which no JSONPath crate reads.
//!
//! ```text
//! path    = ["$"] ("." (name | "*") | "[" (name | index | "*" | "?" tests) "]")+
//! tests   = test ("&" test)*
//! test    = "(" tests ")" | field [operator literal]
//! ```

use std::{cmp::Ordering, sync::LazyLock};

use regex::{Regex, RegexBuilder};
use serde_json::Value;

pub const MAX_BYTES: usize = 2048;

pub struct Path(pub Vec<Segment>);

pub enum Segment {
    Field(String),
    Index(i64),
    /// This segment is written as `.*`.
    EveryField,
    /// The items for which all tests hold. `[*]` has none.
    Items(Vec<Test>),
}

pub struct Test {
    path: Vec<String>,
    condition: Condition,
}

enum Condition {
    Present,
    /// The orderings of the value against the literal that pass. `None` stands for values of different types.
    Compares(&'static [Option<Ordering>], Value),
    Finds(Regex),
}

impl Test {
    pub fn holds<E>(&self, value_at: impl Fn(&[String]) -> Result<Value, E>) -> Result<bool, E> {
        Ok(self.condition.holds(&value_at(&self.path)?))
    }

    fn is_passed_by(&self, item: &Value) -> bool {
        self.condition.holds(self.path.iter().fold(item, |value, key| &value[key]))
    }
}

impl Segment {
    /// Lists each child that the segment picks, with its key or position.
    fn children<'a>(&self, parent: &'a Value) -> Vec<(String, &'a Value)> {
        match self {
            Self::Field(name) => Vec::from_iter(parent.get(name).map(|child| (name.clone(), child))),
            Self::Index(index) => Vec::from_iter(item_at(parent, *index)),
            Self::EveryField if parent.is_object() => all_children(parent),
            Self::EveryField => Vec::new(),
            Self::Items(tests) => {
                let mut children = all_children(parent);
                children.retain(|(_, child)| tests.iter().all(|test| test.is_passed_by(child)));
                children
            }
        }
    }
}

fn all_children(parent: &Value) -> Vec<(String, &Value)> {
    match parent {
        Value::Array(items) => items.iter().enumerate().map(|(position, item)| (position.to_string(), item)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), value)).collect(),
        _ => Vec::new(),
    }
}

/// A negative index counts from the end.
fn item_at(list: &Value, index: i64) -> Option<(String, &Value)> {
    let items = list.as_array()?;
    let position = if index < 0 { items.len() as i64 + index } else { index };
    let position = usize::try_from(position).ok()?;
    Some((position.to_string(), items.get(position)?))
}

impl Path {
    /// Finds each match, as the keys and positions that lead to it.
    pub fn find(&self, root: &Value) -> Vec<Vec<String>> {
        let mut found = vec![(Vec::new(), root)];
        for segment in &self.0 {
            let below = found.iter().flat_map(|(way, parent)| {
                segment.children(parent).into_iter().map(|(key, child)| ([&way[..], &[key]].concat(), child))
            });
            found = below.collect();
        }
        found.into_iter().map(|(way, _)| way).collect()
    }

    pub fn parse(text: &str) -> Option<Self> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+\.\d+\b|[\w-]+|=~|[=!<>]=|\S"#;
            Regex::new(pattern).expect("the pattern is a constant")
        });
        let tokens: Vec<&str> = TOKEN.find_iter(text).map(|found| found.as_str()).collect();
        let mut parser = Parser(&tokens);
        let mut segments = Vec::new();
        if !parser.skip("$") && tokens.first() != Some(&"[") {
            segments.push(parser.field()?);
        }
        while !parser.0.is_empty() {
            segments.push(if parser.skip(".") { parser.field()? } else { parser.brackets()? });
        }
        (text.len() <= MAX_BYTES).then_some(Self(segments))
    }
}

impl Condition {
    fn holds(&self, value: &Value) -> bool {
        if value.is_null() {
            return false;
        }
        match self {
            Self::Present => true,
            Self::Finds(pattern) => value.as_str().is_some_and(|text| pattern.is_match(text)),
            Self::Compares(passing, literal) => passing.contains(&compare(value, literal)),
        }
    }
}

fn compare(value: &Value, literal: &Value) -> Option<Ordering> {
    match (value, literal) {
        (Value::String(text), Value::String(literal)) => Some(text.cmp(literal)),
        (Value::Bool(value), Value::Bool(literal)) => Some(value.cmp(literal)),
        // Against a number, jsonpath-ng reads text as one.
        (Value::String(text), _) => text.parse::<f64>().ok()?.partial_cmp(&literal.as_f64()?),
        _ => value.as_f64()?.partial_cmp(&literal.as_f64()?),
    }
}

struct Parser<'t>(&'t [&'t str]);

impl<'t> Parser<'t> {
    /// Moves past the next token if it is `expected`, and says whether it was.
    fn skip(&mut self, expected: &str) -> bool {
        let is_next = self.0.first().is_some_and(|token| *token == expected);
        if is_next {
            self.0 = &self.0[1..];
        }
        is_next
    }

    fn require(&mut self, expected: &str) -> Option<()> {
        self.skip(expected).then_some(())
    }

    fn field(&mut self) -> Option<Segment> {
        if self.skip("*") { Some(Segment::EveryField) } else { self.word().map(Segment::Field) }
    }

    fn brackets(&mut self) -> Option<Segment> {
        self.require("[")?;
        let mut tests = Vec::new();
        let segment = if self.skip("?") {
            self.tests(&mut tests)?;
            Segment::Items(tests)
        } else if self.skip("*") {
            Segment::Items(tests)
        } else {
            let index = self.0.first()?.parse().ok();
            let name = self.word()?;
            index.map_or(Segment::Field(name), Segment::Index)
        };
        self.require("]")?;
        Some(segment)
    }

    /// With only `&`, parentheses change nothing, and just have to be balanced.
    fn tests(&mut self, tests: &mut Vec<Test>) -> Option<()> {
        let mut open = 0usize;
        loop {
            while self.skip("(") {
                open += 1;
            }
            tests.push(Test { path: self.path()?, condition: self.condition()? });
            while self.skip(")") {
                open = open.checked_sub(1)?;
            }
            if !self.skip("&") {
                return (open == 0).then_some(());
            }
        }
    }

    fn path(&mut self) -> Option<Vec<String>> {
        let mut path = if self.skip("@") { Vec::new() } else { vec![self.word()?] };
        loop {
            if self.skip(".") {
                path.push(self.word()?);
            } else if self.skip("[") {
                path.push(self.word()?);
                self.require("]")?;
            } else {
                return Some(path);
            }
        }
    }

    fn condition(&mut self) -> Option<Condition> {
        use Ordering::{Equal, Greater, Less};
        if self.skip("=~") {
            return RegexBuilder::new(&self.word()?).size_limit(1 << 20).build().ok().map(Condition::Finds);
        }
        let passing: &[_] = match self.0.first().copied() {
            Some("=" | "==") => &[Some(Equal)],
            Some("!=") => &[Some(Less), Some(Greater), None],
            Some("<") => &[Some(Less)],
            Some("<=") => &[Some(Less), Some(Equal)],
            Some(">") => &[Some(Greater)],
            Some(">=") => &[Some(Greater), Some(Equal)],
            _ => return Some(Condition::Present),
        };
        self.0 = &self.0[1..];
        Some(Condition::Compares(passing, self.literal()?))
    }

    /// A literal is a number or a boolean if it is written as one, in any case. Otherwise it is text.
    fn literal(&mut self) -> Option<Value> {
        let parsed = self.0.first()?.to_lowercase().parse::<Value>();
        let word = self.word()?;
        match parsed {
            Ok(value) if value.is_number() || value.is_boolean() => Some(value),
            _ => Some(word.into()),
        }
    }

    /// A word is a name, a number, or quoted text. In quotes, a backslash stands for the character after it.
    fn word(&mut self) -> Option<String> {
        let token = *self.0.split_off_first()?;
        let Some(quoted) = token.strip_prefix(['"', '\'']) else {
            return token.contains(|char: char| char.is_alphanumeric() || char == '_').then(|| token.into());
        };
        let mut chars = quoted.strip_suffix(['"', '\''])?.chars();
        let mut text = String::new();
        while let Some(char) = chars.next() {
            if char == '\\' {
                text.extend(chars.next());
            } else {
                text.push(char);
            }
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_finds_the_way_to_each_match() {
        let root = json!({"ports": [{"name": "web", "port": 80}, {"name": "tls", "port": "443"}]});
        for (path, expected) in [
            ("ports[0].name", "ports/0/name"),
            ("$.ports[-1]", "ports/1"),
            ("ports[-3]", ""),
            ("ports[*].port", "ports/0/port ports/1/port"),
            ("*", "ports"),
            ("ports.*", ""),
            ("ports[?(@.name == 'web')]", "ports/0"),
            ("ports[?port > 100]", "ports/1"),
            ("ports[?name =~ '^t' & port]", "ports/1"),
            ("ports[?absent != 1]", ""),
        ] {
            let found = Path::parse(path).unwrap().find(&root);
            assert_eq!(Vec::from_iter(found.iter().map(|way| way.join("/"))).join(" "), expected, "{path}");
        }
        for malformed in ["ports[", "ports..name", "ports[?(name]"] {
            assert!(Path::parse(malformed).is_none(), "{malformed}");
        }
    }
}
