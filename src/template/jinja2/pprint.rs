//! Lays a value out as Python's `pprint` does.

use std::sync::LazyLock;

use minijinja::{Value, value::Tuple};
use regex::Regex;

use super::{
    strings::{length, lines},
    values::{entries, is_list, items, quoted, repr},
};

const WIDTH: usize = 80;

pub fn pretty(value: &Value) -> String {
    if let Some(text) = value.as_str()
        && !value.is_safe()
        && length(&repr(value)) > WIDTH
    {
        return match &pieces(text, 1, 1)[..] {
            [whole] => whole.clone(),
            pieces => format!("({})", pieces.join("\n ")),
        };
    }
    laid_out(&sorted(value), 0, 0)
}

/// Copies a value, with the keys of every map in order.
fn sorted(value: &Value) -> Value {
    if let Ok(mut entries) = entries(value) {
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        return Value::from_pairs(entries.into_iter().map(|(key, value)| (key, sorted(&value))));
    }
    if !is_list(value) {
        return value.clone();
    }
    let items: Vec<Value> = items(value).unwrap_or_default().iter().map(sorted).collect();
    if value.is_tuple() { Tuple::from(items).into() } else { items.into() }
}

/// The value starts in `column`, and `trailing` characters follow it on its last line.
fn laid_out(value: &Value, column: usize, trailing: usize) -> String {
    let flat = repr(value);
    if column + length(&flat) + trailing <= WIDTH || value.is_safe() {
        return flat;
    }
    if let Some(text) = value.as_str().filter(|text| !text.is_empty()) {
        return pieces(text, column, trailing).join(&format!("\n{}", " ".repeat(column)));
    }
    if let Ok(entries) = entries(value) {
        let members = entries.into_iter().map(|(key, value)| (format!("{}: ", repr(&key)), value));
        return one_to_a_line(["{", "}"], members.collect(), column, trailing);
    }
    if !is_list(value) {
        return flat;
    }
    let members: Vec<_> = items(value).unwrap_or_default().into_iter().map(|item| (String::new(), item)).collect();
    let brackets = if !value.is_tuple() {
        ["[", "]"]
    } else if members.len() == 1 {
        ["(", ",)"]
    } else {
        ["(", ")"]
    };
    one_to_a_line(brackets, members, column, trailing)
}

fn one_to_a_line([open, close]: [&str; 2], members: Vec<(String, Value)>, column: usize, trailing: usize) -> String {
    let lines = members.iter().enumerate().map(|(position, (label, value))| {
        let trailing = if position + 1 == members.len() { trailing + close.len() } else { 1 };
        format!("{label}{}", laid_out(value, column + 1 + length(label), trailing))
    });
    format!("{open}{}{close}", lines.collect::<Vec<_>>().join(&format!(",\n {}", " ".repeat(column))))
}

/// Long text becomes several literals, which end after a line or a word.
fn pieces(text: &str, column: usize, trailing: usize) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\S+\s*|\s+").expect("the pattern is a constant"));
    let mut pieces = Vec::new();
    let mut left = text.len();
    for line in lines(text, true) {
        let mut start = 0;
        for word in WORD.find_iter(line) {
            left -= word.len();
            let width = column + length(&quoted(&line[start..word.end()])) + if left == 0 { trailing } else { 0 };
            if width > WIDTH && word.start() > start {
                pieces.push(quoted(&line[start..word.start()]));
                start = word.start();
            }
        }
        pieces.push(quoted(&line[start..]));
    }
    pieces
}
