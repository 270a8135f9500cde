//! The values that an OpenShift template generates from an expression such as `pw-[a-z0-9]{16}`.

use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use regex::Regex;

const MAX_LENGTH: usize = 255;

/// `None` if a class or a length is not valid. The source is cryptographic, since the value may be a password.
pub fn generate(expression: &str) -> Option<String> {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([a-zA-Z0-9\-\\]+)\]\{(\d+)\}").expect("the pattern is a constant"));
    let (mut value, mut copied) = (String::new(), 0);
    for part in PART.captures_iter(expression) {
        let (whole, class) = (part.get_match(), class(part[1].as_bytes())?);
        let length = part[2].parse().ok().filter(|length| (1..=MAX_LENGTH).contains(length))?;
        value += &expression[copied..whole.start()];
        value.extend((0..length).filter_map(|_| class.choose(&mut rand::rng())).map(|byte| char::from(*byte)));
        copied = whole.end();
    }
    Some(value + &expression[copied..])
}

fn class(mut written: &[u8]) -> Option<Vec<u8>> {
    let mut class = Vec::new();
    while !written.is_empty() {
        let (is_member, length): (&dyn Fn(&u8) -> bool, _) = match written {
            [b'\\', b'w', ..] => (&|byte| byte.is_ascii_alphanumeric() || *byte == b'_', 2),
            [b'\\', b'd', ..] => (&u8::is_ascii_digit, 2),
            [b'\\', b'a', ..] => (&u8::is_ascii_alphanumeric, 2),
            [b'\\', b'A', ..] => (&u8::is_ascii_punctuation, 2),
            [first, b'-', last, ..] if first <= last => {
                (&move |byte| byte.is_ascii_alphanumeric() && (first..=last).contains(&byte), 3)
            }
            _ => return None,
        };
        class.extend((0..128).filter(is_member));
        written = &written[length..];
    }
    Some(class).filter(|class| !class.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_value_fits_its_expression(expression in r"(x-|\[(a-f|0-9|A-Z|\\d|\\w){1,3}\]\{[1-9]\}){1,3}") {
            let value = generate(&expression).unwrap();
            prop_assert!(Regex::new(&format!("(?-u)^{expression}$")).unwrap().is_match(&value), "{value}");
        }

        #[test]
        fn any_expression_is_used_or_refused(expression in r"([\[\]{}\\aAz09ü-]|\]\{){0,12}") {
            prop_assert!(generate(&expression).is_none_or(|value| value.len() <= expression.len() * MAX_LENGTH));
        }
    }
}
