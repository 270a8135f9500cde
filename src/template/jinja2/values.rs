//! What Python does with any value: print it, iterate over it, and compare it.

use std::{
    cmp::Ordering,
    sync::{Arc, Mutex, PoisonError},
    vec,
};

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};
use unicode_general_category::{GeneralCategory, get_general_category};

use crate::python;

pub type Outcome<T = Value> = Result<T, Error>;
/// A filter gets a defined value, and the arguments of the call.
pub type Filter = fn(&Value, &[Value]) -> Outcome;

pub fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

/// An undefined value is an error, or empty text where it may be printed.
pub fn defined(state: &mut State<'_, '_>, value: Value) -> Outcome {
    if value.is_undefined() { state.format(value).map(Value::from) } else { Ok(value) }
}

pub fn as_integer(value: &Value) -> Option<i128> {
    if value.is_integer() || value.kind() == ValueKind::Bool { value.clone().try_into().ok() } else { None }
}

pub fn as_float(value: &Value) -> Option<f64> {
    if value.is_number() && !value.is_integer() { value.clone().try_into().ok() } else { None }
}

pub fn as_number(value: &Value) -> Option<f64> {
    as_float(value).or(as_integer(value).map(|whole| whole as f64))
}

/// The library makes an iterable of a slice or a sum of lists.
pub fn is_list(value: &Value) -> bool {
    let is_view = value.downcast_object_ref::<View>().is_some();
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) && !is_generator(value) && !is_view
}

/// Converts a value as Python's `str` does.
pub fn text(value: &Value) -> Outcome<String> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    Ok(value.as_str().map_or_else(|| repr(value), String::from))
}

/// Keeps text that was escaped from being escaped again.
pub fn marked_like(original: &Value, text: String) -> Value {
    if original.is_safe() { Value::from_safe_string(text) } else { text.into() }
}

/// Writes a value as Python's `repr` does.
pub fn repr(value: &Value) -> String {
    let listed = || items(value).unwrap_or_default().iter().map(repr).collect::<Vec<_>>().join(", ");
    if let Some(text) = value.as_str() {
        return if value.is_safe() { format!("Markup({})", quoted(text)) } else { quoted(text) };
    }
    if let Some(view) = value.downcast_object_ref::<View>() {
        return format!("dict_{}([{}])", view.of, listed());
    }
    match value.kind() {
        ValueKind::Undefined => "Undefined".into(),
        ValueKind::Seq if value.is_tuple() && value.len() == Some(1) => format!("({},)", listed()),
        ValueKind::Seq if value.is_tuple() || value.downcast_object_ref::<Group>().is_some() => {
            format!("({})", listed())
        }
        ValueKind::Seq | ValueKind::Iterable => format!("[{}]", listed()),
        ValueKind::Map => {
            let entry = |(key, value): &(Value, Value)| format!("{}: {}", repr(key), repr(value));
            format!("{{{}}}", entries(value).unwrap_or_default().iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        _ => as_float(value).map_or_else(|| value.to_string(), python::float),
    }
}

pub fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut written = String::from(quote);
    for char in text.chars() {
        if matches!(char, '\\' | '\n' | '\r' | '\t') {
            written.extend(char.escape_default());
        } else if char == quote {
            written.extend(['\\', quote]);
        } else if is_printable(char) {
            written.push(char);
        } else {
            written += &escaped(char);
        }
    }
    written.push(quote);
    written
}

pub fn escaped(char: char) -> String {
    match u32::from(char) {
        code @ ..=0xff => format!("\\x{code:02x}"),
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}

pub fn is_printable(char: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse, Unassigned};
    let is_hidden = matches!(get_general_category(char), Control | Format | PrivateUse | Unassigned);
    char == ' ' || !(is_hidden || char.is_whitespace())
}

/// Lists a value's items as Python's `list` does.
pub fn items(value: &Value) -> Outcome<Vec<Value>> {
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Err(invalid("None is not iterable")),
        _ => Ok(value.try_iter()?.collect()),
    }
}

pub fn entries(map: &Value) -> Outcome<Vec<(Value, Value)>> {
    if map.kind() == ValueKind::Map
        && let Some(object) = map.as_object()
        && let Some(pairs) = object.try_iter_pairs()
    {
        return Ok(pairs.collect());
    }
    Err(invalid(format!("a map is needed, and not {}", map.kind())))
}

/// Python has no order for values of different kinds, nor for maps.
pub fn compare(one: &Value, other: &Value) -> Outcome<Ordering> {
    let both = |is_of_kind: fn(&Value) -> bool| is_of_kind(one) && is_of_kind(other);
    if one.is_undefined() || other.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    if both(|value| value.as_str().is_some()) || both(|value| as_number(value).is_some()) {
        return Ok(one.cmp(other));
    }
    if !both(is_list) || one.is_tuple() != other.is_tuple() {
        return Err(invalid(format!("{} and {} have no order", one.kind(), other.kind())));
    }
    let ones = items(one)?;
    let others = items(other)?;
    match ones.iter().zip(&others).find(|(one, other)| one != other || one.is_undefined()) {
        Some((one, other)) => compare(one, other),
        None => Ok(ones.len().cmp(&others.len())),
    }
}

/// Many filters give a generator. It can be read once, has no length, and is true even if it is empty.
pub fn generator(items: Vec<Value>) -> Value {
    Value::from_object(Generator(Mutex::new(items.into_iter())))
}

pub fn is_generator(value: &Value) -> bool {
    value.downcast_object_ref::<Generator>().is_some()
}

#[derive(Debug)]
struct Generator(Mutex<vec::IntoIter<Value>>);

impl Object for Generator {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let shared = self.clone();
        let next = move || shared.0.lock().unwrap_or_else(PoisonError::into_inner).next();
        Enumerator::Iter(Box::new(std::iter::from_fn(next)))
    }
}

/// The `keys`, `values` or `items` of a map.
#[derive(Debug)]
pub struct View {
    pub of: &'static str,
    pub items: Vec<Value>,
}

impl Object for View {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.items.clone())
    }
}

/// A pair that `groupby` gives, whose parts also have names.
#[derive(Debug)]
pub struct Group {
    pub grouper: Value,
    pub list: Value,
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match (key.as_str(), key.as_usize()) {
            (Some("grouper"), _) | (_, Some(0)) => Some(self.grouper.clone()),
            (Some("list"), _) | (_, Some(1)) => Some(self.list.clone()),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}
