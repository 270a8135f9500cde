//! How changes go out in waves: the installation's settings, and each team's own in the repository.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Pattern, Span,
    toml_file::{self, TomlError},
};

pub const WAVES_FILE: &str = ".trueup/waves.toml";

/// A change that replaces the pods of one app in several namespaces goes out in waves.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Waves {
    pub enabled: bool,
    /// How long each namespace of a wave must be healthy before the next wave begins.
    pub bake: Span,
    /// Whether a halt rolls the change back in the namespaces that it has reached.
    pub roll_back: bool,
}

impl Default for Waves {
    fn default() -> Self {
        Self { enabled: true, bake: Span::seconds(60), roll_back: false }
    }
}

/// The content of a [`WAVES_FILE`].
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WavesFile {
    /// Each team's own settings, by the `name` of its app.
    pub apps: BTreeMap<String, AppWaves>,
}

/// One app's own settings. For a key that is absent, the installation's setting holds.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppWaves {
    pub enabled: Option<bool>,
    pub bake: Option<Span>,
    /// The clusters of each wave.
    pub order: Vec<Vec<Pattern>>,
}

impl WavesFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, TomlError> {
        toml_file::parse(&String::from_utf8_lossy(bytes))
    }
}
