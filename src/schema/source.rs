//! The schema files, adjusted so that a draft 6 validator reads them as qontract-validator does.

use std::{collections::HashMap, fs, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use jsonschema::{Draft, PatternCache, PatternOptions, PatternSyntax, Retrieve, Uri, ValidationOptions};
use rayon::prelude::*;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::yaml::{self, Syntax};

/// A keyword of ours: what the file must be that this `{$ref: PATH}` leads to.
pub const LEADS_TO: &str = "x-leads-to";
/// A keyword of ours: this text must name a file under `resources/`.
pub const NAMES_RESOURCE: &str = "x-names-resource";
const BASE: &str = "qontract://schemas";

/// The schemas, by their path, such as `/app-sre/app-1.yml`. Nothing else is ever retrieved.
#[derive(Clone)]
pub struct Sources {
    files: Arc<HashMap<String, Value>>,
    patterns: PatternCache,
}

impl Sources {
    pub fn read(folder: &Path) -> Result<Self> {
        let found: Vec<_> = WalkDir::new(folder).follow_links(true).into_iter().collect::<Result<_, _>>()?;
        let is_schema = |path: &Path| {
            path.extension().is_some_and(|ending| ["yml", "yaml", "json"].iter().any(|known| ending == *known))
        };
        let read = found.par_iter().map(walkdir::DirEntry::path).filter(|path| is_schema(path)).map(|path| {
            let mut schema = read_json(path)?;
            adjust(&mut schema);
            if let Some(Value::Object(resource)) = schema.pointer_mut("/definitions/resourceref") {
                resource.insert(NAMES_RESOURCE.into(), true.into());
            }
            Ok((format!("/{}", path.strip_prefix(folder)?.display()), schema))
        });
        let files: HashMap<_, _> = read.collect::<Result<_>>()?;
        ensure!(!files.is_empty(), "{} holds no schema", folder.display());
        Ok(Self { files: Arc::new(files), patterns: PatternCache::new() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn options(&self) -> ValidationOptions<'static> {
        jsonschema::options()
            .with_draft(Draft::Draft6)
            .with_base_uri(format!("{BASE}/"))
            .with_retriever(self.clone())
            .should_validate_formats(false)
            .with_pattern_options(PatternOptions::fancy_regex().syntax(PatternSyntax::Engine))
            .with_pattern_cache(self.patterns.clone())
    }
}

impl Retrieve for Sources {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let found = uri.as_str().strip_prefix(BASE).and_then(|name| self.files.get(name));
        found.cloned().ok_or_else(|| "there is no such schema".into())
    }
}

pub fn reference_to(name: &str) -> Value {
    json!({"$ref": name})
}

pub fn read_json(path: &Path) -> Result<Value> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // As with manifests, the last of a repeated key wins.
    let parsed = yaml::parse_all(&bytes, Syntax::of(&path.to_string_lossy()))
        .map_err(|error| anyhow!("{}:{}: {}", path.display(), error.line, error.cause))?;
    parsed
        .first()
        .and_then(|root| root.to_json(&mut (256 << 20)))
        .with_context(|| format!("{} is empty or too large", path.display()))
}

/// Rewrites the keywords that qontract-validator reads in its own way. A key of `properties` may have the name of one,
/// but its value is then no text, so it is left alone.
fn adjust(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(adjust),
        Value::Object(fields) => {
            fields.values_mut().for_each(adjust);
            // Here `$schema` names a metaschema, and no dialect.
            fields.retain(|key, value| !(key == "$schema" && value.is_string()));
            // In Python, `$` also matches before a last line break.
            if let Some(Value::String(pattern)) = fields.get_mut("pattern")
                && let Some(start) = pattern.strip_suffix('$').filter(|start| !start.ends_with('\\'))
            {
                *pattern = format!(r"{start}\n?$");
            }
            if let Some(reference @ Value::String(_)) = fields.get("$ref")
                && let Some(wanted) = fields.get("$schemaRef")
            {
                *schema = json!({"allOf": [{"$ref": reference}], LEADS_TO: wanted});
            }
        }
        _ => {}
    }
}
