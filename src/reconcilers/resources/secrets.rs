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

/// Its calls block.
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

    pub fn field(&self, Lookup { path, field, version, may_be_absent }: Lookup) -> Result<Option<String>, Finding> {
        let value = self.entry(&path, version, &[&field]).and_then(|entry| match entry {
            Some(mut entry) => {
                entry.0.remove(&field).ok_or_else(|| VaultError::Absent(format!("field `{field}` in `{path}`")))
            }
            None => Ok(PLACEHOLDER.into()),
        });
        match value {
            Ok(value) => {
                self.used().values.insert(value.clone());
                Ok(Some(value))
            }
            Err(VaultError::Absent(_)) if may_be_absent => Ok(None),
            Err(error)
                if [&path, &field].iter().all(|name| self.nameable.contains(*name))
                    || self.used().values.is_empty() =>
            {
                Err(error.finding("`vault` fails"))
            }
            Err(error) => {
                let message =
                    "`vault` fails for a path or key that is not named here, since it may be made of a secret".into();
                Err(Finding { message, ..error.finding("") })
            }
        }
        .and_then(|value| {
            if self.used().entries.len() > MAX_ENTRIES {
                Err(Code::TEMPLATE_ERROR
                    .finding(format!("it reads more than the limit of {MAX_ENTRIES} Vault entries")))
            } else {
                Ok(value)
            }
        })
    }

    /// `None` where placeholders are used.
    pub fn entry(&self, path: &str, version: Option<u32>, fields: &[&str]) -> Result<Option<Values>, VaultError> {
        let mut used = self.used();
        used.names.extend(fields.iter().chain([&path]).map(|name| (*name).to_owned()));
        let Some((vault, runtime)) = &self.vault else { return Ok(None) };
        let Used { entries, versions, .. } = &mut *used;
        // Those are reported, so a path that may be made of a secret stays out.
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
