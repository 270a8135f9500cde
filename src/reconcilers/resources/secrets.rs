//! What one rendering reads from Vault, or the placeholders that stand for it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
};

use tokio::runtime::Handle;

use crate::{
    clients::vault::{Values, Vault, VaultError, Versions},
    model::{Code, Finding, UndoneRotations},
    redact::PLACEHOLDER,
    template::resource::{self, Lookup},
};

const MAX_ENTRIES: usize = 200;

/// The methods that read Vault block the thread.
#[derive(Clone, Default)]
pub struct Secrets {
    vault: Option<(Arc<Vault>, Handle)>,
    /// The paths and fields that may be named in a finding. Any other may be made of a secret.
    nameable: BTreeSet<String>,
    used: Arc<Mutex<Used>>,
}

#[derive(Default)]
pub struct Used {
    entries: HashMap<(String, Option<u32>), Result<Values, VaultError>>,
    /// Every path and field that was asked for.
    pub names: BTreeSet<String>,
    pub values: BTreeSet<String>,
    pub versions: Versions,
}

impl Secrets {
    pub fn placeholders() -> Self {
        Self::default()
    }

    /// `nameable` is what the same entry asks for when it gets placeholders.
    pub fn real(vault: Arc<Vault>, runtime: Handle, nameable: BTreeSet<String>, undone: UndoneRotations) -> Self {
        let used = Used { versions: Versions::undoing(undone), ..Used::default() };
        Self { vault: Some((vault, runtime)), nameable, used: Arc::new(used.into()) }
    }

    pub fn source(&self) -> resource::Vault {
        if self.vault.is_some() { resource::Vault::Real } else { resource::Vault::Placeholders }
    }

    pub fn used(&self) -> std::sync::MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers one call of `vault` in a template.
    pub fn field(&self, Lookup { path, field, version, may_be_absent }: Lookup) -> Result<Option<String>, Finding> {
        let value = match self.read_field(&path, &field, version) {
            Ok(value) => {
                self.used().values.insert(value.clone());
                Some(value)
            }
            Err(VaultError::Absent(_)) if may_be_absent => None,
            Err(error) => return Err(self.lookup_failure(&error, &path, &field)),
        };
        if self.used().entries.len() > MAX_ENTRIES {
            let message = format!("it reads more than the limit of {MAX_ENTRIES} Vault entries");
            return Err(Code::TEMPLATE_ERROR.finding(message));
        }
        Ok(value)
    }

    fn read_field(&self, path: &str, field: &str, version: Option<u32>) -> Result<String, VaultError> {
        let Some(mut entry) = self.entry(path, version, &[field])? else { return Ok(PLACEHOLDER.into()) };
        entry.0.remove(field).ok_or_else(|| VaultError::Absent(format!("field `{field}` in `{path}`")))
    }

    /// The finding names the path and the field only if neither can be made of a secret.
    fn lookup_failure(&self, error: &VaultError, path: &str, field: &str) -> Finding {
        let are_nameable = self.nameable.contains(path) && self.nameable.contains(field);
        if are_nameable || self.used().values.is_empty() {
            return error.finding("`vault` fails");
        }
        let message = "`vault` fails for a path or key that is not named here, since it may be made of a secret".into();
        Finding { message, ..error.finding("") }
    }

    /// Reads a Vault entry, once for each rendering. The result is `None` where placeholders are used.
    pub fn entry(&self, path: &str, version: Option<u32>, fields: &[&str]) -> Result<Option<Values>, VaultError> {
        let mut used = self.used();
        used.names.extend(fields.iter().chain([&path]).map(|name| (*name).to_owned()));
        let Some((vault, runtime)) = &self.vault else { return Ok(None) };
        let Used { entries, versions, .. } = &mut *used;
        // The versions are reported with their paths, so a path that may be made of a secret stays out of them.
        let unreported = versions.apart();
        let seen = if self.nameable.contains(path) {
            &*versions
        } else {
            crate::reads::note_unverifiable();
            &unreported
        };
        entries
            .entry((path.into(), version))
            .or_insert_with(|| runtime.block_on(vault.follow(path, version, seen)))
            .clone()
            .map(Some)
    }
}
