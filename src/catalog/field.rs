//! Typed access to a value, with findings that name its file, line and field. Nothing is converted.

use std::collections::BTreeMap;

use smol_str::SmolStr;
use url::{Host, Url};

use super::{is_near_miss, likely_word};
use crate::{
    model::{Code, Finding, Place, clipped},
    yaml::{NodeRef, ValueRef as Value},
};

/// A value in a data file, which knows where it stands.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    file: &'a SmolStr,
    label: Label<'a>,
    node: NodeRef<'a>,
}

#[derive(Clone, Copy)]
enum Label<'a> {
    File,
    Key(&'a str),
    ItemOf(&'a str),
}

/// A type that a [`Field`] can be read as.
pub trait FromField<'a>: Sized {
    fn from_field(field: Field<'a>) -> Result<Self, Finding>;
}

impl<'a> Field<'a> {
    pub(super) fn root(file: &'a SmolStr, node: NodeRef<'a>) -> Self {
        Self { file, label: Label::File, node }
    }

    pub fn place(self) -> Place {
        Place { file: self.file.clone(), line: self.node.line }
    }

    /// Returns the place of the value's key, which for a list or mapping is a line above its first item.
    pub fn key_place(self) -> Place {
        Place { file: self.file.clone(), line: self.node.key_line }
    }

    pub fn read<T: FromField<'a>>(self) -> Result<T, Finding> {
        T::from_field(self)
    }

    /// Reads a key of this mapping. Null counts as absent. A near miss of the key is an error, since it would read as
    /// absent too.
    pub fn optional<T: FromField<'a>>(self, key: &str) -> Result<Option<T>, Finding> {
        let mut found = None;
        for (written, field) in self.entries()? {
            if written == key {
                found = found.or(Some(field));
            } else if is_near_miss(written, key) {
                let finding = Code::UNKNOWN_KEY
                    .finding(format!("the key `{written}` is unknown, and is probably meant to be `{key}`"));
                return Err(finding.at(&field.key_place()).help(format!("rename it to `{key}`")));
            }
        }
        found.filter(|field| !field.node.is_null()).map(Self::read).transpose()
    }

    /// Looks up exactly this key, as a mapping needs whose keys are its author's choice. Null is a value here.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().ok()?.find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    /// Returns the items, or `None` if this is not a list.
    pub fn items(self) -> Option<Vec<Self>> {
        match self.node.value() {
            Value::List(_) => Some(self.read().unwrap_or_default()),
            _ => None,
        }
    }

    /// The one of `choices` that this text is. A near miss is an error, and any other text is another tool's.
    pub fn among<'c>(self, choices: &[&'c str]) -> Result<Option<&'c str>, Finding> {
        let text: &str = self.read()?;
        match likely_word(text, choices) {
            Some(meant) => Err(self.misspelt(meant)),
            None => Ok(choices.iter().copied().find(|choice| *choice == text)),
        }
    }

    /// Whether the required `key` holds `value`, as [`Self::among`] judges it.
    pub fn selects(self, key: &str, value: &str) -> Result<bool, Finding> {
        Ok(self.required::<Self>(key)?.among(&[value])?.is_some())
    }

    /// The finding for a text that is a near miss of `meant`.
    pub fn misspelt(self, meant: &str) -> Finding {
        let written = self.node.as_text().unwrap_or_default().escape_debug();
        self.invalid(&format!("is `{written}`, and is probably meant to be `{meant}`")).help(format!("write `{meant}`"))
    }

    pub fn required<T: FromField<'a>>(self, key: &str) -> Result<T, Finding> {
        self.optional(key)?.ok_or_else(|| self.invalid(&format!("has no `{key}`")))
    }

    /// Reads a key whose absence means false, or empty.
    pub fn or_default<T: FromField<'a> + Default>(self, key: &str) -> Result<T, Finding> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    /// Reads a key that must hold text that is not empty.
    pub fn name(self, key: &str) -> Result<SmolStr, Finding> {
        let field: Self = self.required(key)?;
        let text: SmolStr = field.read()?;
        if text.is_empty() {
            return Err(field.invalid("is empty"));
        }
        Ok(text)
    }

    /// The value that this text names among `choices`.
    pub fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Finding> {
        let text: &str = self.read()?;
        if let Some((_, value)) = choices.iter().find(|(name, _)| *name == text) {
            return Ok(*value);
        }
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        match likely_word(text, &names) {
            Some(meant) => Err(self.misspelt(meant)),
            None => Err(self.mismatch(&format!("one of {}", names.join(", ")))),
        }
    }

    /// This value and all below it, in no order.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        self.node.descendants().map(move |node| Self { node, ..self })
    }

    /// The path as written, if this is a `{$ref: PATH}`.
    pub fn reference(self) -> Option<&'a str> {
        self.node.get("$ref")?.as_text()
    }

    /// Whether this is the file that `reference`, a path as written in a `$ref`, stands for.
    pub fn is_named_by(self, reference: &str) -> bool {
        self.file.strip_prefix("data") == Some(reference)
    }

    /// An `invalid-data` finding here, whose message is this field's name and then `predicate`.
    pub fn invalid(self, predicate: &str) -> Finding {
        let message = match self.label {
            Label::File => format!("the file {predicate}"),
            Label::Key(key) => format!("`{key}` {predicate}"),
            Label::ItemOf(key) => format!("this item of `{key}` {predicate}"),
        };
        Code::INVALID_DATA.finding(message).at(&self.place())
    }

    /// Like [`Self::mismatch`] without the value, which may be a secret that was pasted in place of a reference.
    pub fn not_a(self, wanted: &str) -> Finding {
        self.invalid(&format!("must be {wanted}"))
    }

    pub fn mismatch(self, wanted: &str) -> Finding {
        let found = match self.node.value() {
            Value::Null => "null".into(),
            Value::Bool(value) => format!("the boolean {value}"),
            Value::Int(value) => format!("the number {value}"),
            Value::Float(value) => format!("the number {value:?}"),
            Value::Text(text) => format!("the text {:?}", clipped(text.to_string(), 80)),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
        };
        self.invalid(&format!("must be {wanted}, not {found}"))
    }

    pub fn entries(self) -> Result<impl Iterator<Item = (&'a str, Self)>, Finding> {
        let Value::Map(entries) = self.node.value() else { return Err(self.not_a("a mapping")) };
        Ok(entries.map(move |(key, node)| (key, Self { label: Label::Key(key), node, ..self })))
    }

    fn text(self) -> Result<&'a str, Finding> {
        match self.node.value() {
            Value::Text(text) => Ok(text),
            Value::Bool(_) | Value::Int(_) | Value::Float(_) => {
                Err(self.mismatch("text").help("put the value in quotes"))
            }
            _ => Err(self.mismatch("text")),
        }
    }
}

