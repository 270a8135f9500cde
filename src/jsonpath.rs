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
    /// `.*`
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
}

impl Segment {
    /// Each child that it picks, after its key or position.
    fn children<'a>(&self, parent: &'a Value) -> Vec<(String, &'a Value)> {
        let all: Vec<(String, &Value)> = match (self, parent) {
            (Self::Field(name), _) => return Vec::from_iter(parent.get(name).map(|child| (name.clone(), child))),
            (Self::Index(_) | Self::Items(_), Value::Array(items)) => {
                items.iter().enumerate().map(|(position, item)| (position.to_string(), item)).collect()
            }
            (Self::EveryField | Self::Items(_), Value::Object(fields)) => {
                fields.iter().map(|(key, value)| (key.clone(), value)).collect()
            }
            _ => return Vec::new(),
        };
        let passes =
            |test: &Test, item| test.condition.holds(test.path.iter().fold(item, |value: &Value, key| &value[key]));
        match self {
            Self::Index(index) => {
                let position = if *index < 0 { all.len() as i64 + index } else { *index };
                Vec::from_iter(usize::try_from(position).ok().and_then(|position| all.into_iter().nth(position)))
            }
            Self::Items(tests) => {
                all.into_iter().filter(|(_, item)| tests.iter().all(|test| passes(test, item))).collect()
            }
            _ => all,
        }
    }
}

impl Path {
    /// The keys and positions that lead to each match.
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
        if parser.take(&["$"]).is_none() && tokens.first() != Some(&"[") {
            segments.push(parser.field()?);
        }
        while !parser.0.is_empty() {
            segments.push(if parser.take(&["."]).is_some() { parser.field()? } else { parser.brackets()? });
        }
        (text.len() <= MAX_BYTES).then_some(Self(segments))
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

    fn field(&mut self) -> Option<Segment> {
        self.take(&["*"]).map(|()| Segment::EveryField).or_else(|| self.word().map(Segment::Field))
    }

    fn brackets(&mut self) -> Option<Segment> {
        self.take(&["["])?;
        let mut tests = Vec::new();
        let segment = if self.take(&["?"]).is_some() {
            self.tests(&mut tests)?;
            Segment::Items(tests)
        } else if self.take(&["*"]).is_some() {
            Segment::Items(tests)
        } else {
            let index = self.0.first()?.parse().ok();
            let name = self.word()?;
            index.map_or(Segment::Field(name), Segment::Index)
        };
        self.take(&["]"]).map(|()| segment)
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
