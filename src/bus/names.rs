//! How streams, subjects and keys are named.

use std::fmt::Display;

use sha2::{Digest, Sha256};
use smol_str::SmolStr;

use crate::model::Target;

pub const EVENTS: &str = "EVENTS";
pub const TASKS: &str = "TASKS";
pub const RESULTS: &str = "RESULTS";
pub const DEAD_LETTERS: &str = "DEAD_LETTERS";

/// This is well below the server's limit on a protocol line, which holds a subject twice in some requests.
const MAX_TARGET_BYTES: usize = 600;

#[derive(Clone)]
pub struct Names {
    prefix: SmolStr,
}

impl Names {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into() }
    }

    pub fn subject(&self, rest: impl Display) -> String {
        format!("{}.{rest}", self.prefix)
    }

    /// The name of a stream or bucket.
    pub fn store(&self, name: &str) -> String {
        format!("{}_{name}", self.prefix.to_uppercase())
    }

    pub fn event_source(&self) -> String {
        format!("/{}", self.prefix)
    }
}

/// Returns `RECONCILER.PART.PART`, which is fit for a subject and for a key. No two targets share one.
pub fn tokens(target: &Target) -> String {
    let parts: Vec<String> = target.name.split('/').map(token).collect();
    let mut name = parts.join(".");
    if name.len() > MAX_TARGET_BYTES {
        name.truncate(MAX_TARGET_BYTES / 2);
        name = format!("{name}=={}", hex::encode(Sha256::digest(target.name.as_bytes())));
    }
    format!("{}.{name}", token(&target.reconciler))
}

/// The key of an app's waves, of their job, and of their messages.
pub fn of_waves(app: &str) -> String {
    tokens(&Target::new("waves", app))
}

fn token(part: &str) -> String {
    if part.is_empty() {
        return "=".into();
    }
    let mut token = String::new();
    for byte in part.bytes() {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' => token.push(byte.into()),
            _ => token.push_str(&format!("={byte:02X}")),
        }
    }
    token
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn named(name: &str) -> String {
        tokens(&Target::new("r", name))
    }

    fn decoded(token: &str) -> String {
        let escaped = if token == "=" { String::new() } else { token.replace('=', "%") };
        url::form_urlencoded::parse(format!("k={escaped}").as_bytes()).map(|(_, value)| value).collect()
    }

    #[test]
    fn each_part_is_one_token() {
        assert_eq!(named("east 1/app.v2"), "r.east=201.app=2Ev2");
        assert_eq!(named("*/>//ü="), "r.=2A.=3E.=.=C3=BC=3D");
    }

    #[test]
    fn long_names_stay_short_and_distinct() {
        let [one, other] = ["a", "b"].map(|end| named(&format!("{}{end}", "x".repeat(5000))));
        assert!(one.len() < MAX_TARGET_BYTES && one != other);
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn any_name_survives_the_round_trip(name in "(?s)(.|[./=*> ]){0,40}") {
            let subject = named(&name);
            prop_assert!(subject.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=.".contains(&byte)));
            prop_assert!(subject.split('.').all(|token| !token.is_empty()));
            prop_assert_eq!(subject.split('.').skip(1).map(decoded).collect::<Vec<_>>().join("/"), name);
        }
    }
}
