//! The rules that say which targets trueup applies. They stand in the settings, in the repository, or in both.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Pattern,
    toml_file::{self, TomlError},
};

/// The repository's own rules.
pub const ADOPTION_FILE: &str = ".trueup/adoption.toml";

/// An absent key matches everything.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub reconciler: Option<Pattern>,
    /// A name also covers the targets below it.
    pub target: Option<Pattern>,
    pub mode: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Report, and change nothing.
    Shadow,
    Apply,
    /// Apply where `disable.integrations` has switched qontract-reconcile off, and shadow elsewhere.
    TakeOver,
    /// In the settings: do as the repository's rules say, and shadow if there are none.
    Repository,
}

impl Adoption {
    /// The rules of an [`ADOPTION_FILE`].
    pub fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, TomlError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            adoption: Vec<Adoption>,
        }
        toml_file::parse::<File>(&String::from_utf8_lossy(bytes)).map(|file| file.adoption)
    }

    /// The first `reconciler` glob among `rules` that matches none of `names`.
    pub fn unmatched<'a>(rules: &'a [Self], names: &[&str]) -> Option<&'a str> {
        let mut patterns = rules.iter().filter_map(|rule| rule.reconciler.as_ref());
        patterns.find(|pattern| !names.iter().any(|name| pattern.matches(name))).map(Pattern::as_str)
    }
}

impl Role {
    /// The mode of the first rule that matches.
    pub fn of(rules: &[Adoption], reconciler: &str, target: &str) -> Option<Self> {
        let matches = |rule: &&Adoption| {
            Pattern::admits(rule.reconciler.as_ref(), Some(reconciler))
                && rule.target.as_ref().is_none_or(|pattern| pattern.covers(target))
        };
        rules.iter().find(matches).map(|rule| rule.mode)
    }
}
