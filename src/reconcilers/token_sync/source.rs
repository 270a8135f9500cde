//! Finds the token of a service account.

use std::sync::Arc;

use secrecy::SecretString;
use serde_json::{Value, json};

use super::desired::{Entry, TOKENS};
use crate::{
    clients::kube::{Kind, Kube, KubeError, Namespace},
    k8s::{
        marks::{self, annotation},
        object::Object,
    },
    model::{Code, Finding, decode_base64},
};

const ACCOUNT: Kind = Kind::v1("", "ServiceAccount", "serviceaccounts");
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

pub enum Source {
    Token(SecretString),
    /// The account has no token yet. The object is a Secret for the cluster to fill, if none has been asked for.
    Pending(Finding, Option<Arc<Object>>),
}

/// The token is taken from the first of the account's Secrets, by name, that has one.
pub async fn read(kube: &Kube, entry: &Entry) -> Result<Source, Finding> {
    let Namespace { access, name: namespace } = &entry.source;
    let secrets = Kind::SECRET.into();
    let unread =
        |error: KubeError| error.finding(&format!("read the token of {}", entry.described()), access).at(&entry.place);
    let mut listed = kube.metadata(access, &secrets, namespace).await.map_err(unread)?;
    listed.retain(|secret| annotation(secret, ACCOUNT_NAME) == Some(&entry.account));
    let mut names = Vec::from_iter(listed.into_iter().filter_map(|secret| secret.name));
    names.sort();
    let mut is_asked_for = false;
    for name in names {
        let secret = kube.object(access, &secrets, namespace, &name).await.map_err(unread)?;
        let Some(secret) = secret.filter(|secret| secret["type"] == TOKEN_TYPE) else { continue };
        match token(&secret) {
            Some(token) => return Ok(Source::Token(token.into())),
            None => is_asked_for = true,
        }
    }
    let pending = |why: &str| {
        Code::TOKEN_PENDING
            .finding(format!("Secret/{} waits, since {} {why}", entry.name, entry.described()))
            .at(&entry.place)
    };
    if is_asked_for {
        return Ok(Source::Pending(pending("has no token yet"), None));
    }
    let account = kube.object(access, &ACCOUNT.into(), namespace, &entry.account).await.map_err(unread)?;
    if account.is_none() {
        return Ok(Source::Pending(pending("does not exist"), None));
    }
    Ok(Source::Pending(pending("has no token yet"), request(entry).map(Arc::new)))
}

fn token(secret: &Value) -> Option<String> {
    let bytes = decode_base64(secret["data"]["token"].as_str()?)?;
    String::from_utf8(bytes).ok().filter(|token| !token.is_empty())
}

/// Builds the Secret that asks the cluster for a token. Its mark is of no integration that prunes, so it stays.
fn request(entry: &Entry) -> Option<Object> {
    let annotations = json!({ACCOUNT_NAME: entry.account, marks::INTEGRATION: format!("{}-unmanaged", TOKENS.name)});
    let metadata = json!({"name": format!("{}-token-trueup", entry.account), "annotations": annotations});
    Object::new(json!({"apiVersion": "v1", "kind": "Secret", "type": TOKEN_TYPE, "metadata": metadata}), &entry.place)
        .ok()
}
