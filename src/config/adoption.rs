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
    /// The `name` of one saas file. With `take-over`, `disable: true` on its entries stops only qontract-reconcile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saas_file: Option<String>,
    pub mode: Role,
}

/// The content of an [`ADOPTION_FILE`].
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdoptionFile {
    /// The reconcilers that are off by default, and that the repository turns on.
    pub enabled: Vec<String>,
    pub adoption: Vec<Adoption>,
}

impl AdoptionFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, TomlError> {
        toml_file::parse(&String::from_utf8_lossy(bytes))
    }

    pub fn has_take_over(&self) -> bool {
        self.adoption.iter().any(|rule| rule.mode == Role::TakeOver)
    }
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
    pub fn matches(&self, reconciler: &str, target: &str) -> bool {
        let saas_file = target.splitn(3, '/').nth(2);
        Pattern::admits(self.reconciler.as_ref(), Some(reconciler))
            && self.target.as_ref().is_none_or(|pattern| pattern.covers(target))
            && self.saas_file.as_deref().is_none_or(|name| saas_file == Some(name))
    }

    /// Whether the rule spells out the cluster, account or saas file that it is for, with no wildcard.
    pub fn is_specific(&self) -> bool {
        let first_part = self.target.as_ref().and_then(|pattern| pattern.as_str().split('/').next());
        self.saas_file.is_some() || first_part.is_some_and(|part| !part.contains(['*', '?', '[']))
    }

    /// The first `reconciler` glob among `rules` that matches none of `names`.
    pub fn unmatched<'a>(rules: &'a [Self], names: &[&str]) -> Option<&'a str> {
        let mut patterns = rules.iter().filter_map(|rule| rule.reconciler.as_ref());
        patterns.find(|pattern| !names.iter().any(|name| pattern.matches(name))).map(Pattern::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_by_all_its_keys_and_is_specific_if_it_spells_out_a_cluster_or_saas_file() {
        for (keys, matches, is_specific) in [
            ("", true, false),
            ("reconciler = 'resources'", false, false),
            ("target = 'prod'", true, true),
            ("target = 'prod/*'", true, true),
            ("target = 'pro*'", true, false),
            ("target = 'stage'", false, true),
            ("saas_file = 'web'", true, true),
            ("saas_file = 'shop'", false, true),
        ] {
            let rule: Adoption = toml_file::parse(&format!("mode = 'apply'\n{keys}")).unwrap();
            assert_eq!(rule.matches("deploy", "prod/shop/web"), matches, "{keys}");
            assert_eq!(rule.is_specific(), is_specific, "{keys}");
        }
    }
}
