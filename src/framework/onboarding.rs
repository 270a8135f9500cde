//! What a plan misses only because the same change is about to create it. Pure.

use super::{adoption::Management, desired_state::DesiredState};
use crate::model::{Code, Report, Severity};

impl DesiredState {
    /// A reviewer can do nothing about such warnings, so they become remarks.
    pub(super) fn excuse_what_comes_with(&self, base: &Self, report: &mut Report) {
        let (home, is_warning) = (report.target.namespace_path().to_owned(), |severity| severity == Severity::Warning);
        if !report.findings.iter().any(|finding| is_warning(finding.severity)) {
            return;
        }
        let now = self.owned_in(&home);
        let before = base.owned_in(&home);
        let new = Vec::from_iter(now.iter().filter(|object| !before.contains(object)));
        let has_new_namespace = new.iter().any(|object| object.starts_with("Namespace/"));
        for finding in report.findings.iter_mut().filter(|finding| is_warning(finding.severity)) {
            let lacks_namespace = Code::NAMESPACE_MISSING.is_of(finding) || Code::NOT_DRY_RUN.is_of(finding);
            if lacks_namespace && has_new_namespace
                || new.iter().any(|object| finding.missing.as_deref() == Some(object))
            {
                finding.severity = Severity::Info;
            }
        }
    }

    /// What trueup creates in a namespace, each as `Kind/name`.
    fn owned_in(&self, home: &str) -> Vec<String> {
        let targets = self.targets_in(home).into_iter().filter(|target| self.rules().is_on(&target.reconciler));
        let applied = targets.filter_map(|target| self.desired(target)).filter(|desired| desired.is_applied);
        applied.flat_map(|desired| desired.describe().owns).collect()
    }
}
