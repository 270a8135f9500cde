//! Parses text into a compact tree with line numbers: YAML 1.1 as PyYAML reads it, and JSON.

mod compose;
mod json;
mod packed;
mod scalar;
mod spaces;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use compose::Documents;
pub use packed::{NodeRef, Packed, ValueRef};
use smol_str::SmolStr;

const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 1_000_000;

/// A value and the line where it starts. Cloning is cheap, so aliases share their anchor's tree.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub line: u32,
    /// The line of the value's key, or its own line if it has no key.
    pub key_line: u32,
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
    /// See [`NodeRef::to_json`].
    pub fn to_json(&self, room: &mut usize) -> Option<serde_json::Value> {
        Packed::new(self).root().to_json(room)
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

impl Syntax {
    pub fn of(path: &str) -> Self {
        if path.ends_with(".json") { Self::Json } else { Self::Yaml }
    }
}

/// Reads a file that holds one document. `None` means that it holds nothing.
pub fn parse(bytes: &[u8], syntax: Syntax) -> Result<Option<Node>, SyntaxError> {
    match syntax {
        Syntax::Yaml => compose::documents(text(bytes)?, Documents::One).map(|mut found| found.pop()),
        Syntax::Json => json::document(text(bytes)?),
    }
}

/// Reads every document of a file, and passes over the empty ones.
pub fn parse_all(bytes: &[u8], syntax: Syntax) -> Result<Vec<Node>, SyntaxError> {
    match syntax {
        Syntax::Yaml => compose::documents(text(bytes)?, Documents::Many),
        Syntax::Json => parse(bytes, syntax).map(Vec::from_iter),
    }
}

fn text(bytes: &[u8]) -> Result<&str, SyntaxError> {
    let text = str::from_utf8(bytes).map_err(|error| {
        SyntaxError::new(line_at(bytes, error.valid_up_to()), "the file is not UTF-8").cure("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

fn line_at(bytes: &[u8], offset: usize) -> u32 {
    bytes[..offset].iter().filter(|byte| **byte == b'\n').count() as u32 + 1
}

/// The keys of one mapping so far. Most mappings are small, and for those a search is quicker than hashing.
#[derive(Default)]
struct Keys {
    first: Vec<SmolStr>,
    further: HashSet<SmolStr>,
}

impl Keys {
    /// Returns whether the key is new.
    fn insert(&mut self, key: &SmolStr) -> bool {
        const MAX_SEARCHED: usize = 32;
        if self.first.contains(key) {
            return false;
        }
        if self.first.len() == MAX_SEARCHED {
            return self.further.insert(key.clone());
        }
        self.first.push(key.clone());
        true
    }

    fn claim(&mut self, key: &SmolStr, line: u32) -> Result<(), SyntaxError> {
        if self.insert(key) {
            return Ok(());
        }
        let error = SyntaxError::new(line, format!("the key `{key}` is written twice in one mapping"));
        Err(error.cure("join the two, or remove one"))
    }
}
