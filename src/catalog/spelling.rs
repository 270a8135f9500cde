//! Tells a misspelling of a word that trueup reads from a word that belongs to some other tool.

/// Pairs that are spelt alike, and that qontract-schemas allows side by side.
const LOOKALIKES: [[&str; 2]; 3] = [
    ["$ref", "ref"],
    ["automationToken", "automationTokens"],
    ["clusterAdminAutomationToken", "clusterAdminAutomationTokens"],
];

/// Whether `written` differs from `meant` by no more than letter case, `_` and `-`, and one letter or a plural.
#[inline]
pub fn is_near_miss(written: &str, meant: &str) -> bool {
    // This runs for every pair of keys that is read, so most must fail at a glance.
    !differ_at_both_ends(written, meant) && written != meant && differ_slightly(written, meant)
}

/// One edit cannot change both the first and the last letter of a word that has three or more.
#[inline]
fn differ_at_both_ends(one: &str, other: &str) -> bool {
    let ([first, _, .., last], [other_first, _, .., other_last]) = (one.as_bytes(), other.as_bytes()) else {
        return false;
    };
    let differ = |one: &u8, other: &u8| !one.eq_ignore_ascii_case(other) && is_letter(*one) && is_letter(*other);
    differ(first, other_first) && differ(last, other_last)
}

#[inline]
fn is_letter(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, b'_' | b'-' | b' ')
}

fn differ_slightly(written: &str, meant: &str) -> bool {
    if differ_widely(written, meant) {
        return false;
    }
    if LOOKALIKES.iter().any(|pair| pair.contains(&written) && pair.contains(&meant)) {
        return false;
    }
    let [written, meant] = [written, meant].map(|word| letters(word).collect::<String>());
    strsim::osa_distance(&written, &meant) <= 1 || is_plural_of(&written, &meant) || is_plural_of(&meant, &written)
}

/// The one of `known` that `written` is a near miss of. A word that is itself known is no near miss.
pub fn likely_word<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    if known.contains(&written) { None } else { known.iter().copied().find(|word| is_near_miss(written, word)) }
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|char| !matches!(char, '_' | '-' | ' ')).map(|char| char.to_ascii_lowercase())
}

/// Between their common start and their common end, a near miss leaves at most the three letters of `ies`.
fn differ_widely(one: &str, other: &str) -> bool {
    if !one.bytes().chain(other.bytes()).all(is_letter) {
        let [one, other] = [one, other].map(|word| letters(word).count());
        return one.abs_diff(other) > 3;
    }
    let is_same = |(one, other): &(u8, u8)| one.eq_ignore_ascii_case(other);
    let start = one.bytes().zip(other.bytes()).take_while(is_same).count();
    let end = one.bytes().rev().zip(other.bytes().rev()).take_while(is_same).count();
    one.len().max(other.len()) > start + end + 3
}

fn is_plural_of(plural: &str, singular: &str) -> bool {
    plural.strip_suffix("es") == Some(singular)
        || plural.strip_suffix("ies").is_some_and(|stem| singular.strip_suffix('y') == Some(stem))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_letter_the_case_a_plural_and_snake_case_are_near_misses() {
        for written in ["machinePool", "MachinePools", "machine_pools", "machine-pool", "machnePools", "amchinePools"] {
            assert!(is_near_miss(written, "machinePools"), "{written}");
        }
        assert!(is_near_miss("escalationPolicies", "escalationPolicy"));
        for (written, meant) in
            [("machinePools", "machinePools"), ("ref", "$ref"), ("managedRoles", "managedNames"), ("", "name")]
        {
            assert!(!is_near_miss(written, meant), "{written}");
        }
        assert_eq!((likely_word("sqs", &["sns", "sqs"]), likely_word("sqss", &["sns", "sqs"])), (None, Some("sqs")));
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn the_shortcuts_lose_no_word_that_is_one_edit_away(written in "[abA_]{0,7}", meant in "[ab]{3,7}") {
            let distance = strsim::osa_distance(&letters(&written).collect::<String>(), &meant);
            prop_assert_eq!(is_near_miss(&written, &meant), written != meant && distance <= 1);
        }
    }
}
