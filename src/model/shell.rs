//! Users' text within the commands that trueup suggests.

/// Quotes `text` as one word of a shell's command line.
pub fn always_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Leaves the quotes out where a shell needs none.
pub fn quoted(text: &str) -> String {
    let is_plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    if is_plain { text.into() } else { always_quoted(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_one_word() {
        for (text, expected) in
            [("prod/shop", "prod/shop"), ("", "''"), ("a b", "'a b'"), ("$(id)", "'$(id)'"), ("it's", r"'it'\''s'")]
        {
            assert_eq!(quoted(text), expected);
        }
    }
}
