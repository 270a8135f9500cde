//! A parsed file in one string, which is read in place. It takes a quarter of the memory of a tree of [`Node`]s.
//!
//! ```text
//! node   = piece(key) number(line) number(line of the key) piece(value)
//! value  = a tag, and then the text, a number, or the nodes of the collection
//! piece  = number(2 * length) and the text, or number(2 * position + 1) for a text in `shared`
//! number = ASCII characters of six bits each, the lowest first; all but the last have the bit MORE
//! ```

use std::{collections::HashMap, sync::Arc};

use super::{Node, Value};

const DIGIT_BITS: u32 = 6;
const MORE: u8 = 1 << DIGIT_BITS;
/// A longer text is stored once, however many aliases repeat it.
const MAX_REPEATED_BYTES: usize = 64;

const NULL: char = 'n';
const FALSE: char = 'f';
const TRUE: char = 't';
const INT: char = 'i';
const FLOAT: char = 'r';
const TEXT: char = 's';
const LIST: char = 'l';
const MAP: char = 'm';

#[derive(Debug, PartialEq)]
pub struct Packed {
    root: Box<str>,
    /// Aliases are not unfolded, since a small file could then fill the memory.
    shared: Box<[Box<str>]>,
}

impl Packed {
    pub fn new(root: &Node) -> Self {
        let mut packer = Packer::default();
        packer.node("", root);
        Self { root: packer.text.as_str().into(), shared: packer.shared.into() }
    }

    pub fn root(&self) -> NodeRef<'_> {
        Children { text: &self.root, position: 0, shared: &self.shared }.take_node().1
    }

    /// Returns true only if both are mappings that differ in no more than the value of `key`, line numbers included.
    pub fn is_same_but_for(&self, key: &str, other: &Self) -> bool {
        let (ValueRef::Map(own), ValueRef::Map(theirs)) = (self.root().value(), other.root().value()) else {
            return false;
        };
        fn compared<'a>((name, node): (&'a str, NodeRef<'a>), key: &str) -> (&'a str, u32, u32, &'a str) {
            (name, node.key_line, node.line, if name == key { "" } else { node.value })
        }
        self.shared == other.shared
            && own.map(|entry| compared(entry, key)).eq(theirs.map(|entry| compared(entry, key)))
    }
}

/// A value of a [`Packed`] file, and the line where it starts.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    pub line: u32,
    /// The line of its key, or else its own.
    pub key_line: u32,
    value: &'a str,
    shared: &'a [Box<str>],
}

pub enum ValueRef<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    List(Children<'a>),
    Map(Children<'a>),
}

impl<'a> NodeRef<'a> {
    #[inline]
    pub fn value(self) -> ValueRef<'a> {
        let mut content = Children { text: self.value, position: 1, shared: self.shared };
        match char::from(self.value.as_bytes()[0]) {
            TEXT => ValueRef::Text(&self.value[1..]),
            MAP => ValueRef::Map(content),
            LIST => ValueRef::List(content),
            INT => ValueRef::Int(content.take_number().cast_signed()),
            FLOAT => ValueRef::Float(f64::from_bits(content.take_number())),
            TRUE => ValueRef::Bool(true),
            FALSE => ValueRef::Bool(false),
            _ => ValueRef::Null,
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self.value(), ValueRef::Null)
    }

    pub fn as_text(self) -> Option<&'a str> {
        match self.value() {
            ValueRef::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let ValueRef::Map(mut entries) = self.value() else { return None };
        entries.find(|(name, _)| *name == key).map(|(_, node)| node)
    }

    /// Yields this node and all below it, in no order.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            if let ValueRef::List(children) | ValueRef::Map(children) = node.value() {
                unvisited.extend(children.map(|(_, child)| child));
            }
            Some(node)
        })
    }

    /// Takes the size of the result from `room`, and returns `None` if the aliases unfold into more than that.
    pub fn to_json(self, room: &mut usize) -> Option<serde_json::Value> {
        fn copy(text: &str, room: &mut usize) -> Option<String> {
            *room = room.checked_sub(text.len())?;
            Some(text.into())
        }

        // Every value takes this much memory, whatever it holds.
        *room = room.checked_sub(size_of::<serde_json::Value>())?;
        Some(match self.value() {
            ValueRef::Null => serde_json::Value::Null,
            ValueRef::Bool(value) => value.into(),
            ValueRef::Int(value) => value.into(),
            ValueRef::Float(value) => value.into(),
            ValueRef::Text(text) => copy(text, room)?.into(),
            ValueRef::List(items) => items.map(|(_, item)| item.to_json(room)).collect::<Option<_>>()?,
            ValueRef::Map(entries) => {
                entries.map(|(key, node)| Some((copy(key, room)?, node.to_json(room)?))).collect::<Option<_>>()?
            }
        })
    }
}

