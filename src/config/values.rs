//! Values that are checked as they are read.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A length of time, such as `90s`, `10m` or `1h 30m`: more than zero, and at most a year.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(#[schemars(with = "String")] pub Duration);

impl Span {
    pub(super) const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Span {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let span =
            humantime::parse_duration(&text).map_err(|cause| anyhow!("{cause}; write it like `90s` or `10m`"))?;
        ensure!(
            !span.is_zero() && span <= Duration::from_secs(366 * 24 * 3600),
            "must be more than zero, and at most a year"
        );
        Ok(Self(span))
    }
}

/// A glob, in which `*` also matches `/` and `.`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(#[schemars(with = "String")] GlobMatcher);

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Whether it matches a target's name, or a name above it: `prod` covers `prod/shop`.
    pub fn covers(&self, target: &str) -> bool {
        // A name above it is tried both without and with its slash.
        let matches_parent = |slash: usize| self.matches(&target[..slash]) || self.matches(&target[..=slash]);
        self.matches(target) || target.match_indices('/').any(|(slash, _)| matches_parent(slash))
    }

    /// An absent pattern admits anything, and an absent text meets no pattern.
    pub fn admits(pattern: Option<&Self>, text: Option<&str>) -> bool {
        pattern.is_none_or(|pattern| text.is_some_and(|text| pattern.matches(text)))
    }

    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.as_str().fmt(f)
    }
}

impl TryFrom<String> for Pattern {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, globset::Error> {
        Ok(Self(Glob::new(&text)?.compile_matcher()))
    }
}

impl std::str::FromStr for Pattern {
    type Err = globset::Error;

    fn from_str(text: &str) -> Result<Self, globset::Error> {
        text.to_owned().try_into()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_names_below_those_that_it_matches() {
        for (glob, expected) in [
            ("prod", true),
            ("prod/", true),
            ("prod/shop", true),
            ("*/web", true),
            ("pro", false),
            ("shop", false),
            ("prod/shop/web/more", false),
        ] {
            assert_eq!(glob.parse::<Pattern>().unwrap().covers("prod/shop/web"), expected, "{glob}");
        }
    }
}
