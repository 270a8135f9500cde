//! The methods of Python's `str`. Positions and widths count characters.

use minijinja::{ErrorKind, Value};
use unicode_general_category::{GeneralCategory, get_general_category};

use super::{
    arguments::{self, Argument, bind},
    format,
    values::{Outcome, invalid, is_printable, items},
};

pub fn call(text: &str, method: &str, arguments: &[Value]) -> Outcome {
    if let Some(result) = recased(text, method).map(Value::from).or_else(|| classify(text, method).map(Value::from)) {
        return arguments::none(arguments).map(|()| result);
    }
    match method {
        "center" | "ljust" | "rjust" => padded(text, method, arguments).map(Value::from),
        "count" | "find" | "rfind" | "index" | "rindex" => searched(text, method, arguments),
        "startswith" | "endswith" => has_affix(text, method, arguments).map(Value::from),
        "removeprefix" | "removesuffix" => without_affix(text, method, arguments).map(Value::from),
        "strip" | "lstrip" | "rstrip" => stripped(text, method, arguments).map(Value::from),
        "split" | "rsplit" => split(text, method, arguments),
        "partition" | "rpartition" => partitioned(text, method, arguments),
        "expandtabs" => with_tabs_expanded(text, arguments).map(Value::from),
        "format" => format::fields(text, arguments).map(Value::from),
        "format_map" => {
            let [mapping] = bind(arguments, ["mapping"])?;
            format::fields_from(text, &[], Some(mapping.required()?)).map(Value::from)
        }
        "join" => joined(text, arguments).map(Value::from),
        "replace" => {
            let [old, new, count] = bind(arguments, ["old", "new", "count"])?;
            Ok(text.replacen(old.text()?, new.text()?, count.limit()?).into())
        }
        "splitlines" => {
            let [keepends] = bind(arguments, ["keepends"])?;
            Ok(lines(text, keepends.flag_or(false)?).into_iter().collect())
        }
        "zfill" => {
            let [width] = bind(arguments, ["width"])?;
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let zeros = "0".repeat(width.width()?.saturating_sub(length(text)));
            Ok(format!("{sign}{zeros}{digits}").into())
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

pub fn length(text: &str) -> usize {
    text.chars().count()
}

/// The first `count` characters.
pub fn head(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

pub fn is_space(char: char) -> bool {
    char.is_whitespace() || ('\x1c'..='\x1f').contains(&char)
}

fn is_letter(char: char) -> bool {
    use GeneralCategory::{LowercaseLetter, ModifierLetter, OtherLetter, TitlecaseLetter, UppercaseLetter};
    matches!(
        get_general_category(char),
        LowercaseLetter | UppercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter
    )
}

/// A word character is one that `\w` matches in Python's regular expressions.
pub fn is_word_character(char: char) -> bool {
    is_letter(char) || char.is_numeric() || char == '_'
}

fn is_cased(char: char) -> bool {
    char.is_lowercase() || char.is_uppercase()
}

pub fn lines(text: &str, keeps_ends: bool) -> Vec<&str> {
    const BREAKS: [char; 10] = ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];
    let mut lines = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let end = rest.find(BREAKS).unwrap_or(rest.len());
        let line_break = head(&rest[end..], if rest[end..].starts_with("\r\n") { 2 } else { 1 });
        let next = end + line_break.len();
        lines.push(&rest[..if keeps_ends { next } else { end }]);
        rest = &rest[next..];
    }
    lines
}

fn recased(text: &str, method: &str) -> Option<String> {
    let swapped = |char: char| {
        if char.is_uppercase() { char.to_lowercase().to_string() } else { char.to_uppercase().to_string() }
    };
    Some(match method {
        "lower" => text.to_lowercase(),
        "upper" => text.to_uppercase(),
        "casefold" => text.to_uppercase().chars().flat_map(char::to_lowercase).collect(),
        "swapcase" => text.chars().map(swapped).collect(),
        "capitalize" => capitalized(text),
        "title" => titled(text),
        _ => return None,
    })
}

/// A first letter that grows, as `ß` does, keeps one capital.
fn capitalized(text: &str) -> String {
    let first = head(text, 1);
    let grown = first.to_uppercase();
    let capital = head(&grown, 1);
    capital.to_owned() + &[&grown[capital.len()..], &text[first.len()..]].concat().to_lowercase()
}

fn titled(text: &str) -> String {
    text.split_inclusive(|char| !is_cased(char)).map(capitalized).collect()
}

fn classify(text: &str, method: &str) -> Option<bool> {
    let is_all = |is_of_class: fn(char) -> bool| !text.is_empty() && text.chars().all(is_of_class);
    let has = |is_of_class: fn(char) -> bool| text.contains(is_of_class);
    Some(match method {
        "isalnum" => is_all(|char| is_letter(char) || char.is_numeric()),
        "isalpha" => is_all(is_letter),
        "isascii" => text.is_ascii(),
        "isdecimal" | "isdigit" => is_all(|char| get_general_category(char) == GeneralCategory::DecimalNumber),
        "isidentifier" => is_all(is_word_character) && !text.starts_with(char::is_numeric),
        "islower" => has(char::is_lowercase) && !has(char::is_uppercase),
        "isnumeric" => is_all(char::is_numeric),
        "isprintable" => text.chars().all(is_printable),
        "isspace" => is_all(is_space),
        "istitle" => has(is_cased) && titled(text) == text,
        "isupper" => has(char::is_uppercase) && !has(char::is_lowercase),
        _ => return None,
    })
}

fn padded(text: &str, method: &str, arguments: &[Value]) -> Outcome<String> {
    let [width, fillchar] = bind(arguments, ["width", "fillchar"])?;
    let fill = fillchar.optional_text()?.unwrap_or(" ");
    if length(fill) != 1 {
        return Err(fillchar.must_be("one character"));
    }
    let width = width.width()?;
    let missing = width.saturating_sub(length(text));
    let before = match method {
        "ljust" => 0,
        "rjust" => missing,
        // An odd character of padding goes first only if the width is odd.
        _ => missing / 2 + (missing & width & 1),
    };
    Ok(fill.repeat(before) + text + &fill.repeat(missing - before))
}

/// Finds the part between two positions, and where it starts. There is none if it would end before its start.
fn window<'a>(text: &'a str, start: &Argument, end: &Argument) -> Outcome<Option<(usize, &'a str)>> {
    let length = length(text) as i64;
    let from_start = |position: i64| if position < 0 { (position + length).max(0) } else { position } as usize;
    let start = from_start(start.integer_or(0)?);
    let end = from_start(end.integer_or(length)?.min(length));
    Ok((start <= end).then(|| (start, &head(text, end)[head(text, start).len()..])))
}

fn searched(text: &str, method: &str, arguments: &[Value]) -> Outcome {
    let [sub, start, end] = bind(arguments, ["sub", "start", "end"])?;
    let sought = sub.text()?;
    let window = window(text, &start, &end)?;
    if method == "count" {
        return Ok(window.map_or(0, |(_, part)| part.matches(sought).count()).into());
    }
    let position = window.and_then(|(start, part)| {
        let offset = if method.starts_with('r') { part.rfind(sought) } else { part.find(sought) }?;
        Some(start + length(&part[..offset]))
    });
    match position {
        Some(position) => Ok(position.into()),
        None if method.ends_with("find") => Ok((-1).into()),
        None => Err(invalid(format!("`{method}` does not find the text"))),
    }
}

fn has_affix(text: &str, method: &str, arguments: &[Value]) -> Outcome<bool> {
    let [affix, start, end] = bind(arguments, ["affix", "start", "end"])?;
    let given = affix.required()?;
    let choices = if given.as_str().is_some() { vec![given.clone()] } else { items(given)? };
    let Some((_, part)) = window(text, &start, &end)? else { return Ok(false) };
    for choice in choices {
        let choice = choice.as_str().ok_or_else(|| affix.must_be("text, or a tuple of texts"))?;
        let is_found = if method == "startswith" { part.starts_with(choice) } else { part.ends_with(choice) };
        if is_found {
            return Ok(true);
        }
    }
    Ok(false)
}

fn without_affix<'a>(text: &'a str, method: &str, arguments: &[Value]) -> Outcome<&'a str> {
    let [affix] = bind(arguments, ["affix"])?;
    let affix = affix.text()?;
    let rest = if method == "removeprefix" { text.strip_prefix(affix) } else { text.strip_suffix(affix) };
    Ok(rest.unwrap_or(text))
}