/// The nodes of a collection, each with its key. The items of a list have an empty key.
#[derive(Clone)]
pub struct Children<'a> {
    text: &'a str,
    position: usize,
    shared: &'a [Box<str>],
}

impl<'a> Iterator for Children<'a> {
    type Item = (&'a str, NodeRef<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        (self.position < self.text.len()).then(|| self.take_node())
    }
}

/// Only the [`Packer`] writes what these read, so every length and position is in range. Looking up a key is
/// the hottest loop of a check, which is why they are inlined.
impl<'a> Children<'a> {
    #[inline(always)]
    fn take_node(&mut self) -> (&'a str, NodeRef<'a>) {
        let key = self.take_piece();
        let line = self.take_number() as u32;
        let key_line = self.take_number() as u32;
        let value = self.take_piece();
        (key, NodeRef { line, key_line, value, shared: self.shared })
    }

    #[inline(always)]
    fn take_piece(&mut self) -> &'a str {
        let header = self.take_number() as usize;
        if header % 2 == 1 {
            return &self.shared[header / 2];
        }
        let start = self.position;
        self.position += header / 2;
        &self.text[start..self.position]
    }

    #[inline(always)]
    fn take_number(&mut self) -> u64 {
        let mut number = 0;
        let mut shift = 0;
        loop {
            let digit = self.text.as_bytes()[self.position];
            self.position += 1;
            number |= u64::from(digit % MORE) << shift;
            if digit < MORE {
                return number;
            }
            shift += DIGIT_BITS;
        }
    }
}

/// Where the content of a key or value lies in the tree. An alias has the same place as its anchor.
///
/// A text's address includes its length, since all texts of white space are slices of one static text.
#[derive(PartialEq, Eq, Hash)]
enum Address {
    Key(*const str),
    Text(*const str),
    Collection(*const ()),
}

#[derive(Default)]
struct Packer {
    text: String,
    shared: Vec<Box<str>>,
    positions: HashMap<Address, usize>,
}

impl Packer {
    fn node(&mut self, key: &str, node: &Node) {
        let address = (key.len() > MAX_REPEATED_BYTES).then_some(Address::Key(key));
        self.piece(address, |packer| packer.text.push_str(key));
        self.text.extend(digits(node.line.into()));
        self.text.extend(digits(node.key_line.into()));
        self.piece(shared_address(&node.value), |packer| packer.value(&node.value));
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.text.push(NULL),
            Value::Bool(true) => self.text.push(TRUE),
            Value::Bool(false) => self.text.push(FALSE),
            Value::Int(number) => self.text.extend([INT].into_iter().chain(digits(number.cast_unsigned()))),
            Value::Float(number) => self.text.extend([FLOAT].into_iter().chain(digits(number.to_bits()))),
            Value::Text(text) => {
                self.text.push(TEXT);
                self.text.push_str(text);
            }
            Value::List(items) => {
                self.text.push(LIST);
                items.iter().for_each(|item| self.node("", item));
            }
            Value::Map(entries) => {
                self.text.push(MAP);
                entries.iter().for_each(|(key, node)| self.node(key, node));
            }
        }
    }

    /// A piece that has an `address` goes to `shared`, and is written only the first time.
    fn piece(&mut self, address: Option<Address>, write: impl FnOnce(&mut Self)) {
        let start = self.text.len();
        let Some(address) = address else {
            write(self);
            let length = self.text.len() - start;
            for (offset, digit) in digits(2 * length as u64).enumerate() {
                self.text.insert(start + offset, digit);
            }
            return;
        };
        let position = self.positions.get(&address).copied().unwrap_or_else(|| {
            write(self);
            self.shared.push(self.text.split_off(start).into());
            self.shared.len() - 1
        });
        self.positions.insert(address, position);
        self.text.extend(digits(2 * position as u64 + 1));
    }
}

