//! Reads the files of an entry from its repository, and parses them.

use std::sync::Arc;

use serde_json::Value;
use tokio::task::spawn_blocking;

use super::notes::{Notes, too_large};
use crate::{
    model::{Code, Finding},
    reconcilers::deploy::saas::Source,
    repo::{
        Checkout,
        files::{File, PathError},
    },
    yaml::{self, Syntax},
};

pub async fn files(checkout: &Arc<Checkout>, source: &Source, path: &str) -> Result<Vec<File>, Finding> {
    let shared = checkout.clone();
    let owned = path.to_owned();
    let read = spawn_blocking(move || shared.history.files(&shared.commit, &owned))
        .await
        .map_err(anyhow::Error::from)
        .flatten();
    // Any error that is not about the path itself means that the mirror is damaged.
    if let Err(error) = &read
        && !error.is::<PathError>()
    {
        checkout.discard(error).await;
    }
    read.map_err(|error| {
        let code = match error.downcast_ref() {
            Some(PathError::Absent) => Code::SOURCE_NOT_FOUND,
            Some(_) => Code::RENDER_ERROR,
            None => Code::UNREACHABLE,
        };
        code.finding(format!("/{path} at `{}` of {} {error:#}", source.reference.name(), source.remote))
    })
}

/// Parses the documents of a file, and leaves out the empty ones.
pub fn documents(path: &str, content: &[u8], notes: &mut Notes) -> Result<Vec<Value>, Finding> {
    let nodes = yaml::parse_all(content, Syntax::of(path))
        .map_err(|error| Code::RENDER_ERROR.finding(format!("{path}, line {}: {}", error.line, error.cause)))?;
    let values = nodes.iter().map(|node| node.to_json(&mut notes.room).ok_or_else(too_large));
    values.filter(|value| !matches!(value, Ok(Value::Null))).collect()
}
