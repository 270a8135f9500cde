//! One entry of a saas file: its source, its parameters and its gates. Pure.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use smol_str::SmolStr;

use super::{
    entries::{self, Listed},
    lints,
    parameters::{self, Parameter, Parameters},
    promotion::Gate,
    slos,
};
use crate::{
    appdata::visible,
    catalog::{Field, FromField, View},
    model::{Commit, Finding, Place, UndoneRotation},
    repo::{Reference, Remote, files},
    template::parameter,
};

const DEFAULT_HASH_LENGTH: u32 = 7;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Entry {
    /// The entry's name in the deploy record.
    pub key: String,
    /// A digest of all that decides the entry's objects, except for the commit.
    pub config_hash: String,
    pub gate: Option<Gate>,
    pub objectives: Option<Arc<slos::Objectives>>,
    pub source: Source,
    pub parameters: Parameters,
    pub hash_length: usize,
    pub tags_with_channel: bool,
    /// The entry has `upstream`, so only a commit that CI has built may be deployed.
    pub awaits_build: bool,
    pub place: Place,
    /// This is set on a copy that stands for a release of the deploy record, and never by the data.
    pub recorded: Option<Box<Recorded>>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Recorded {
    pub commit: Commit,
    /// The rotations that a rollback undoes, by Vault path.
    pub rotations: BTreeMap<String, UndoneRotation>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Source {
    pub remote: Remote,
    pub reference: Reference,
    /// The path starts at the top of the repository, and has no first slash.
    pub path: String,
    pub provider: Provider,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Template,
    Directory,
    Helm,
}

impl Entry {
    /// Whether anything but the data decides which commit it gets.
    pub fn is_gated(&self) -> bool {
        self.gate.is_some() || self.objectives.is_some() || self.awaits_build
    }

    pub fn is_hotfix(&self, commit: &Commit) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_hotfix(commit))
            || self.objectives.as_ref().is_some_and(|objectives| objectives.is_hotfix(commit))
    }

    /// Returns the branch or commit that is fetched for the entry.
    pub fn reference(&self) -> Reference {
        match &self.recorded {
            Some(recorded) => Reference::of_commit(&recorded.commit),
            None => self.source.reference.clone(),
        }
    }
}

/// The files that all entries of one target share.
pub struct SharedFiles<'v, 'a> {
    pub view: &'v View<'a>,
    pub saas: Field<'a>,
    pub environment: Option<Field<'a>>,
    pub settings: &'v [Field<'a>],
}

