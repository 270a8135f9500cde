//! Judges a repository by a team's own qontract-schemas, with the verdicts of qontract-validator.

mod explain;
mod links;
mod source;
#[cfg(test)]
mod tests;
mod unique;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result};
use jsonschema::Validator;
use rayon::prelude::*;
use regex::bytes::Regex;
use smol_str::SmolStr;
use source::Sources;
use unique::Types;

use crate::{
    catalog::{Document, Entry, Field, Snapshot},
    model::{Code, Finding},
};

pub struct Schemas {
    sources: Sources,
    types: Types,
}

/// One schema, compiled twice, since what a reference leads to plays no part in choosing among `oneOf`.
struct Compiled {
    shape: Validator,
    with_links: Validator,
}

impl Schemas {
    /// `folder` holds `schemas/` and `graphql-schemas/schema.yml`. It blocks.
    pub fn load(folder: &Path) -> Result<Self> {
        let (sources, types) = rayon::join(
            || Sources::read(&folder.join("schemas")),
            || Types::read(&folder.join("graphql-schemas/schema.yml")),
        );
        let both = sources.and_then(|sources| Ok(Self { sources, types: types? }));
        both.with_context(|| format!("{} is not a usable checkout of qontract-schemas", folder.display()))
    }

    /// Returns the faults of each file that has any. It blocks.
    pub fn judge(&self, snapshot: &Snapshot) -> BTreeMap<SmolStr, Vec<Finding>> {
        let documents: Vec<Arc<Document>> =
            snapshot.entries().filter_map(|(path, entry)| document_to_judge(path, entry)).collect();
        let names: BTreeSet<&SmolStr> = documents.iter().map(|document| &document.schema).collect();
        let compiled: HashMap<_, _> = names.into_par_iter().map(|name| (name, self.compile(name, snapshot))).collect();
        let judged = documents.par_iter().map(|document| {
            let mut faults = misfits(document.root(), &compiled[&document.schema]).unwrap_or_else(Vec::from);
            if document.path.starts_with("data/") {
                faults.extend(links::dangling(document.root(), snapshot));
                faults.extend(self.types.repeated_items(document, snapshot));
            }
            faults
        });
        let mut by_file = BTreeMap::<SmolStr, Vec<Finding>>::new();
        for fault in judged.flatten().collect::<Vec<_>>().into_iter().chain(self.types.repeated_values(&documents)) {
            let known = by_file.entry(fault.file.as_deref().unwrap_or_default().into()).or_default();
            // A schema and its `oneOf` often say the same.
            let mut recent = known.iter().rev().take(100);
            if !recent.any(|other| other.line == fault.line && other.message == fault.message) {
                known.push(fault);
            }
        }
        by_file
    }

    fn compile(&self, name: &str, snapshot: &Snapshot) -> Result<Compiled, String> {
        if !self.sources.has(name) {
            return Err("is not among the schemas".into());
        }
        let schema = source::reference_to(name);
        let build = |options: jsonschema::ValidationOptions<'_>| {
            options.build(&schema).map_err(|error| format!("names a schema that cannot be used: {error}"))
        };
        Ok(Compiled {
            shape: build(self.sources.options())?,
            with_links: build(links::checked(&self.sources, snapshot))?,
        })
    }
}

/// Returns the document to judge. Every data file has one, and so has each resource file that is YAML with a `$schema`
/// line.
fn document_to_judge(path: &SmolStr, entry: &Entry) -> Option<Arc<Document>> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?mR)^(?:\u{feff})?\$schema: [^\s'\x22]+\.ya?ml[ \t]*$").expect("the pattern is a constant")
    });
    match entry {
        Entry::Document(document) => Some(document.clone()),
        Entry::Resource(bytes) if (path.ends_with(".yml") || path.ends_with(".yaml")) && LINE.is_match(bytes) => {
            Document::parse(path, bytes).ok().flatten().map(Arc::new)
        }
        _ => None,
    }
}

fn misfits(root: Field<'_>, schema: &Result<Compiled, String>) -> Result<Vec<Finding>, Finding> {
    let Compiled { shape, with_links } = schema.as_ref().map_err(|why| {
        let field = root.get("$schema").unwrap_or(root);
        let message = format!("`$schema` is `{}`, which {why}", field.read::<&str>().unwrap_or_default());
        Code::INVALID_DATA.finding(explain::short(message)).at(&field.place())
    })?;
    let json = root.read()?;
    for validator in [shape, with_links] {
        if !validator.is_valid(&json) {
            let errors: Vec<_> = validator.iter_errors(&json).collect();
            return Ok(explain::findings(root, &errors));
        }
    }
    Ok(Vec::new())
}
