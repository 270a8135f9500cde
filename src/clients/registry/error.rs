//! Why a registry gave no verdict on an image.

use reqwest::StatusCode;

use crate::clients::http::{NoAnswer, Reply};

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("it refuses access ({0})")]
    Denied(StatusCode),
    /// The registry names this origin in a redirect, or as the source of its tokens.
    #[error("it refers to {0}, which is not https or not among restrict.hosts")]
    BadReferral(String),
    #[error("{0}")]
    Unreachable(String),
}

impl From<NoAnswer> for RegistryError {
    fn from(cause: NoAnswer) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

pub(super) fn successful(reply: Reply) -> Result<Reply, RegistryError> {
    match reply.status {
        StatusCode::OK => Ok(reply),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(RegistryError::Denied(status)),
        status => Err(RegistryError::Unreachable(format!("it answered {status}"))),
    }
}