impl<'a> SharedFiles<'_, 'a> {
    /// Reads one entry. Returns `None` if it is disabled or deleted, and so renders nothing.
    pub fn entry(&self, listed: Listed<'a>, namespace: Field<'a>) -> Result<Option<Entry>, Vec<Finding>> {
        let Listed { template, entry } = listed;
        entries::require_one_destination(entry)?;
        if is_disabled(self.view, entry)? || entry.or_default("delete")? {
            return Ok(None);
        }
        let parameters = self.parameters(listed, namespace)?;
        let hash_length = self.hash_length(template)?;
        let source = Source::read(template, entry)?;
        lints::require_fitting_trigger(entry, &source.reference)?;
        Ok(Some(Entry {
            key: listed.key()?,
            config_hash: self.config_hash(&source, entry, &parameters)?,
            gate: Gate::read(self.view, self.saas, listed, &source.reference)?,
            objectives: slos::Objectives::read(self.view, self.saas, listed)?,
            source,
            parameters,
            hash_length: hash_length as usize,
            tags_with_channel: self.saas.or_default("use_channel_in_image_tag")?,
            awaits_build: entry.optional::<Field<'_>>("upstream")?.is_some(),
            place: entry.place(),
            recorded: None,
        }))
    }

    /// Merges the parameters of the environment, the file, the template and the entry. The later ones win.
    fn parameters(&self, listed: Listed<'a>, namespace: Field<'a>) -> Result<Parameters, Vec<Finding>> {
        let mut levels = parameters::Levels::of(self.saas)?;
        for level in self.environment.into_iter().chain([self.saas, listed.template]) {
            levels.add(level, |text, _| Ok(text.into()))?;
        }
        levels.add(listed.entry, |text, field| self.fill_in(text, field, namespace))?;
        levels.into_merged()
    }

    /// Only an entry's own parameters may have Jinja tags, and those see its namespace.
    fn fill_in(&self, text: &str, field: Field<'_>, namespace: Field<'a>) -> Result<String, Finding> {
        if !parameter::has_tags(text) {
            return Ok(text.into());
        }
        parameter::fill(text, &visible::whole(self.view, namespace)?).map_err(|why| {
            let message = field.invalid(&format!("cannot be filled in: {}", why.message)).message;
            Finding { message, ..why }.at(&field.place())
        })
    }

    fn hash_length(&self, template: Field<'_>) -> Result<u32, Finding> {
        if let Some(own) = template.optional("hash_length")? {
            return Ok(own);
        }
        let inherited = optional_in(self.settings.first().copied(), "hashLength")?;
        Ok(inherited.unwrap_or(DEFAULT_HASH_LENGTH))
    }

    /// The hash is stored in the record, so what goes into it must never change.
    fn config_hash(&self, source: &Source, entry: Field<'_>, parameters: &Parameters) -> Result<String, Finding> {
        let value = |parameter: &Parameter| match parameter {
            Parameter::Plain(value) => json!({"value": value}),
            Parameter::Secret(secret) => json!({"path": secret.path, "field": secret.field, "version": secret.version}),
        };
        let promotion = entry.optional::<Field<'_>>("promotion")?;
        let mut config = json!({
            "url": source.remote.to_string(),
            "path": source.path,
            "promotion_data": optional_in::<Value>(promotion, "promotion_data")?,
            "types": self.saas.or_default::<Vec<&str>>("managedResourceTypes")?,
            "parameters": Value::from_iter(parameters.iter().map(|(name, parameter)| (name.clone(), value(parameter)))),
        });
        config.sort_all_objects();
        Ok(crate::model::digest(config.to_string()))
    }

    pub fn blocked_images(&self) -> Result<Vec<SmolStr>, Finding> {
        let mut patterns = Vec::new();
        for settings in self.settings {
            for rule in settings.or_default::<Vec<Field<'_>>>("imagePatternsBlockRules")? {
                let labels: Map<_, _> = optional_in(self.environment, "labels")?.unwrap_or_default();
                let selector: Map<_, _> = rule.or_default("environmentLabelSelector")?;
                if selector.iter().all(|(key, value)| labels.get(key) == Some(value)) {
                    patterns.extend(rule.or_default::<Vec<SmolStr>>("imagePatterns")?);
                }
            }
        }
        Ok(patterns)
    }
}

impl Source {
    fn read(template: Field<'_>, entry: Field<'_>) -> Result<Self, Finding> {
        let url: Field<'_> = template.required("url")?;
        let path: Field<'_> = template.required("path")?;
        let reference: Field<'_> = entry.required("ref")?;
        let providers =
            [("openshift-template", Provider::Template), ("directory", Provider::Directory), ("helm", Provider::Helm)];
        Ok(Self {
            remote: Remote::from_data(url.read()?)
                .ok_or_else(|| url.not_a("a plain https or ssh URL of a repository, with no credentials"))?,
            reference: Reference::branch_or_commit(reference.read()?)
                .map_err(|_| reference.mismatch("a branch or a 40-digit commit"))?,
            path: files::joined("", path.read()?).ok_or_else(|| path.mismatch("a path inside the repository"))?,
            provider: match template.optional::<Field<'_>>("provider")? {
                Some(provider) => provider.one_of(&providers)?,
                None => Provider::Template,
            },
        })
    }
}

/// Reads an optional key of a mapping that may itself be absent.
pub fn optional_in<'a, T: FromField<'a>>(mapping: Option<Field<'a>>, key: &str) -> Result<Option<T>, Finding> {
    match mapping {
        Some(mapping) => mapping.optional(key),
        None => Ok(None),
    }
}

pub fn is_disabled(view: &View<'_>, entry: Field<'_>) -> Result<bool, Finding> {
    Ok(entry.or_default("disable")? && !view.ignores_disabled_entries())
}
