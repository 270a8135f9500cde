//! Builds the tree from libyaml's events: anchors, merge keys, tags and limits.

use std::{
    borrow::Cow,
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{Event, EventData, Mark, Parser, ScalarStyle};
use smol_str::SmolStr;

use super::{Keys, MAX_DEPTH, MAX_VALUES, Node, SyntaxError, Value, line_at, scalar, spaces};

const STANDARD_TAG: &str = "tag:yaml.org,2002:";

#[derive(Clone, Copy, PartialEq)]
pub enum Documents {
    One,
    /// Manifests may have many documents. Charts often repeat a label, and the deploy lets the last one win.
    Many,
}

pub fn documents(text: &str, allowed: Documents) -> Result<Vec<Node>, SyntaxError> {
    refuse_control_characters(text)?;
    // libyaml-safer panics on a block scalar that ends the input without a line break.
    let ended = if text.ends_with('\n') { Cow::Borrowed(text) } else { Cow::Owned(format!("{text}\n")) };
    let mut parser = Parser::new();
    parser.set_input(ended.as_bytes());
    Composer { parser, text, allowed, anchors: HashMap::new(), values: 0, deepest: 0, line: 1 }.documents()
}

/// libyaml refuses these too, but gives no line.
fn refuse_control_characters(text: &str) -> Result<(), SyntaxError> {
    let is_forbidden = |char: char| match char {
        '\t' | '\n' | '\r' | '\u{85}' => false,
        _ => char.is_control() || matches!(char, '\u{fffe}' | '\u{ffff}'),
    };
    match text.char_indices().find(|(_, char)| is_forbidden(*char)) {
        None => Ok(()),
        Some((offset, char)) => {
            let cause = format!("the control character U+{:04X} is not allowed", u32::from(char));
            Err(SyntaxError::new(line_at(text.as_bytes(), offset), cause).cure("remove it, and save the file as UTF-8"))
        }
    }
}

struct Anchored {
    value: Value,
    /// A scalar's text is kept in case the alias is used as a key.
    written: Option<SmolStr>,
    values: usize,
    height: usize,
}

struct Composer<'a> {
    parser: Parser<&'a [u8]>,
    text: &'a str,
    allowed: Documents,
    /// An anchor's value is `None` while its own node is still being read.
    anchors: HashMap<String, Option<Anchored>>,
    /// How many values there would be with every alias unfolded.
    values: usize,
    deepest: usize,
    line: u32,
}

