//! How GitHub and GitLab prove who they are, and say that something was pushed. Pure.

use axum::http::{HeaderMap, header::CONTENT_TYPE};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::merge_request::{MergeRequestEvent, PullRequestEvent};
use crate::{config::Forge, model::Push};

const MAX_SIGNATURE_AGE_SECONDS: u64 = 300;

#[derive(serde::Deserialize)]
struct Outline {
    object_kind: Option<String>,
}

impl Forge {
    /// Whether there is any proof to check, so that a body without one need not be kept.
    pub fn offers_proof(self, headers: &HeaderMap) -> bool {
        match self {
            Self::GitHub => headers.contains_key("x-hub-signature-256"),
            Self::GitLab => headers.contains_key("x-gitlab-token") || headers.contains_key("webhook-signature"),
        }
    }

    pub fn is_authentic(self, headers: &HeaderMap, body: &[u8], secret: &str, now: Timestamp) -> bool {
        match self {
            Self::GitHub => {
                let signature = text(headers, "x-hub-signature-256")
                    .and_then(|value| hex::decode(value.strip_prefix("sha256=")?).ok());
                signature.is_some_and(|signature| is_signed(secret.as_bytes(), &[body], &signature))
            }
            Self::GitLab => {
                // Digests are compared, so that not even the secret's length shows in the time taken.
                let token = headers.get("x-gitlab-token").map(Sha256::digest);
                token.is_some_and(|token| token[..].ct_eq(&Sha256::digest(secret)[..]).into())
                    || has_gitlab_signature(headers, body, secret, now) == Some(true)
            }
        }
    }

    /// Returns what an event says was pushed, or `None` for any other kind of event, whose body is not looked at.
    pub fn push(self, headers: &HeaderMap, body: &[u8]) -> serde_json::Result<Option<Push>> {
        match (self, text(headers, "x-github-event"), text(headers, "x-gitlab-event")) {
            (Self::GitHub, Some("push"), _) | (Self::GitLab, _, Some("Push Hook")) => payload(headers, body).map(Some),
            (Self::GitHub, Some("pull_request"), _) => payload(headers, body).map(PullRequestEvent::push),
            (Self::GitLab, _, Some("Merge Request Hook")) => payload(headers, body).map(MergeRequestEvent::push),
            // One hook for a whole GitLab sends every kind of event under this name.
            (Self::GitLab, _, Some("System Hook")) => match payload::<Outline>(headers, body)?.object_kind.as_deref() {
                Some("push") => payload(headers, body).map(Some),
                Some("merge_request") => payload(headers, body).map(MergeRequestEvent::push),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }
}

fn payload<T: DeserializeOwned>(headers: &HeaderMap, body: &[u8]) -> serde_json::Result<T> {
    let is_form =
        text(headers, CONTENT_TYPE.as_str()).is_some_and(|kind| kind.starts_with("application/x-www-form-urlencoded"));
    if is_form && let Some((_, payload)) = url::form_urlencoded::parse(body).find(|(name, _)| name == "payload") {
        return serde_json::from_str(&payload);
    }
    serde_json::from_slice(body)
}

/// Checks the signature of one of GitLab's signing tokens, which start with `whsec_`.
fn has_gitlab_signature(headers: &HeaderMap, body: &[u8], secret: &str, now: Timestamp) -> Option<bool> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok().filter(|key| !key.is_empty())?;
    let id = text(headers, "webhook-id")?;
    let sent = text(headers, "webhook-timestamp")?;
    let is_fresh = now.as_second().abs_diff(sent.parse().ok()?) <= MAX_SIGNATURE_AGE_SECONDS;
    let signed = [id.as_bytes(), b".", sent.as_bytes(), b".", body];
    let offered = text(headers, "webhook-signature")?.split(' ').take(4);
    let mut signatures = offered.filter_map(|one| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok());
    Some(is_fresh && signatures.any(|signature| is_signed(&key, &signed, &signature)))
}

fn is_signed(key: &[u8], parts: &[&[u8]], signature: &[u8]) -> bool {
    let mac = Hmac::<Sha256>::new_from_slice(key);
    mac.is_ok_and(|mac| parts.iter().fold(mac, Mac::chain_update).verify_slice(signature).is_ok())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &[u8] = br#"{"ref":"refs/heads/main"}"#;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_github_signature_covers_key_and_body() {
        let signed = headers(&[(
            "x-hub-signature-256",
            "sha256=703ba1a7bc9d9b9ca558c1bd08a021aa8cc7b374fcb7776a540213c534cc5613",
        )]);
        let check = |body, key| Forge::GitHub.is_authentic(&signed, body, key, Timestamp::UNIX_EPOCH);
        assert!(check(BODY, "trueup-test"));
        assert!(!check(BODY, "another") && !check(b"{}", "trueup-test"));
    }

    #[test]
    fn a_gitlab_signature_counts_only_while_it_is_fresh() {
        let digest =
            Hmac::<Sha256>::new_from_slice(b"key").unwrap().chain_update(b"id-1.1000.").chain_update(BODY).finalize();
        let offered = format!("v1,AAAA v1,{}", BASE64_STANDARD.encode(digest.into_bytes()));
        let signed = headers(&[("webhook-id", "id-1"), ("webhook-timestamp", "1000"), ("webhook-signature", &offered)]);
        let check = |key, now| Forge::GitLab.is_authentic(&signed, BODY, key, Timestamp::from_second(now).unwrap());
        assert!(check("whsec_a2V5", 1200));
        assert!(!check("whsec_a2V5", 1400) && !check("whsec_b3RoZXI=", 1200));
    }
}