/// Returns the address of a value that may be repeated and is not small.
fn shared_address(value: &Value) -> Option<Address> {
    match value {
        Value::Text(text) if text.len() > MAX_REPEATED_BYTES => Some(Address::Text(text.as_str())),
        Value::List(items) if Arc::strong_count(items) > 1 => Some(Address::Collection(Arc::as_ptr(items).cast())),
        Value::Map(entries) if Arc::strong_count(entries) > 1 => Some(Address::Collection(Arc::as_ptr(entries).cast())),
        _ => None,
    }
}

fn digits(number: u64) -> impl Iterator<Item = char> {
    let higher = |rest: &u64| Some(rest >> DIGIT_BITS).filter(|higher| *higher > 0);
    std::iter::successors(Some(number), higher).map(|rest| {
        let digit = (rest % u64::from(MORE)) as u8;
        char::from(if rest >= u64::from(MORE) { digit | MORE } else { digit })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        testing::seeded,
        yaml::{Syntax, parse},
    };

    fn unpacked(node: NodeRef<'_>) -> Node {
        let value = match node.value() {
            ValueRef::Null => Value::Null,
            ValueRef::Bool(value) => Value::Bool(value),
            ValueRef::Int(value) => Value::Int(value),
            ValueRef::Float(value) => Value::Float(value),
            ValueRef::Text(text) => Value::Text(text.into()),
            ValueRef::List(items) => Value::List(items.map(|(_, item)| unpacked(item)).collect()),
            ValueRef::Map(entries) => Value::Map(entries.map(|(key, node)| (key.into(), unpacked(node))).collect()),
        };
        Node { line: node.line, key_line: node.key_line, value }
    }

    fn any_node() -> impl Strategy<Value = Node> {
        fn placed(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Node> {
            (any::<u32>(), 0..70u32, value).prop_map(|(line, key_line, value)| Node { line, key_line, value })
        }

        let scalar = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::Bool),
            any::<i64>().prop_map(Value::Int),
            prop::num::f64::NORMAL.prop_map(Value::Float),
            ".{0,80}".prop_map(|text| Value::Text(text.into())),
        ];
        placed(scalar).prop_recursive(4, 64, 6, |inner| {
            let key = ".{0,80}".prop_map(smol_str::SmolStr::from);
            placed(prop_oneof![
                prop::collection::vec(inner.clone(), 0..6).prop_map(|items| Value::List(items.into())),
                prop::collection::vec((key, inner.clone()), 0..6).prop_map(|entries| Value::Map(entries.into())),
                inner.prop_map(|anchor| Value::List([anchor.clone(), anchor].into())),
            ])
        })
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_tree_reads_back_as_it_was_packed(node in any_node()) {
            prop_assert_eq!(unpacked(Packed::new(&node).root()), node);
        }
    }

    #[test]
    fn long_texts_of_white_space_stay_apart() {
        let text = format!("[\"{}\", \"{}\"]", " ".repeat(70), " ".repeat(100));
        let tree = parse(text.as_bytes(), Syntax::Yaml).unwrap().unwrap();
        assert_eq!(unpacked(Packed::new(&tree).root()), tree);
    }

    #[test]
    fn aliases_of_texts_keys_and_collections_are_not_unfolded() {
        let long = "x".repeat(10_000);
        let many = |item: &str| vec![item; 100].join(", ");
        let text = format!("a: &a {long}\nb: &b [{}]\nc: [{}]\nd: [{}]\n", many("*a"), many("*b"), many("{*a : 1}"));
        let tree = parse(text.as_bytes(), Syntax::Yaml).unwrap().unwrap();
        let packed = Packed::new(&tree);
        let bytes = packed.root.len() + packed.shared.iter().map(|piece| piece.len()).sum::<usize>();
        assert!(bytes < 3 * text.len(), "{bytes} bytes for a file of {}", text.len());
        assert_eq!(unpacked(packed.root()), tree);
    }
}
