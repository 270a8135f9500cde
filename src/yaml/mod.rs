//! Text to a compact tree with line numbers: YAML 1.1 as PyYAML reads it, and JSON.

mod compose;
mod json;
mod scalar;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use smol_str::SmolStr;

const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 1_000_000;

/// A value and the line where it starts. Cloning is cheap, so aliases share their anchor's tree.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub line: u32,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(SmolStr),
    List(Arc<[Node]>),
    Map(Arc<[(SmolStr, Node)]>),
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(entries) => entries.iter().find(|(name, _)| name == key).map(|(_, node)| node),
            _ => None,
        }
    }

    /// This node and all below it, in no order.
    pub fn descendants(&self) -> impl Iterator<Item = &Node> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            match &node.value {
                Value::List(items) => unvisited.extend(items.iter()),
                Value::Map(entries) => unvisited.extend(entries.iter().map(|(_, node)| node)),
                _ => {}
            }
            Some(node)
        })
    }

    pub fn as_text(&self) -> Option<&SmolStr> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    pub line: u32,
    pub cause: String,
    pub cure: Option<&'static str>,
}

impl SyntaxError {
    fn new(line: u32, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), cure: None }
    }

    fn cure(self, cure: &'static str) -> Self {
        Self { cure: Some(cure), ..self }
    }

    fn too_deep(line: u32) -> Self {
        Self::new(line, format!("nesting is deeper than the limit of {MAX_DEPTH}"))
    }

    fn too_many_values(line: u32) -> Self {
        Self::new(line, format!("the file unfolds into more than the limit of {MAX_VALUES} values"))
    }
}

#[derive(Clone, Copy)]
pub enum Syntax {
    Yaml,
    Json,
}

/// Reads a file that holds one document. `None` means that it holds nothing.
pub fn parse(bytes: &[u8], syntax: Syntax) -> Result<Option<Node>, SyntaxError> {
    let text = str::from_utf8(bytes).map_err(|error| {
        SyntaxError::new(line_at(bytes, error.valid_up_to()), "the file is not UTF-8").cure("save it as UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}');
    match syntax {
        Syntax::Yaml => compose::document(text),
        Syntax::Json => json::document(text),
    }
}

fn line_at(bytes: &[u8], offset: usize) -> u32 {
    bytes[..offset].iter().filter(|byte| **byte == b'\n').count() as u32 + 1
}

/// The keys of one mapping so far.
#[derive(Default)]
struct Keys(HashSet<SmolStr>);

impl Keys {
    fn claim(&mut self, key: &SmolStr, line: u32) -> Result<(), SyntaxError> {
        if self.0.insert(key.clone()) {
            return Ok(());
        }
        let error = SyntaxError::new(line, format!("the key `{key}` is written twice in one mapping"));
        Err(error.cure("join the two, or remove one"))
    }
}