fn stripped<'a>(text: &'a str, method: &str, arguments: &[Value]) -> Outcome<&'a str> {
    let [chars] = bind(arguments, ["chars"])?;
    let chars = chars.optional_text()?;
    let is_stripped = |char| chars.map_or(is_space(char), |chars| chars.contains(char));
    Ok(match method {
        "lstrip" => text.trim_start_matches(is_stripped),
        "rstrip" => text.trim_end_matches(is_stripped),
        _ => text.trim_matches(is_stripped),
    })
}

fn split(text: &str, method: &str, arguments: &[Value]) -> Outcome {
    let [sep, maxsplit] = bind(arguments, ["sep", "maxsplit"])?;
    let separator = sep.optional_text()?;
    if separator == Some("") {
        return Err(sep.must_be("at least one character"));
    }
    let splits = maxsplit.limit()?;
    if method == "split" {
        return Ok(parts(text, separator, splits).into_iter().collect());
    }
    let backwards = |text: &str| text.chars().rev().collect::<String>();
    let text = backwards(text);
    Ok(parts(&text, separator.map(backwards).as_deref(), splits).into_iter().rev().map(backwards).collect())
}

/// Without a separator, each run of spaces is one, and no part is empty.
fn parts<'a>(text: &'a str, separator: Option<&str>, splits: usize) -> Vec<&'a str> {
    if let Some(separator) = separator {
        return text.splitn(splits.saturating_add(1), separator).collect();
    }
    let mut parts = Vec::new();
    let mut rest = text.trim_start_matches(is_space);
    while !rest.is_empty() {
        let split = if parts.len() < splits { rest.split_once(is_space) } else { None };
        let (part, after) = split.unwrap_or((rest, ""));
        parts.push(part);
        rest = after.trim_start_matches(is_space);
    }
    parts
}

