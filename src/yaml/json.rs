//! Builds the tree from JSON. serde_json parses; where each raw slice lies in the text gives its line.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{Keys, MAX_DEPTH, MAX_VALUES, Node, SyntaxError, Value};

pub fn document(text: &str) -> Result<Option<Node>, SyntaxError> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let root = decode(text, 1)?;
    let line_starts = text.match_indices('\n').map(|(offset, _)| text.as_ptr().addr() + offset + 1).collect();
    Reader { line_starts, values: 0 }.node(root, 0).map(Some)
}

fn decode<'a, T: Deserialize<'a>>(text: &'a str, first_line: u32) -> Result<T, SyntaxError> {
    serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        SyntaxError::new(first_line + error.line().saturating_sub(1) as u32, format!("bad JSON: {cause}"))
    })
}

struct Reader {
    /// The address of every line but the first.
    line_starts: Vec<usize>,
    values: usize,
}

impl Reader {
    fn line(&self, raw: &RawValue) -> u32 {
        self.line_starts.partition_point(|start| *start <= raw.get().as_ptr().addr()) as u32 + 1
    }

    fn node(&mut self, raw: &RawValue, depth: usize) -> Result<Node, SyntaxError> {
        let text = raw.get();
        let line = self.line(raw);
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(SyntaxError::too_many_values(line));
        }
        let value = match text.bytes().next() {
            Some(b'[' | b'{') if depth == MAX_DEPTH => return Err(SyntaxError::too_deep(line)),
            Some(b'[') => {
                let items: Vec<&RawValue> = decode(text, line)?;
                Value::List(items.into_iter().map(|item| self.node(item, depth + 1)).collect::<Result<_, _>>()?)
            }
            Some(b'{') => self.map(decode(text, line)?, depth + 1)?,
            Some(b'"') => Value::Text(decode(text, line)?),
            Some(b't' | b'f') => Value::Bool(text == "true"),
            Some(b'n') => Value::Null,
            _ => text.parse().map(Value::Int).or_else(|_| decode(text, line).map(Value::Float))?,
        };
        Ok(Node { line, key_line: line, value })
    }

    fn map(&mut self, Entries(written): Entries<'_>, depth: usize) -> Result<Value, SyntaxError> {
        let mut keys = Keys::default();
        let entries = written.into_iter().map(|(key, value)| {
            let line = self.line(key);
            let key: SmolStr = decode(key.get(), line)?;
            keys.claim(&key, line)?;
            Ok((key, Node { key_line: line, ..self.node(value, depth)? }))
        });
        entries.collect::<Result<_, _>>().map(Value::Map)
    }
}

/// An object's entries as written, repeated keys included.
#[derive(Default)]
struct Entries<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Entries<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
