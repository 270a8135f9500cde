//! Reads TOML with errors that quote no value, since one may be a secret that was put there by mistake.

use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct TomlError {
    pub line: u32,
    pub cause: String,
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, TomlError> {
    toml::from_str(text).map_err(|error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        TomlError { line: before.matches('\n').count() as u32 + 1, cause: without_values(error.message()) }
    })
}

/// The library's message puts values in double quotes, and names in backticks.
fn without_values(message: &str) -> String {
    match (message.split_once('"'), message.rsplit_once('"')) {
        (Some((start, _)), Some((_, end))) => format!("{start}(hidden){end}"),
        _ => message.into(),
    }
}
