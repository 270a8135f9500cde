//! Text as Python writes it, where qontract-reconcile's must be matched to the byte.

use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;

/// `textwrap.dedent`: without the indent that all lines with text share. Lines of blanks become empty.
pub fn dedent(text: &str) -> String {
    let body = |line: &str| line.trim_start_matches([' ', '\t']).len();
    let indents = text.split('\n').filter(|line| body(line) > 0).map(|line| &line[..line.len() - body(line)]);
    let shared =
        indents.reduce(|one, other| &one[..one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count()]);
    let lines = text.split('\n').map(|line| if body(line) == 0 { "" } else { &line[shared.map_or(0, str::len)..] });
    lines.collect::<Vec<_>>().join("\n")
}

/// `json.dumps`. A space after each separator, and only printable ASCII. Keys keep the order that `value` gives them.
pub fn json(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut json, Dumps))
        .expect("maps with text keys can always be written to memory");
    String::from_utf8_lossy(&json).into_owned()
}

/// `repr` of a float.
pub fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

/// `urllib.parse.quote`.
pub fn quote(text: &str, safe: &str) -> String {
    let is_kept = |byte: u8| {
        byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) || byte.is_ascii() && safe.contains(char::from(byte))
    };
    text.bytes().map(|byte| if is_kept(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

struct Dumps;

impl Formatter for Dumps {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        writer.write_all(float(number).as_bytes())
    }

    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_object_key(writer, first)
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }

    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        fragment.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => writer.write_all(&[byte]),
            _ => write!(writer, "\\u{unit:04x}"),
        })
    }
}
