//! Which reconcilers are on, and whether trueup applies a target, by the settings and by the repository's file.

use std::sync::Arc;

use crate::{
    catalog::{Entry, OldSwitches},
    config::{ADOPTION_FILE, Adoption, AdoptionFile, Role},
    model::{Code, Finding, Place, Target},
};

/// Which tool keeps a target in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ManagedBy {
    Trueup,
    /// Nothing switches qontract-reconcile off for it.
    Peer,
    Nobody,
}

/// What a run may ask about other targets.
pub trait Management: Sync {
    fn rules(&self) -> &Rules;

    fn managed_by(&self, target: &Target) -> Option<ManagedBy>;
}

#[derive(Clone, Default)]
pub struct Rules {
    /// The rules of the settings come before the repository's.
    settings: Arc<[Adoption]>,
    /// The reconcilers that are off unless the repository turns them on.
    optional: Arc<[&'static str]>,
    file: Option<Arc<File>>,
}

/// The repository's adoption file. If it cannot be read it has no rules, and so shadows everything.
#[derive(Default)]
struct File {
    bytes: Arc<[u8]>,
    content: AdoptionFile,
    fault: Option<Finding>,
    old_switches: Arc<OldSwitches>,
}

/// What the rules say about one target.
pub struct Ruling<'a> {
    pub role: Role,
    /// The first rule that matches the target.
    pub rule: Option<&'a Adoption>,
    /// The names in `disable.integrations` that are no hand-over.
    pub old_switches: Option<Arc<OldSwitches>>,
}

impl Ruling<'_> {
    pub fn names_saas_file(&self) -> bool {
        self.rule.is_some_and(|rule| rule.saas_file.is_some())
    }

    pub fn hands_over_saas_file(&self) -> bool {
        self.role == Role::TakeOver && self.names_saas_file()
    }
}

impl Rules {
    pub(super) fn new(settings: &[Adoption], optional: &[&'static str]) -> Self {
        Self { settings: settings.into(), optional: optional.into(), file: None }
    }

    /// `reconcilers` are the names that the file may use. `old_switches` is called only if a rule needs them.
    pub(super) fn with_file<E>(
        &self,
        entry: Option<&Entry>,
        reconcilers: &[&str],
        old_switches: impl FnOnce() -> Result<OldSwitches, E>,
    ) -> Result<Self, E> {
        let Some(entry) = entry else { return Ok(Self { file: None, ..self.clone() }) };
        let mut file = File::read(entry, reconcilers);
        if file.content.has_take_over() {
            file.old_switches = old_switches()?.into();
        }
        Ok(Self { file: Some(Arc::new(file)), ..self.clone() })
    }

    pub(super) fn has_same_file_as(&self, other: &Self) -> bool {
        match (&self.file, &other.file) {
            (Some(own), Some(theirs)) => own.bytes == theirs.bytes && own.old_switches == theirs.old_switches,
            (None, None) => true,
            _ => false,
        }
    }

    pub(super) fn turns_on_the_same_as(&self, other: &Self) -> bool {
        self.optional.iter().all(|name| self.is_on(name) == other.is_on(name))
    }

    pub(super) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn exist(&self) -> bool {
        self.has_file() || !self.settings.is_empty()
    }

    pub fn is_on(&self, reconciler: &str) -> bool {
        let mut enabled = self.file.iter().flat_map(|file| &file.content.enabled);
        !self.optional.contains(&reconciler) || enabled.any(|name| name == reconciler)
    }

    /// With no rule at all, a target is applied. Once there is one, a slip in a glob cannot switch writing on.
    pub fn ruling(&self, reconciler: &str, target: &str) -> Ruling<'_> {
        if let Some(rule) = deciding_rule(&self.settings, reconciler, target) {
            return Ruling { role: rule.mode, rule: Some(rule), old_switches: None };
        }
        if let Some(file) = &self.file
            && let Some(rule) = deciding_rule(&file.content.adoption, reconciler, target)
        {
            let old_switches = if rule.is_specific() { None } else { Some(file.old_switches.clone()) };
            return Ruling { role: rule.mode, rule: Some(rule), old_switches };
        }
        let role = if self.exist() { Role::Shadow } else { Role::Apply };
        Ruling { role, rule: None, old_switches: None }
    }
}

/// Returns the first rule that matches, unless that one leaves the decision to the repository.
fn deciding_rule<'a>(rules: &'a [Adoption], reconciler: &str, target: &str) -> Option<&'a Adoption> {
    let first = rules.iter().find(|rule| rule.matches(reconciler, target))?;
    if first.mode == Role::Repository { None } else { Some(first) }
}

/// Returns what is wrong with the repository's file, if anything is.
pub(super) fn fault(entry: &Entry, reconcilers: &[&str]) -> Option<Finding> {
    File::read(entry, reconcilers).fault
}

impl File {
    fn read(entry: &Entry, reconcilers: &[&str]) -> Self {
        let Entry::Resource(bytes) = entry else {
            return Self::broken(Arc::default(), 1, "it is not an ordinary file");
        };
        let content = match AdoptionFile::parse(bytes) {
            Ok(content) => content,
            Err(error) => return Self::broken(bytes.clone(), error.line, &error.cause),
        };
        // A misspelt name in a `shadow` rule would leave its targets to a later rule.
        let unknown = content.enabled.iter().map(String::as_str).find(|name| !reconcilers.contains(name));
        if let Some(name) = unknown.or_else(|| Adoption::unmatched(&content.adoption, reconcilers)) {
            let line = String::from_utf8_lossy(bytes).lines().position(|line| line.contains(name)).unwrap_or(0);
            return Self::broken(bytes.clone(), line as u32 + 1, &format!("`{name}` matches no reconciler"));
        }
        Self { bytes: bytes.clone(), content, ..Self::default() }
    }

    fn broken(bytes: Arc<[u8]>, line: u32, cause: &str) -> Self {
        let finding = Code::INVALID_DATA.finding(format!("{cause}; until that is mended, these rules apply nothing"));
        Self { bytes, fault: Some(finding.at(&Place { file: ADOPTION_FILE.into(), line })), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(settings: Option<Role>, file: Option<&str>) -> Rules {
        let settings = settings.map(|mode| Adoption { reconciler: None, target: None, saas_file: None, mode });
        let entry = file.map(|text| Entry::Resource(text.as_bytes().into()));
        let no_switches = || Ok::<_, ()>(OldSwitches::new());
        Rules::new(settings.as_slice(), &[]).with_file(entry.as_ref(), &["deploy", "resources"], no_switches).unwrap()
    }

    #[test]
    fn the_settings_come_first_and_a_target_that_no_rule_matches_is_shadowed() {
        let applies_deploy = "[[adoption]]\nreconciler = 'deploy'\nmode = 'apply'";
        let applies_resources = "[[adoption]]\nreconciler = 'resources'\nmode = 'apply'";
        for (settings, file, expected) in [
            (None, None, Role::Apply),
            (None, Some(applies_deploy), Role::Apply),
            (None, Some(applies_resources), Role::Shadow),
            (None, Some("this is not TOML"), Role::Shadow),
            (Some(Role::Shadow), Some(applies_deploy), Role::Shadow),
            (Some(Role::Repository), Some(applies_deploy), Role::Apply),
            (Some(Role::Repository), None, Role::Shadow),
        ] {
            let role = rules(settings, file).ruling("deploy", "prod/shop/web").role;
            assert_eq!(role, expected, "{settings:?} with {file:?}");
        }
    }
}