fn partitioned(text: &str, method: &str, arguments: &[Value]) -> Outcome {
    let [sep] = bind(arguments, ["sep"])?;
    let separator = sep.text()?;
    if separator.is_empty() {
        return Err(sep.must_be("at least one character"));
    }
    let with_separator = |(before, after)| (before, separator, after);
    Ok(Value::from(match method {
        "partition" => text.split_once(separator).map_or((text, "", ""), with_separator),
        _ => text.rsplit_once(separator).map_or(("", "", text), with_separator),
    }))
}

fn with_tabs_expanded(text: &str, arguments: &[Value]) -> Outcome<String> {
    let [tabsize] = bind(arguments, ["tabsize"])?;
    let size = tabsize.width_or(8)?;
    let mut expanded = String::new();
    let mut column: usize = 0;
    for char in text.chars() {
        if char == '\t' {
            let spaces = column.checked_rem(size).map_or(0, |used| size - used);
            expanded += &" ".repeat(spaces);
            column += spaces;
        } else {
            expanded.push(char);
            column = if matches!(char, '\n' | '\r') { 0 } else { column + 1 };
        }
    }
    Ok(expanded)
}

fn joined(separator: &str, arguments: &[Value]) -> Outcome<String> {
    let [iterable] = bind(arguments, ["iterable"])?;
    let items = items(iterable.required()?)?;
    let texts: Option<Vec<&str>> = items.iter().map(Value::as_str).collect();
    Ok(texts.ok_or_else(|| invalid("`join` needs each item to be text"))?.join(separator))
}
