//! The values that an OpenShift template generates from an expression such as `pw-[a-z0-9]{16}`.

use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use regex::Regex;

const MAX_LENGTH: usize = 255;

/// Returns `None` if a class or a length is not valid. The randomness is cryptographic, since the value may be a
/// password.
pub fn generate(expression: &str) -> Option<String> {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([a-zA-Z0-9\-\\]+)\]\{(\d+)\}").expect("the pattern is a constant"));
    let mut value = String::new();
    let mut copied = 0;
    for part in PART.captures_iter(expression) {
        let whole = part.get_match();
        let class = class(&part[1])?;
        let length = part[2].parse().ok().filter(|length| (1..=MAX_LENGTH).contains(length))?;
        value += &expression[copied..whole.start()];
        value.extend((0..length).filter_map(|_| class.choose(&mut rand::rng())).map(|byte| char::from(*byte)));
        copied = whole.end();
    }
    Some(value + &expression[copied..])
}

/// The characters that a class allows, read as loosely as `oc` reads it.
fn class(written: &str) -> Option<Vec<u8>> {
    static VALID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\\[wdaA]|[[:alnum:]]-[[:alnum:]]$").expect("the pattern is a constant"));
    static RANGE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\?[[:alnum:]]-?[[:alnum:]]?").expect("the pattern is a constant"));
    if !VALID.is_match(written) {
        return None;
    }
    let mut class = Vec::new();
    for range in RANGE.find_iter(written) {
        let ends = range.as_str().as_bytes();
        class.extend(members(*ends.first()?, *ends.last()?)?);
    }
    Some(class)
}

fn members(first: u8, last: u8) -> Option<Vec<u8>> {
    /// A range follows this order, so `a-Z` is every letter.
    const ORDER: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let position = |end| ORDER.iter().position(|byte| *byte == end);
    match (first, last) {
        (b'\\', b'w') => Some([ORDER, b"_"].concat()),
        (b'\\', b'a') => Some(ORDER.into()),
        (b'\\', b'd') => members(b'0', b'9'),
        (b'\\', b'A') => Some((0..128).filter(u8::is_ascii_punctuation).collect()),
        _ => ORDER.get(position(first)?..=position(last)?).filter(|range| !range.is_empty()).map(Vec::from),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_value_fits_its_expression(expression in r"(x-|\[((a-f|0-9|A-Z){1,3}|(\\d|\\w){1,2})\]\{[1-9]\}){1,3}") {
            let value = generate(&expression).unwrap();
            prop_assert!(Regex::new(&format!("(?-u)^{expression}$")).unwrap().is_match(&value), "{value}");
        }

        #[test]
        fn any_expression_is_used_or_refused(expression in r"([\[\]{}\\aAz09ü-]|\]\{){0,12}") {
            prop_assert!(generate(&expression).is_none_or(|value| value.len() <= expression.len() * MAX_LENGTH));
        }
    }
}
