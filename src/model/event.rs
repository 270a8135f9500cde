//! What comes in over the broker, and the envelope of what goes out.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A CloudEvent 1.0 in structured JSON.
#[derive(Debug, Serialize, JsonSchema)]
pub struct CloudEvent<T> {
    #[schemars(extend("const" = "1.0"))]
    specversion: &'static str,
    /// The same in every copy of this event, and in no other event.
    pub id: String,
    /// `/` and the installation's subject prefix.
    source: String,
    /// `trueup.report.v1`, `trueup.summary.v1` and so on, by what `data` is.
    #[serde(rename = "type")]
    kind: &'static str,
    /// `RECONCILER/TARGET` for a report, the commit for a summary.
    subject: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    time: Timestamp,
    #[schemars(extend("const" = "application/json"))]
    datacontenttype: &'static str,
    data: T,
}

impl<T> CloudEvent<T> {
    pub fn new(id: String, source: String, kind: &'static str, subject: String, time: Timestamp, data: T) -> Self {
        Self { specversion: "1.0", id, source, kind, subject, time, datacontenttype: "application/json", data }
    }
}

impl<T: DeserializeOwned> CloudEvent<T> {
    /// The `data` of an event, whatever else it holds.
    pub fn data_of(json: &[u8]) -> serde_json::Result<T> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            data: T,
        }

        serde_json::from_slice(json).map(|Envelope { data }| data)
    }
}

/// A hint that a branch has moved. What changed is always taken from git.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Push {
    /// The full name, such as `refs/heads/main`.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The commit that was pushed. With it, the push gets a summary even if a later one overtakes it.
    pub after: Option<String>,
    /// The repository that was pushed to. Without it, the tracked one is meant.
    pub repository: Option<Repository>,
}

/// A hint that an entry of Vault has changed. What it holds is always read from Vault.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct VaultChange {
    /// As the data names it, such as `secret/team/db`.
    pub path: String,
}

/// A URL, or the `repository` object of a GitHub or GitLab payload.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Repository {
    Url(String),
    Forge {
        clone_url: Option<String>,
        ssh_url: Option<String>,
        html_url: Option<String>,
        git_http_url: Option<String>,
        git_ssh_url: Option<String>,
        url: Option<String>,
    },
}

impl Push {
    /// Whether the ref is a branch, or the head of a GitHub or GitLab merge request.
    pub fn may_be_merged(&self) -> bool {
        match self.reference.split('/').collect::<Vec<_>>()[..] {
            ["refs", "heads", _, ..] => true,
            ["refs", "pull" | "merge-requests", number, "head"] => number.parse::<u64>().is_ok(),
            _ => false,
        }
    }

    /// Every URL by which the hint names its repository.
    pub fn urls(&self) -> Vec<&str> {
        match &self.repository {
            None => Vec::new(),
            Some(Repository::Url(url)) => vec![url],
            Some(Repository::Forge { clone_url, ssh_url, html_url, git_http_url, git_ssh_url, url }) => {
                [clone_url, ssh_url, html_url, git_http_url, git_ssh_url, url]
                    .into_iter()
                    .filter_map(Option::as_deref)
                    .collect()
            }
        }
    }

    /// Forges announce a deleted branch as a push of the zero id.
    pub fn deletes_branch(&self) -> bool {
        self.after.as_deref().is_some_and(|id| !id.is_empty() && id.bytes().all(|byte| byte == b'0'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_branch_or_the_head_of_a_merge_request_may_be_merged() {
        for (reference, expected) in [
            ("refs/heads/team/topic", true),
            ("refs/pull/7/head", true),
            ("refs/merge-requests/7/head", true),
            ("refs/pull/7/merge", false),
            ("refs/pull/seven/head", false),
            ("refs/tags/v1", false),
            ("refs/heads", false),
        ] {
            let push = Push { reference: reference.into(), after: None, repository: None };
            assert_eq!(push.may_be_merged(), expected, "{reference}");
        }
    }
}
