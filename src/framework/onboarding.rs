//! What a plan misses only because the same change is about to create it. Pure.

use super::{adoption::Management, desired_state::DesiredState};
use crate::model::{Code, Finding, Report, Severity};

impl DesiredState {
    /// A reviewer can do nothing about such warnings, so they become remarks.
    pub(super) fn excuse_what_comes_with(&self, base: &Self, report: &mut Report) {
        if !report.findings.iter().any(is_warning) {
            return;
        }
        let namespace = report.target.namespace_path();
        let now = self.owned_in(namespace);
        let before = base.owned_in(namespace);
        let new = Vec::from_iter(now.iter().filter(|object| !before.contains(object)));
        let has_new_namespace = new.iter().any(|object| object.starts_with("Namespace/"));
        for finding in report.findings.iter_mut().filter(|finding| is_warning(finding)) {
            let lacks_namespace = Code::NAMESPACE_MISSING.is_of(finding) || Code::NOT_DRY_RUN.is_of(finding);
            let lacks_new_object = new.iter().any(|object| finding.missing.as_deref() == Some(object));
            if (lacks_namespace && has_new_namespace) || lacks_new_object {
                finding.severity = Severity::Info;
            }
        }
    }

    /// What trueup creates in a namespace, each as `Kind/name`.
    fn owned_in(&self, namespace: &str) -> Vec<String> {
        let targets = self.targets_in(namespace).into_iter().filter(|target| self.rules().is_on(&target.reconciler));
        let applied = targets.filter_map(|target| self.desired(target)).filter(|desired| desired.is_applied);
        applied.flat_map(|desired| desired.describe().owns).collect()
    }
}

fn is_warning(finding: &Finding) -> bool {
    finding.severity == Severity::Warning
}
