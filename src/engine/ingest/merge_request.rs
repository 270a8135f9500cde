//! A forge's event about a merge request, as the push that it amounts to. Pure.
//!
//! A request from a branch of the same repository is that branch, so its push and its event make one plan. One from a
//! fork is the ref that the forge keeps for it, so that no URL from an event is ever fetched.

use serde::Deserialize;

use crate::model::{Push, Repository};

#[derive(Deserialize)]
pub struct PullRequestEvent {
    action: String,
    number: Option<u64>,
    pull_request: PullRequest,
    repository: Option<Repository>,
}

#[derive(Deserialize)]
struct PullRequest {
    number: Option<u64>,
    head: Side,
    base: Option<Side>,
}

#[derive(Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: String,
    repo: Option<Named>,
}

#[derive(Deserialize, PartialEq)]
struct Named {
    id: Option<u64>,
    full_name: Option<String>,
    clone_url: Option<String>,
}

impl PullRequestEvent {
    pub fn push(self) -> Option<Push> {
        let PullRequest { number, head, base } = self.pull_request;
        let is_fork = base.is_some_and(|base| base.repo.is_some() && base.repo != head.repo);
        let reference = if is_fork {
            format!("refs/pull/{}/head", self.number.or(number)?)
        } else {
            format!("refs/heads/{}", head.branch)
        };
        let has_new_commits = matches!(&*self.action, "opened" | "reopened" | "synchronize" | "ready_for_review");
        has_new_commits.then_some(Push { reference, after: None, repository: self.repository })
    }
}

#[derive(Deserialize)]
pub struct MergeRequestEvent {
    object_attributes: MergeRequest,
    project: Option<Repository>,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    action: Option<String>,
    source_branch: String,
    source_project_id: Option<u64>,
    target_project_id: Option<u64>,
    /// An update has this field only if commits were pushed.
    oldrev: Option<String>,
}

impl MergeRequestEvent {
    pub fn push(self) -> Option<Push> {
        let request = self.object_attributes;
        let reference = if request.source_project_id == request.target_project_id {
            format!("refs/heads/{}", request.source_branch)
        } else {
            format!("refs/merge-requests/{}/head", request.iid)
        };
        let has_new_commits =
            matches!(request.action.as_deref(), Some("open" | "reopen") | None) || request.oldrev.is_some();
        has_new_commits.then_some(Push { reference, after: None, repository: self.project })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_request_with_new_commits_is_a_push_to_its_branch_or_to_the_ref_of_its_fork() {
        for (action, source_project, oldrev, expected) in [
            ("open", 1, None, Some("refs/heads/fix")),
            ("open", 2, None, Some("refs/merge-requests/7/head")),
            ("update", 1, Some("abc"), Some("refs/heads/fix")),
            ("update", 1, None, None),
            ("close", 1, None, None),
        ] {
            let event = json!({"object_attributes": {
                "iid": 7,
                "action": action,
                "source_branch": "fix",
                "source_project_id": source_project,
                "target_project_id": 1,
                "oldrev": oldrev,
            }});
            let push = serde_json::from_value::<MergeRequestEvent>(event).unwrap().push();
            assert_eq!(push.map(|push| push.reference).as_deref(), expected, "{action} from project {source_project}");
        }
    }
}
