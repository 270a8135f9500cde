//! Text as Python writes it, where qontract-reconcile's must be matched to the byte.

use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;

/// Like `textwrap.dedent`, this removes the indent that all lines with text share. Lines of blanks become empty.
pub fn dedent(text: &str) -> String {
    let is_blank = |line: &str| indent_of(line).len() == line.len();
    let indents = text.split('\n').filter(|line| !is_blank(line)).map(indent_of);
    let shared = indents.reduce(common_prefix).unwrap_or_default();
    let lines = text.split('\n').map(|line| if is_blank(line) { "" } else { &line[shared.len()..] });
    lines.collect::<Vec<_>>().join("\n")
}

fn indent_of(line: &str) -> &str {
    let body = line.trim_start_matches([' ', '\t']);
    &line[..line.len() - body.len()]
}

/// Both indents are ASCII, so any byte is a place to cut.
fn common_prefix<'a>(one: &'a str, other: &'a str) -> &'a str {
    let length = one.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count();
    &one[..length]
}

/// Like `json.dumps`, this writes a space after each separator, and only printable ASCII. Keys keep the order that
/// `value` gives them.
pub fn json(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut json, Dumps))
        .expect("maps with text keys can always be written to memory");
    String::from_utf8_lossy(&json).into_owned()
}

/// Writes a float as `repr` does.
pub fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    if let Some((digits, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        return format!("{digits}e{exponent:+03}");
    }
    text
}

/// Escapes text as `urllib.parse.quote` does.
pub fn quote(text: &str, safe: &str) -> String {
    let is_kept = |byte: u8| {
        byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) || (byte.is_ascii() && safe.contains(char::from(byte)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_indent_that_all_lines_share_goes() {
        for (text, expected) in
            [("  a\n    b\n", "a\n  b\n"), ("  a\n \n  b", "a\n\nb"), ("\ta\n  b", "\ta\n  b"), ("", "")]
        {
            assert_eq!(dedent(text), expected, "{text:?}");
        }
    }

    #[test]
    fn an_exponent_has_a_sign_and_two_digits() {
        for (number, expected) in [(1.0, "1.0"), (1e16, "1e+16"), (1.5e-7, "1.5e-07"), (f64::NAN, "nan")] {
            assert_eq!(float(number), expected);
        }
    }
}
