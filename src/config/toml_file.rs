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
        // The library's message puts values in double quotes, and names in backticks.
        let cause = match error.message().split_once('"').zip(error.message().rsplit_once('"')) {
            Some(((start, _), (_, end))) => format!("{start}(hidden){end}"),
            None => error.message().into(),
        };
        TomlError { line: before.matches('\n').count() as u32 + 1, cause }
    })
}
