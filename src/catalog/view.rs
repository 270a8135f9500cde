//! A reconciler's only way into a snapshot. It notes what is asked, found or not, so that a commit wakes just its readers.

use std::{cell::RefCell, collections::BTreeMap};

use smol_str::{SmolStr, format_smolstr};

use super::{Entry, Field, Key, Schema, Snapshot, document::parse};
use crate::model::{Code, Finding};

pub struct View<'a> {
    snapshot: &'a Snapshot,
    reads: RefCell<Vec<Key>>,
    /// Only when taking over: each integration that was asked about, and whether some file disables it.
    switched_off: Option<RefCell<BTreeMap<&'static str, bool>>>,
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, reads: RefCell::default(), switched_off: None }
    }

    /// For a target where `disable.integrations` is meant for qontract-reconcile alone.
    pub fn taking_over(snapshot: &'a Snapshot) -> Self {
        Self { switched_off: Some(RefCell::default()), ..Self::new(snapshot) }
    }

    /// Of the integrations that have been asked about through [`Self::taking_over`], those that are still on. `None` if
    /// none is off.
    pub fn still_on(&self) -> Option<Vec<&'static str>> {
        let asked = self.switched_off.as_ref()?.take();
        asked
            .values()
            .any(|is_off| *is_off)
            .then(|| asked.into_iter().filter(|(_, is_off)| !is_off).map(|(name, _)| name).collect())
    }

    pub fn into_reads(self) -> Vec<Key> {
        let mut reads = self.reads.into_inner();
        reads.sort_unstable();
        reads.dedup();
        reads
    }

    pub fn entry(&self, path: SmolStr) -> Option<&'a Entry> {
        let entry = self.snapshot.get(&path);
        self.reads.borrow_mut().push(Key::Path(path));
        entry
    }

    /// The file that a `{$ref: PATH}` stands for, which must be of `schema`.
    pub fn follow(&self, field: Field<'_>, schema: Schema) -> Result<Field<'a>, Finding> {
        self.resolve(field, Some(schema))
    }

    /// Like [`Self::follow`], for a field that may lead to files of several schemas.
    pub fn follow_any(&self, field: Field<'_>) -> Result<Field<'a>, Finding> {
        self.resolve(field, None)
    }

    fn resolve(&self, field: Field<'_>, schema: Option<Schema>) -> Result<Field<'a>, Finding> {
        let written = field.reference().ok_or_else(|| field.mismatch("a reference, such as {$ref: /path/file.yml}"))?;
        let broken = |why: &str| Code::BROKEN_REF.finding(format!("`{written}` {why}")).at(&field.place());
        let path = format_smolstr!("data{written}");
        match self.entry(path.clone()) {
            Some(Entry::Document(document)) => match schema.filter(|schema| document.schema != schema.0) {
                Some(Schema(needed)) => Err(broken(&format!("is a {}, where a {needed} is needed", document.schema))),
                None => Ok(document.root()),
            },
            Some(Entry::Unreadable(_)) => {
                Err(broken("cannot be read").help(format!("see the catalog report on {path}")))
            }
            _ => Err(match self.barrier_above(&path) {
                Some(kind) => broken(&format!("lies in a {kind}, and those are never entered")),
                None => broken("does not exist, or is empty")
                    .help("a reference is the whole path below data/, with its first slash"),
            }),
        }
    }

    /// Like [`Self::follow`], for a value that may also be written in place.
    pub fn inline_or_follow(&self, field: Field<'a>, schema: Schema) -> Result<Field<'a>, Finding> {
        match field.optional::<Field<'_>>("$ref")? {
            Some(_) => self.follow(field, schema),
            None => Ok(field),
        }
    }

    /// Whether the `disable.integrations` of a cluster, organization or account names `integration`.
    pub fn disables(&self, file: Field<'a>, integration: &'static str) -> Result<bool, Finding> {
        let disable = file
            .optional("disable")?
            .map(|disable| self.inline_or_follow(disable, Schema("/openshift/cluster-integrations-1.yml")));
        let is_listed = disable
            .map_or(Ok(Vec::new()), |disable| disable?.or_default::<Vec<&str>>("integrations"))?
            .contains(&integration);
        let Some(switched_off) = &self.switched_off else { return Ok(is_listed) };
        *switched_off.borrow_mut().entry(integration).or_default() |= is_listed;
        Ok(false)
    }

    /// The mapping in the file under `resources/` whose path `field` gives.
    pub fn resource(&self, field: Field<'_>) -> Result<serde_json::Map<String, serde_json::Value>, Finding> {
        let path = format_smolstr!("resources/{}", field.read::<&str>()?.trim_start_matches('/'));
        let broken = |why: &str| Code::BROKEN_REF.finding(format!("`{path}` {why}")).at(&field.place());
        let bytes = match (self.entry(path.clone()), self.barrier_above(&path)) {
            (Some(Entry::Resource(bytes)), _) => bytes,
            (Some(&Entry::Barrier(kind)), _) | (_, Some(kind)) => {
                return Err(broken(&format!("is, or lies in, a {kind}")));
            }
            _ => return Err(broken("does not exist, or does not end in .yml, .yaml or .json")),
        };
        let Some(root) = parse(&path, bytes)? else { return Ok(serde_json::Map::new()) };
        Field::root(&path, &root).read()
    }

    /// Every file of `schema`, by path.
    ///
    /// If there is none to be seen while an unreadable file may be one, that is an error, and not proof of absence.
    pub fn all(&self, schema: Schema) -> Result<Vec<Field<'a>>, Finding> {
        let found = self.documents(schema, Key::Schema(SmolStr::new_static(schema.0)));
        let suspect = |entry: &'a Entry| match entry {
            Entry::Unreadable(file) if file.apparent_schema.as_ref().is_none_or(|apparent| apparent == schema.0) => {
                Some(&file.fault)
            }
            _ => None,
        };
        if found.is_empty()
            && let Some(suspect) = self.indexed(Key::Unreadable).find_map(suspect)
        {
            let file = suspect.file.as_deref().unwrap_or_default();
            let finding = Code::BROKEN_REF.finding(format!("no {} file is readable, and {file} may be it", schema.0));
            return Err(Finding { file: suspect.file.clone(), line: suspect.line, ..finding }.help("mend that file"));
        }
        Ok(found)
    }

    /// The files of `schema` that hold a reference to `file`, by path.
    pub fn referrers(&self, file: Field<'_>, schema: Schema) -> Vec<Field<'a>> {
        let path = file.place().file;
        let reference = path.strip_prefix("data").unwrap_or(&path).into();
        self.documents(schema, Key::Referrers(reference))
    }

    /// The namespaces or saas files that have this `name`, by path.
    pub fn named(&self, schema: Schema, name: &str) -> Vec<Field<'a>> {
        self.documents(schema, Key::Named(name.into()))
    }

    fn indexed(&self, key: Key) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.reads.borrow_mut().push(key.clone());
        self.snapshot.indexed(key)
    }

    fn documents(&self, schema: Schema, key: Key) -> Vec<Field<'a>> {
        let root = |entry: &'a Entry| match entry {
            Entry::Document(document) if document.schema == schema.0 => Some(document.root()),
            _ => None,
        };
        self.indexed(key).filter_map(root).collect()
    }

    fn barrier_above(&self, path: &str) -> Option<&'static str> {
        const DEEPEST_FOLDER: usize = 32;
        path.match_indices('/').take(DEEPEST_FOLDER).find_map(|(end, _)| match self.entry(path[..end].into()) {
            Some(Entry::Barrier(kind)) => Some(*kind),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::with_file;

    #[test]
    fn a_lookup_passes_over_files_of_another_schema() {
        let others = [
            ("namespace.yml", "{$schema: /openshift/namespace-1.yml, name: shop, app: {$ref: /file.yml}}"),
            ("saas.yml", "{$schema: /app-sre/saas-file-2.yml, name: shop, app: {$ref: /file.yml}}"),
        ];
        with_file("{$schema: /app-sre/app-1.yml, name: shop}", &others, |view, app| {
            let paths = |files: Vec<Field<'_>>| files.iter().map(|file| file.place().file).collect::<Vec<_>>();
            assert_eq!(paths(view.referrers(app, Schema::NAMESPACE)), ["data/namespace.yml"]);
            assert_eq!(paths(view.named(Schema::SAAS_FILE, "shop")), ["data/saas.yml"]);
        });
    }
}