impl<'a> FromField<'a> for Field<'a> {
    fn from_field(field: Field<'a>) -> Result<Self, Finding> {
        Ok(field)
    }
}

impl<'a> FromField<'a> for &'a str {
    fn from_field(field: Field<'a>) -> Result<Self, Finding> {
        field.text()
    }
}

impl FromField<'_> for SmolStr {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        field.text().map(SmolStr::new)
    }
}

impl FromField<'_> for bool {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        match field.node.value() {
            Value::Bool(value) => Ok(value),
            _ => Err(field.mismatch("true or false")),
        }
    }
}

impl FromField<'_> for u32 {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        // The services that get these numbers hold them in 32 signed bits.
        match field.node.value() {
            Value::Int(value @ 0..=0x7fff_ffff) => Ok(value as u32),
            Value::Int(1..) => Err(field.mismatch("at most 2147483647")),
            _ => Err(field.mismatch("a whole number, 0 or more")),
        }
    }
}

impl FromField<'_> for Url {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        // The value is not quoted, in case it holds a password.
        let url = Url::parse(field.read()?).map_err(|cause| field.invalid(&format!("is not a URL: {cause}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(field.invalid("must be an http or https URL"));
        }
        if url.password().is_some() {
            return Err(field.invalid("must not hold a password"));
        }
        if url.scheme() == "http" && !is_loopback(&url) {
            let finding = field.invalid("starts with http://, so credentials would cross the network in clear");
            return Err(finding.help("use https://"));
        }
        Ok(url)
    }
}

fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

impl<'a, T: FromField<'a>> FromField<'a> for Vec<T> {
    fn from_field(field: Field<'a>) -> Result<Self, Finding> {
        let Value::List(items) = field.node.value() else { return Err(field.not_a("a list")) };
        let label = match field.label {
            Label::Key(key) => Label::ItemOf(key),
            other => other,
        };
        items.map(|(_, node)| Field { label, node, ..field }.read()).collect()
    }
}

impl<'a, T: FromField<'a>> FromField<'a> for BTreeMap<SmolStr, T> {
    fn from_field(field: Field<'a>) -> Result<Self, Finding> {
        let present = field.entries()?.filter(|(_, value)| !value.node.is_null());
        present.map(|(key, value)| Ok((key.into(), value.read()?))).collect()
    }
}

impl FromField<'_> for serde_json::Value {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        const MAX_BYTES: usize = 4 << 20;
        let too_large = || field.invalid(&format!("unfolds into more than the limit of {} MiB", MAX_BYTES >> 20));
        let mut room = MAX_BYTES;
        field.node.to_json(&mut room).ok_or_else(too_large)
    }
}

/// A free-form mapping, which may also be written as JSON text.
impl FromField<'_> for serde_json::Map<String, serde_json::Value> {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        let mapping = match field.read()? {
            serde_json::Value::Object(entries) => Some(entries),
            serde_json::Value::String(json) => serde_json::from_str(&json).ok(),
            _ => None,
        };
        mapping.ok_or_else(|| field.not_a("a mapping"))
    }
}
