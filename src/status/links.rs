//! Addresses on the status page and the forge. Whatever comes from the data is percent-encoded.

use crate::{
    config::Ui,
    model::{Commit, Finding, Target},
    python::quote,
};

/// Returns the path of a target's view, from the root of the status page.
pub fn target_path(target: &Target) -> String {
    format!("/target?reconciler={}&name={}", quote(&target.reconciler, ""), quote(&target.name, "/"))
}

/// Returns the URL of `path` on the status page, if `ui.url` is set.
pub fn page(ui: &Ui, path: &str) -> Option<String> {
    Some(format!("{}{path}", ui.url.as_ref()?.as_str().trim_end_matches('/')))
}

pub fn commit_path(commit: &Commit, is_plan: bool) -> String {
    format!("/{}/{commit}", if is_plan { "plans" } else { "commits" })
}

/// Returns the URL of the line that a finding points at, in a form that both GitHub and GitLab understand.
pub fn source(ui: &Ui, commit: Option<&Commit>, finding: &Finding) -> Option<String> {
    let home = ui.repository_url.as_ref()?.as_str().trim_end_matches('/');
    let commit = commit?;
    let file = quote(finding.file.as_deref()?, "/");
    let line = finding.line.unwrap_or(1);
    Some(format!("{home}/blob/{commit}/{file}#L{line}"))
}
