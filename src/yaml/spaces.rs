//! Characters that look like a space or like nothing, as a browser or chat leaves them in pasted text. YAML takes
//! them for letters.

use super::SyntaxError;

fn is_false_space(char: char) -> bool {
    (!char.is_ascii() && char.is_whitespace()) || matches!(char, '\u{200b}' | '\u{2060}')
}

/// Returns an error if an unquoted scalar, or a line, has such a character where a space would be syntax. Within prose
/// it does no harm.
pub fn misplaced(text: &str, line: u32) -> Option<SyntaxError> {
    if text.is_ascii() {
        return None;
    }
    let mut words = text.split(' ').filter(|word| !matches!(*word, "" | "-"));
    let first = words.next()?;
    let (offset, char) = first.char_indices().find(|(_, char)| is_false_space(*char))?;
    let (before, after) = first.split_at(offset);
    let is_last = words.next().is_none() && after.trim_start_matches(is_false_space).is_empty();
    let is_syntax = before.is_empty() || before == "-" || before.ends_with([':', ',']) || is_last;
    if is_syntax { Some(false_space_error(char, line)) } else { None }
}

/// Returns an error if a line that could not be parsed has such a character anywhere.
pub fn anywhere(text: &str, line: u32) -> Option<SyntaxError> {
    text.chars().find(|char| is_false_space(*char)).map(|char| false_space_error(char, line))
}

fn false_space_error(char: char, line: u32) -> SyntaxError {
    let name = match char {
        '\u{a0}' | '\u{202f}' => "no-break space",
        '\u{200b}' | '\u{2060}' => "zero-width space",
        _ => "typographic space",
    };
    SyntaxError::new(
        line,
        format!("a {name} (U+{:04X}) stands here, and YAML does not count it as a space", u32::from(char)),
    )
    .cure("replace it with an ordinary space, or put the text in quotes if it is meant")
}
