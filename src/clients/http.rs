//! What every HTTP client here has in common: limits, retries of reads, and errors that quote no body.

use std::{error::Error, fs, path::Path, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, Request, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use url::Url;

use crate::{retry, slots};

const MAX_REPLY_BYTES: usize = 64 << 20;

/// The client is built on first use, because loading the system's certificates takes longer than a whole `check`.
#[derive(Default)]
pub struct Http {
    private_ca: Vec<Certificate>,
    client: OnceLock<Result<Client, NoAnswer>>,
}

impl Http {
    pub fn trusting(ca_file: Option<&Path>) -> Result<Self> {
        let Some(file) = ca_file else { return Ok(Self::default()) };
        let pem = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let private_ca = Certificate::from_pem_bundle(&pem).unwrap_or_default();
        ensure!(!private_ca.is_empty(), "{} holds no PEM certificate", file.display());
        Ok(Self { private_ca, client: OnceLock::new() })
    }

    /// Sends the request once.
    pub async fn send(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Reply, NoAnswer> {
        let (client, request) = request(self.client()?).build_split();
        let request = request?;
        let service = request.url().origin().ascii_serialization();
        slots::waiting_for(&service, Self::exchange(client, request)).await
    }

    async fn exchange(client: Client, request: Request) -> Result<Reply, NoAnswer> {
        let mut response = client.execute(request).await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(NoAnswer(format!("the reply is larger than the limit of {} MiB", MAX_REPLY_BYTES >> 20)));
            }
        }
        Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
    }

    /// Sends a request that is safe to repeat, and repeats it after 429, 5xx or no answer. It obeys `Retry-After`.
    pub async fn read(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Reply, NoAnswer> {
        let asked_wait = |outcome: &Result<Reply, NoAnswer>| match outcome {
            Ok(reply) if reply.is_transient() => Some(retry_after(&reply.headers).unwrap_or_default()),
            Ok(_) => None,
            Err(_) => Some(Duration::ZERO),
        };
        retry::briefly(|| self.send(&request), asked_wait).await
    }

    fn client(&self) -> Result<&Client, NoAnswer> {
        let build = || {
            let builder = Client::builder()
                .user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")))
                // A redirect would carry credentials to a host that nobody named.
                .redirect(redirect::Policy::none())
                .connect_timeout(Duration::from_secs(5))
                .timeout(Duration::from_secs(20))
                .tls_certs_merge(self.private_ca.clone());
            Ok(builder.build()?)
        };
        self.client.get_or_init(build).as_ref().map_err(NoAnswer::clone)
    }
}

pub struct Reply {
    pub status: StatusCode,
    headers: reqwest::header::HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    pub fn says(&self, words: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(words)
    }

    pub fn is_transient(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::TOO_MANY_REQUESTS
    }

    pub fn xml<T: DeserializeOwned>(&self) -> Result<T, NoAnswer> {
        quick_xml::de::from_reader(&*self.body)
            .map_err(|_| NoAnswer(format!("the reply ({}) is not the XML expected", self.status)))
    }

    /// The error leaves out serde's own message, since that can quote the body, and the body can hold secrets.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, NoAnswer> {
        serde_json::from_slice(&self.body)
            .map_err(|_| NoAnswer(format!("the reply ({}) is not the JSON expected", self.status)))
    }
}

/// Why a request got no answer that can be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(String);

impl From<reqwest::Error> for NoAnswer {
    fn from(error: reqwest::Error) -> Self {
        Self(root_cause(&error.without_url()))
    }
}

/// Finds the innermost cause, such as "Connection refused". The layers above it only say that a request failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date.
pub fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let moment = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
    Some(moment.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
}

/// Appends each segment to `base` as text. The result is `None` if a segment would be lost or would climb out.
pub fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Option<Url> {
    let mut url = base.clone();
    for segment in segments {
        if matches!(segment, "" | "." | "..") || segment.contains(char::is_control) {
            return None;
        }
        url.path_segments_mut().ok()?.pop_if_empty().push(segment);
    }
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_seconds_and_as_a_date() {
        let wait = |text: &str| {
            let headers = http::HeaderMap::from_iter([(http::header::RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers).map(|wait| wait.as_secs())
        };
        assert_eq!(wait("7"), Some(7));
        assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
        assert!(wait("Fri, 01 Jan 2100 00:00:00 GMT") > Some(3600));
        assert_eq!(wait("-1"), None);
    }

    #[test]
    fn a_segment_stays_one_segment() {
        let base = Url::parse("https://example.com/api/").unwrap();
        assert_eq!(
            below(&base, ["a/b?c#d", "%2e%2e"]).unwrap().as_str(),
            "https://example.com/api/a%2Fb%3Fc%23d/%252e%252e"
        );
        assert!(["", ".", "..", ".\t."].iter().all(|segment| below(&base, [*segment]).is_none()));
    }
}
