//! Characters that look like a space or like nothing, as a browser or chat leaves them in pasted text. YAML takes
//! them for letters.

use super::SyntaxError;

fn is_impostor(char: char) -> bool {
    !char.is_ascii() && char.is_whitespace() || matches!(char, '\u{200b}' | '\u{2060}')
}

/// The error for an unquoted scalar, or a line, in which one stands where a space would be syntax. Within prose it
/// does no harm.
pub fn misplaced(text: &str, line: u32) -> Option<SyntaxError> {
    if text.is_ascii() {
        return None;
    }
    let mut words = text.split(' ').filter(|word| !matches!(*word, "" | "-"));
    let first = words.next()?;
    let (offset, char) = first.char_indices().find(|(_, char)| is_impostor(*char))?;
    let (before, after) = first.split_at(offset);
    let is_last = words.next().is_none() && after.trim_start_matches(is_impostor).is_empty();
    (before.is_empty() || before == "-" || before.ends_with([':', ',']) || is_last).then(|| named(char, line))
}

/// The error for a line that could not be parsed, if it has one anywhere.
pub fn anywhere(text: &str, line: u32) -> Option<SyntaxError> {
    text.chars().find(|char| is_impostor(*char)).map(|char| named(char, line))
}

fn named(char: char, line: u32) -> SyntaxError {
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