impl Composer<'_> {
    fn documents(mut self) -> Result<Vec<Node>, SyntaxError> {
        let mut found = Vec::new();
        loop {
            let event = self.next()?;
            match &event.data {
                EventData::StreamEnd => return Ok(found),
                EventData::StreamStart { .. } | EventData::DocumentStart { .. } | EventData::DocumentEnd { .. } => {}
                EventData::Scalar { value, style: ScalarStyle::Plain, .. } if value.is_empty() => {}
                _ if self.allowed == Documents::One && !found.is_empty() => {
                    let error = SyntaxError::new(self.line, "a second document starts here");
                    return Err(error.cure("give each document a file of its own"));
                }
                _ => found.push(self.node(event, 0)?),
            }
        }
    }

    fn next(&mut self) -> Result<Event, SyntaxError> {
        // libyaml-safer panics on a tag with no value, as in `[!a, b]`.
        let parsed = catch_unwind(AssertUnwindSafe(|| self.parser.parse()))
            .map_err(|_| SyntaxError::new(self.line, "the YAML cannot be read from here on; look for a stray `!`"))?;
        let event = parsed.map_err(|error| self.explain(&error))?;
        self.line = line_of(event.start_mark);
        match &event.data {
            // A manifest is read as its deploy would read it.
            EventData::Scalar { value, style: ScalarStyle::Plain, .. }
                if self.allowed == Documents::One
                    && let Some(error) = spaces::misplaced(value, self.line) =>
            {
                Err(error)
            }
            _ => Ok(event),
        }
    }

    fn explain(&self, error: &libyaml_safer::Error) -> SyntaxError {
        let mark = error.problem_mark().unwrap_or_default();
        let last_line = self.text.lines().count().max(1) as u32;
        let line = line_of(mark).min(last_line);
        let written = self.text.lines().nth(line as usize - 1).unwrap_or_default();
        if written.trim_start_matches(' ').starts_with('\t') {
            return SyntaxError::new(line, "a tab is used as indentation").cure("indent with spaces");
        }
        // The parser may stumble some lines after the one that it has misread.
        let lines = (1..=line).zip(self.text.lines()).skip(self.line.saturating_sub(1) as usize);
        let misplaced = lines.filter_map(|(number, text)| spaces::misplaced(text, number)).next();
        if let Some(error) = misplaced.or_else(|| spaces::anywhere(written, line)) {
            return error;
        }
        match error.context().zip(error.context_mark()) {
            Some((context, start)) => {
                SyntaxError::new(line, format!("{}, {context} that starts on line {}", error.problem(), line_of(start)))
            }
            None => SyntaxError::new(line, error.problem()),
        }
    }

    /// `depth` is the number of collections around the node.
    fn node(&mut self, event: Event, depth: usize) -> Result<Node, SyntaxError> {
        let line = line_of(event.start_mark);
        let value = match event.data {
            EventData::Alias { anchor } => {
                let Anchored { value, values, height, .. } = self.anchored(&anchor)?;
                let value = value.clone();
                let values = *values;
                let height = *height;
                self.count(values, depth + height)?;
                value
            }
            EventData::Scalar { anchor, tag, mut value, style, .. } => {
                let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
                if is_block && self.ends_on_added_line_break(event.end_mark, &value) {
                    value.pop();
                }
                self.count(1, depth)?;
                let resolved = self.scalar(&value, style, tag.as_deref())?;
                if let Some(name) = anchor {
                    let anchored =
                        Anchored { value: resolved.clone(), written: Some(value.into()), values: 1, height: 0 };
                    self.anchors.insert(name, Some(anchored));
                }
                resolved
            }
            EventData::SequenceStart { anchor, tag, .. } => {
                self.require_tag(tag.as_deref(), &["seq", "omap", "pairs"])?;
                self.collection(anchor, depth, Self::list)?
            }
            EventData::MappingStart { anchor, tag, .. } => {
                self.require_tag(tag.as_deref(), &["map", "set"])?;
                self.collection(anchor, depth, Self::map)?
            }
            _ => return Err(SyntaxError::new(line, "a value is missing")),
        };
        Ok(Node { line, key_line: line, value })
    }

    fn ends_on_added_line_break(&self, end: Mark, block: &str) -> bool {
        let last_line = || self.text.rsplit('\n').next().unwrap_or_default();
        end.index > self.text.len() as u64 && block.ends_with('\n') && !last_line().trim().is_empty()
    }

    fn collection(
        &mut self,
        anchor: Option<String>,
        depth: usize,
        read: fn(&mut Self, usize) -> Result<Value, SyntaxError>,
    ) -> Result<Value, SyntaxError> {
        let values_before = self.values;
        let deepest_before = std::mem::take(&mut self.deepest);
        self.count(1, depth + 1)?;
        if let Some(name) = &anchor {
            self.anchors.insert(name.clone(), None);
        }
        let value = read(self, depth + 1)?;
        if let Some(name) = anchor {
            let values = self.values - values_before;
            let height = self.deepest - depth;
            self.anchors.insert(name, Some(Anchored { value: value.clone(), written: None, values, height }));
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn list(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event { data: EventData::SequenceEnd, .. } => return Ok(Value::List(items.into())),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut entries = Vec::new();
        let mut keys = Keys::default();
        let mut merged = None;
        loop {
            let event = self.next()?;
            let is_merge = match &event.data {
                EventData::MappingEnd => break,
                EventData::Scalar { value, style: ScalarStyle::Plain, tag: None, .. } => value == "<<",
                _ => false,
            };
            let key = self.key(event, depth)?;
            let claimed = keys.claim(&key, self.line);
            let may_repeat = !is_merge && self.allowed == Documents::Many;
            if !may_repeat {
                claimed?;
            }
            let key_line = self.line;
            let event = self.next()?;
            let node = Node { key_line, ..self.node(event, depth)? };
            if is_merge {
                merged = Some(node);
            } else {
                entries.push((key, node));
            }
        }
        let sources = match &merged {
            Some(Node { value: Value::List(sources), .. }) => sources,
            other => other.as_slice(),
        };
        for source in sources {
            let Value::Map(inherited) = &source.value else {
                return Err(SyntaxError::new(source.line, "`<<` can only merge a mapping or a list of mappings"));
            };
            entries.extend(inherited.iter().filter(|(key, _)| keys.insert(key)).cloned());
        }
        Ok(Value::Map(entries.into()))
    }

    fn key(&mut self, event: Event, depth: usize) -> Result<SmolStr, SyntaxError> {
        let written = match &event.data {
            EventData::Scalar { value, anchor: None, tag: None, .. } => return Ok(value.into()),
            EventData::Scalar { value, .. } => Some(value.into()),
            EventData::Alias { anchor } => self.anchored(anchor)?.written.clone(),
            _ => None,
        };
        let key = written.ok_or_else(|| {
            SyntaxError::new(self.line, "a list or mapping is used as a key")
                .cure("put text that starts with `{` or `[` in quotes")
        })?;
        // The key is also read as a node, for its anchor, its tag and the limits.
        self.node(event, depth)?;
        Ok(key)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&str>) -> Result<Value, SyntaxError> {
        let Some(tag) = tag.filter(|tag| *tag != "!") else {
            return Ok(if style == ScalarStyle::Plain { scalar::resolve(text) } else { Value::Text(text.into()) });
        };
        match (tag.strip_prefix(STANDARD_TAG), scalar::resolve(text)) {
            (Some("str" | "timestamp" | "binary"), _) => Ok(Value::Text(text.into())),
            (Some("float"), Value::Int(whole)) => Ok(Value::Float(whole as f64)),
            (Some("null"), value @ Value::Null)
            | (Some("bool"), value @ Value::Bool(_))
            | (Some("int"), value @ Value::Int(_))
            | (Some("float"), value @ Value::Float(_)) => Ok(value),
            _ => Err(self.bad_tag(tag)),
        }
    }

    fn require_tag(&self, tag: Option<&str>, standard: &[&str]) -> Result<(), SyntaxError> {
        match tag {
            Some(tag) if tag != "!" && tag.strip_prefix(STANDARD_TAG).is_none_or(|name| !standard.contains(&name)) => {
                Err(self.bad_tag(tag))
            }
            _ => Ok(()),
        }
    }

    fn bad_tag(&self, tag: &str) -> SyntaxError {
        let cause = format!("the tag `{}` is unknown, or does not fit its value", tag.replace(STANDARD_TAG, "!!"));
        SyntaxError::new(self.line, cause).cure("put text that starts with `!` in quotes")
    }

    fn anchored(&self, name: &str) -> Result<&Anchored, SyntaxError> {
        match self.anchors.get(name) {
            Some(Some(anchored)) => Ok(anchored),
            Some(None) => Err(SyntaxError::new(self.line, format!("the alias `*{name}` is inside its own anchor"))),
            None => Err(SyntaxError::new(self.line, format!("the alias `*{name}` has no anchor above it"))),
        }
    }

    fn count(&mut self, values: usize, depth: usize) -> Result<(), SyntaxError> {
        self.values += values;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            Err(SyntaxError::too_deep(self.line))
        } else if self.values > MAX_VALUES {
            Err(SyntaxError::too_many_values(self.line))
        } else {
            Ok(())
        }
    }
}

fn line_of(mark: Mark) -> u32 {
    mark.line as u32 + 1
}
