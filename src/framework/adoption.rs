//! Whether trueup applies a target, by the rules of the settings and of the repository.

use std::sync::Arc;

use crate::{
    catalog::{Entry, Snapshot},
    config::{ADOPTION_FILE, Adoption, Role},
    model::{Code, Finding, Place, Target},
};

/// `None` if the repository has no file of rules. One that cannot be read has no rules, and so shadows everything.
#[derive(Clone, Default)]
pub struct RepositoryRules(Option<Arc<[Adoption]>>);

impl RepositoryRules {
    /// `reconcilers` are the names that a rule may match.
    pub fn read(snapshot: &Snapshot, reconcilers: &[&str]) -> (Self, Option<Finding>) {
        let fault = |line, cause: &str| {
            let finding =
                Code::INVALID_DATA.finding(format!("{cause}; until that is mended, these rules apply nothing"));
            (Self(Some(Arc::default())), Some(finding.at(&Place { file: ADOPTION_FILE.into(), line })))
        };
        let bytes = match snapshot.get(ADOPTION_FILE) {
            None => return (Self(None), None),
            Some(Entry::Resource(bytes)) => bytes,
            Some(_) => return fault(1, "it is not an ordinary file"),
        };
        let rules = match Adoption::parse_all(bytes) {
            Ok(rules) => rules,
            Err(error) => return fault(error.line, &error.cause),
        };
        // A misspelt name in a `shadow` rule would leave its targets to a later rule.
        if let Some(glob) = Adoption::unmatched(&rules, reconcilers) {
            let line = String::from_utf8_lossy(bytes).lines().position(|line| line.contains(glob)).unwrap_or(0);
            return fault(line as u32 + 1, &format!("the rule for `{glob}` matches no reconciler"));
        }
        (Self(Some(rules.into())), None)
    }

    pub fn is_same_file_as(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn exist_beside(&self, settings: &[Adoption]) -> bool {
        self.0.is_some() || !settings.is_empty()
    }

    /// With no rule at all, a target is applied. Once there is one, a slip in a glob cannot switch writing on.
    pub fn role(&self, settings: &[Adoption], target: &Target) -> Role {
        let by = |rules| Role::of(rules, &target.reconciler, &target.name).filter(|role| *role != Role::Repository);
        let unmatched = if self.exist_beside(settings) { Role::Shadow } else { Role::Apply };
        by(settings).or_else(|| by(self.0.as_deref()?)).unwrap_or(unmatched)
    }
}
