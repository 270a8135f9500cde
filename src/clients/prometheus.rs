//! Prometheus's instant queries.

use std::{path::Path, sync::Arc};

use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::{
    http::{Http, NoAnswer, below},
    vault::{SecretRef, Vault, VaultError},
};
use crate::reads;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub url: Url,
    pub login: Login,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Login {
    Anonymous,
    Basic { user: SecretRef, password: SecretRef },
    Bearer(SecretRef),
}

#[derive(Debug, thiserror::Error)]
pub enum PrometheusError {
    #[error("no login: {0}")]
    Login(#[from] VaultError),
    #[error(transparent)]
    NoAnswer(#[from] NoAnswer),
    /// The reply's own words are dropped, since they can quote labels and credentials.
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("the query gives no number")]
    NoNumber,
    #[error("its address can have no path")]
    Address,
}

pub struct Prometheus {
    http: Http,
    vault: Arc<Vault>,
}

impl Prometheus {
    /// A cluster's Prometheus may have a certificate from the clusters' private CA.
    pub fn new(ca_file: Option<&Path>, vault: Arc<Vault>) -> anyhow::Result<Self> {
        Ok(Self { http: Http::trusting(ca_file)?, vault })
    }

    /// Runs a query, and returns the value of its first series, or `None` if there is none. The value may be NaN.
    pub async fn first_value(&self, access: &Access, query: &str) -> Result<Option<f64>, PrometheusError> {
        // The answer has no version, so no resync may skip the run that has asked.
        reads::note_unverifiable();
        let url = below(&access.url, ["api", "v1", "query"]).ok_or(PrometheusError::Address)?;
        let credentials = Box::pin(self.credentials(&access.login)).await?;
        let request = |client: &reqwest::Client| {
            let request = client.get(url.clone()).query(&[("query", query)]);
            match &credentials {
                Credentials::None => request,
                Credentials::Basic(user, password) => {
                    request.basic_auth(user.expose_secret(), Some(password.expose_secret()))
                }
                Credentials::Bearer(token) => request.bearer_auth(token.expose_secret().trim()),
            }
        };
        let reply = self.http.read(request).await?;
        if reply.status != StatusCode::OK {
            return Err(PrometheusError::Refused(reply.status));
        }
        first_value(&reply.json::<Value>()?["data"])
    }

    async fn credentials(&self, login: &Login) -> Result<Credentials, VaultError> {
        Ok(match login {
            Login::Anonymous => Credentials::None,
            Login::Basic { user, password } => {
                Credentials::Basic(self.vault.field(user).await?, self.vault.field(password).await?)
            }
            Login::Bearer(token) => Credentials::Bearer(self.vault.field(token).await?),
        })
    }
}

enum Credentials {
    None,
    Basic(SecretString, SecretString),
    Bearer(SecretString),
}

fn first_value(data: &Value) -> Result<Option<f64>, PrometheusError> {
    let result = &data["result"];
    let sample = match data["resultType"].as_str() {
        Some("scalar") => result,
        Some("vector") if result[0].is_null() => return Ok(None),
        Some("vector") => &result[0]["value"],
        _ => return Err(PrometheusError::NoNumber),
    };
    sample[1].as_str().and_then(|text| text.parse().ok()).map(Some).ok_or(PrometheusError::NoNumber)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scalar_or_the_first_series_of_a_vector_gives_the_value() {
        for (kind, result, expected) in [
            ("scalar", json!([1, "0.5"]), Some(Some(0.5))),
            ("vector", json!([{"value": [1, "2"]}, {"value": [1, "3"]}]), Some(Some(2.0))),
            ("vector", json!([]), Some(None)),
            ("vector", json!([{"value": [1, "many"]}]), None),
            ("matrix", json!([]), None),
        ] {
            let data = json!({"resultType": kind, "result": result});
            assert_eq!(first_value(&data).ok(), expected, "{data}");
        }
    }
}
