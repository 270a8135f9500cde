//! Addresses on the status page and the forge. Whatever comes from the data is percent-encoded.

use crate::{
    config::Ui,
    model::{Commit, Finding, Target},
    python::quote,
};

/// From the top of the page.
pub fn target_path(target: &Target) -> String {
    format!("/target?reconciler={}&name={}", quote(&target.reconciler, ""), quote(&target.name, "/"))
}

/// `None` until the page's URL is set.
pub fn page(ui: &Ui, path: &str) -> Option<String> {
    Some(format!("{}{path}", ui.url.as_ref()?.as_str().trim_end_matches('/')))
}

pub fn commit_path(commit: &Commit, is_plan: bool) -> String {
    format!("/{}/{commit}", if is_plan { "plans" } else { "commits" })
}

/// GitHub and GitLab both understand this form.
pub fn source(ui: &Ui, commit: Option<&Commit>, finding: &Finding) -> Option<String> {
    let home = ui.repository_url.as_ref()?.as_str().trim_end_matches('/');
    Some(format!("{home}/blob/{}/{}#L{}", commit?, quote(finding.file.as_deref()?, "/"), finding.line.unwrap_or(1)))
}
