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
    /// They come before the repository's.
    settings: Arc<[Adoption]>,
    /// The reconcilers that are off unless the repository turns them on.
    optional: Arc<[&'static str]>,
    file: Option<Arc<File>>,
}

/// One that cannot be read has no rules, and so shadows everything.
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
    /// The first one that matches.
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
        let mut file = entry.map(|entry| File::read(entry, reconcilers));
        if let Some(file) = file.as_mut().filter(|file| file.content.has_take_over()) {
            file.old_switches = old_switches()?.into();
        }
        Ok(Self { file: file.map(Arc::new), ..self.clone() })
    }

    pub(super) fn has_same_file_as(&self, other: &Self) -> bool {
        let [own, theirs] =
            [self, other].map(|rules| rules.file.as_ref().map(|file| (&file.bytes, &file.old_switches)));
        own == theirs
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
        fn first<'a>(rules: &'a [Adoption], reconciler: &str, target: &str) -> Option<&'a Adoption> {
            rules.iter().find(|rule| rule.matches(reconciler, target)).filter(|rule| rule.mode != Role::Repository)
        }

        if let Some(rule) = first(&self.settings, reconciler, target) {
            return Ruling { role: rule.mode, rule: Some(rule), old_switches: None };
        }
        let file = self.file.as_ref();
        let rule = file.and_then(|file| first(&file.content.adoption, reconciler, target));
        let unmatched = if self.exist() { Role::Shadow } else { Role::Apply };
        let is_broad = rule.is_some_and(|rule| !rule.is_specific());
        Ruling {
            role: rule.map_or(unmatched, |rule| rule.mode),
            rule,
            old_switches: file.filter(|_| is_broad).map(|file| file.old_switches.clone()),
        }
    }
}

/// What is wrong with the repository's file.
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
