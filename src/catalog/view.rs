//! A reconciler's only way into a snapshot. It notes what is asked, found or not, so that a commit wakes just its readers.

use std::cell::RefCell;

use smol_str::{SmolStr, format_smolstr};

use super::{
    DisabledEntries, Document, Entry, Field, Key, OldSwitches, PeerSwitches, Schema, Snapshot, Switches, Unreadable,
    document::parse,
};
use crate::model::{Code, Finding};

pub struct View<'a> {
    snapshot: &'a Snapshot,
    reads: RefCell<Vec<Key>>,
    switches: RefCell<Switches>,
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, reads: RefCell::default(), switches: RefCell::default() }
    }

    /// Sets how `disable.integrations` is read from now on, and returns what was found so far.
    pub fn replace_switches(&self, switches: Switches) -> Switches {
        self.switches.replace(switches)
    }

    pub fn into_reads(self) -> Vec<Key> {
        let mut reads = self.reads.into_inner();
        reads.sort_unstable();
        reads.dedup();
        reads
    }

    /// Counts `key` among what was read.
    pub fn note(&self, key: Key) {
        self.reads.borrow_mut().push(key);
    }

    pub fn entry(&self, path: &str) -> Option<&'a Entry> {
        self.note(Key::path(path));
        self.snapshot.get(path)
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
        let written = field.reference().ok_or_else(|| match field.optional::<Field<'_>>("$ref") {
            Err(slip) if Code::UNKNOWN_KEY.is_of(&slip) => slip,
            _ => field.mismatch("a reference, such as {$ref: /path/file.yml}"),
        })?;
        let broken = |why: &str| Code::BROKEN_REF.finding(format!("`{written}` {why}")).at(&field.place());
        let path = ["data", written].concat();
        match self.entry(&path) {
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
            // A saas file's target has a `ref` of its own, but never that alone.
            None if field.get("ref").is_some() && field.entries()?.count() == 1 => self.follow(field, schema),
            None => Ok(field),
        }
    }

    /// The reason to stop, if the `disable.integrations` of a cluster, organization or account names the reconciler that
    /// asks, or `integration`, which does the same work in qontract-reconcile.
    pub fn disables(&self, file: Field<'a>, integration: Option<&'static str>) -> Result<Option<Finding>, Finding> {
        self.switches.borrow_mut().judge(file, &self.disabled_in(file)?, integration)
    }

    /// Like [`Self::disables`], for an integration that a take-over of the target need not switch off.
    pub fn would_disable(&self, file: Field<'a>, integration: &'static str) -> bool {
        let mut switches = self.switches.borrow().clone();
        self.disabled_in(file).and_then(|listed| switches.judge(file, &listed, Some(integration))) != Ok(None)
    }

    /// Whether `disable: true` on an entry of a saas file is meant for qontract-reconcile alone.
    pub fn ignores_disabled_entries(&self) -> bool {
        self.switches.borrow().peers == PeerSwitches::IgnoredWithEntries
    }

    pub fn note_disabled_entries(&self, disabled: DisabledEntries) {
        self.switches.borrow_mut().disabled_entries = disabled;
    }

    /// All that any `disable.integrations` lists.
    pub fn all_switches(&self) -> OldSwitches {
        let schemas = [Schema::CLUSTER, Schema::OCM_ORGANIZATION, Schema::AWS_ACCOUNT];
        let mut all = OldSwitches::new();
        for file in schemas.into_iter().flat_map(|schema| self.all(schema).unwrap_or_default()) {
            let listed = self.disabled_in(file).unwrap_or_default();
            all.extend(listed.iter().filter_map(|item| Some((file.name("name").ok()?, item.read().ok()?))));
        }
        all
    }

    /// Returns the items of the file's `disable.integrations`.
    pub fn disabled_in(&self, file: Field<'a>) -> Result<Vec<Field<'a>>, Finding> {
        let Some(disable) = file.optional("disable")? else { return Ok(Vec::new()) };
        self.inline_or_follow(disable, Schema::DISABLED_INTEGRATIONS)?.or_default("integrations")
    }

    /// The mapping in the file under `resources/` whose path `field` gives.
    pub fn resource(&self, field: Field<'_>) -> Result<serde_json::Map<String, serde_json::Value>, Finding> {
        let (path, bytes) = self.resource_file(field)?;
        let Some(content) = parse(&path, bytes)? else { return Ok(serde_json::Map::new()) };
        Field::root(&path, content.root()).read()
    }

    /// Returns the path in the repository, and the content, of the file under `resources/` that `field` names.
    pub fn resource_file(&self, field: Field<'_>) -> Result<(SmolStr, &'a std::sync::Arc<[u8]>), Finding> {
        let path = format_smolstr!("resources/{}", field.read::<&str>()?.trim_start_matches('/'));
        let broken = |why: &str| Code::BROKEN_REF.finding(format!("`{path}` {why}")).at(&field.place());
        match (self.entry(&path), self.barrier_above(&path)) {
            (Some(Entry::Resource(bytes)), _) => Ok((path, bytes)),
            (Some(&Entry::Barrier(kind)), _) | (_, Some(kind)) => Err(broken(&format!("is, or lies in, a {kind}"))),
            _ => Err(broken("does not exist")),
        }
    }

    /// Every file of `schema`, by path.
    ///
    /// If there is none to be seen while an unreadable file may be one, that is an error, and not proof of absence.
    pub fn all(&self, schema: Schema) -> Result<Vec<Field<'a>>, Finding> {
        let found = self.documents(schema, Key::schema(schema.0));
        if found.is_empty()
            && let Some(Unreadable { fault: suspect, .. }) = self.unreadable(schema).next()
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
        let reference = path.strip_prefix("data").unwrap_or(&path);
        self.documents(schema, Key::referrers(reference))
    }

    pub fn has_unreadable_files(&self) -> bool {
        self.unreadable_files().next().is_some()
    }

    /// The files that cannot be read, and may be of `schema`.
    pub fn unreadable(&self, schema: Schema) -> impl Iterator<Item = &'a Unreadable> + use<'a> {
        self.unreadable_files().filter(move |file| file.may_be(schema.0))
    }

    /// The saas files that publish on `channel`, themselves or through an entry that has a file of its own.
    pub fn publishers(&self, channel: &str) -> Result<Vec<Field<'a>>, Finding> {
        let mut suspects = self.unreadable(Schema::SAAS_FILE).chain(self.unreadable(Schema::SAAS_TARGET));
        if let Some(Unreadable { fault, .. }) = suspects.find(|file| file.may_publish(channel)) {
            let file = fault.file.as_deref().unwrap_or_default();
            return Err(Code::BROKEN_REF
                .finding(format!("{file} cannot be read, and may publish on `{channel}`"))
                .help("mend that file"));
        }
        let mut files = self.documents(Schema::SAAS_FILE, Key::channel(channel));
        for entry in self.documents(Schema::SAAS_TARGET, Key::channel(channel)) {
            files.extend(self.referrers(entry, Schema::SAAS_FILE));
        }
        files.sort_by_key(|file| file.place().file);
        files.dedup_by_key(|file| file.place().file);
        Ok(files)
    }

    /// The namespaces or saas files that have this `name`, or the apps that list this repository, by path.
    pub fn named(&self, schema: Schema, name: &str) -> Vec<Field<'a>> {
        self.documents(schema, Key::named(name))
    }

    fn unreadable_files(&self) -> impl Iterator<Item = &'a Unreadable> + use<'a> {
        self.note(Key::unreadable());
        self.snapshot.unreadable_files()
    }

    fn documents(&self, schema: Schema, key: Key) -> Vec<Field<'a>> {
        self.note(key);
        self.snapshot.documents(key).filter(|document| document.schema == schema.0).map(Document::root).collect()
    }

    fn barrier_above(&self, path: &str) -> Option<&'static str> {
        const DEEPEST_FOLDER: usize = 32;
        path.match_indices('/').take(DEEPEST_FOLDER).find_map(|(end, _)| match self.entry(&path[..end]) {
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
