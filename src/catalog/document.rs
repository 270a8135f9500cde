//! One file under `data/`: whether it counts, and what it holds.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::{Field, Key, Unreadable, likely_word};
use crate::{
    model::{Code, Finding, Place},
    yaml::{self, NodeRef, Packed, Syntax},
};

pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// What a data file says that it is, in its `$schema`.
#[derive(Clone, Copy, Debug)]
pub struct Schema(pub &'static str);

impl Schema {
    pub const APP: Self = Self("/app-sre/app-1.yml");
    pub const AWS_ACCOUNT: Self = Self("/aws/account-1.yml");
    pub const BOT: Self = Self("/access/bot-1.yml");
    pub const CLUSTER: Self = Self("/openshift/cluster-1.yml");
    pub const ENVIRONMENT: Self = Self("/app-sre/environment-1.yml");
    pub const NAMESPACE: Self = Self("/openshift/namespace-1.yml");
    pub const LIMIT_RANGE: Self = Self("/openshift/limitrange-1.yml");
    pub const QUOTA: Self = Self("/openshift/quota-1.yml");
    pub const ROLE: Self = Self("/access/role-1.yml");
    pub const USER: Self = Self("/access/user-1.yml");
    pub const SAAS_FILE: Self = Self("/app-sre/saas-file-2.yml");
    pub const SETTINGS: Self = Self("/app-interface/app-interface-settings-1.yml");
    pub const DISABLED_INTEGRATIONS: Self = Self("/openshift/cluster-integrations-1.yml");
    pub const ERV2_MODULE: Self = Self("/external-resources/module-1.yml");
    pub const ERV2_SETTINGS: Self = Self("/external-resources/settings-1.yml");
    pub const OCM_ENVIRONMENT: Self = Self("/openshift/openshift-cluster-manager-environment-1.yml");
    pub const OCM_ORGANIZATION: Self = Self("/openshift/openshift-cluster-manager-1.yml");
    pub const QUAY_INSTANCE: Self = Self("/dependencies/quay-instance-1.yml");
    pub const QUAY_ORGANIZATION: Self = Self("/dependencies/quay-org-1.yml");
    pub const SAAS_TARGET: Self = Self("/app-sre/saas-file-target-1.yml");
    pub const SHARED_RESOURCES: Self = Self("/openshift/shared-resources-1.yml");
    pub const SLO_DOCUMENT: Self = Self("/app-sre/slo-document-1.yml");

    /// The schemas that some reconciler reads, and the older saas file, which is spelt like one of them.
    const KNOWN: [&str; 19] = [
        Self::BOT.0,
        Self::ROLE.0,
        Self::USER.0,
        Self::APP.0,
        Self::AWS_ACCOUNT.0,
        Self::CLUSTER.0,
        Self::ENVIRONMENT.0,
        Self::NAMESPACE.0,
        Self::SAAS_FILE.0,
        Self::SETTINGS.0,
        Self::DISABLED_INTEGRATIONS.0,
        Self::ERV2_MODULE.0,
        Self::ERV2_SETTINGS.0,
        Self::OCM_ENVIRONMENT.0,
        Self::OCM_ORGANIZATION.0,
        Self::SAAS_TARGET.0,
        Self::SHARED_RESOURCES.0,
        Self::SLO_DOCUMENT.0,
        "/app-sre/saas-file-1.yml",
    ];
}

/// Outside `data/`, a file may be anything.
fn is_resource(path: &str) -> bool {
    path.split('/').next() != Some("data")
}

/// Whether a file in one of the folders that are read counts.
pub fn is_read(path: &str) -> bool {
    is_resource(path) || is_data_file(path)
}

fn is_data_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    !name.starts_with('.') && [".yml", ".yaml", ".json"].iter().any(|suffix| name.ends_with(suffix))
}

/// A path, and what it holds from now on. `None` means that it holds nothing.
pub type Edit = (SmolStr, Option<Entry>);

#[derive(Clone, Debug)]
pub enum Entry {
    Document(Arc<Document>),
    Unreadable(Arc<Unreadable>),
    /// A symbolic link or submodule, by that name. It is never entered, and matters only to a reference that leads into it.
    Barrier(&'static str),
    /// A file outside `data/`. It may be anything, so it is parsed only when something asks for it.
    Resource(Arc<[u8]>),
}

impl Entry {
    /// Parses a file. Returns `None` if it is empty or all comments.
    pub fn parse(path: &SmolStr, bytes: &[u8]) -> Option<Self> {
        if is_resource(path) {
            return Some(Self::Resource(bytes.into()));
        }
        match Document::parse(path, bytes) {
            Ok(document) => document.map(|document| Self::Document(Arc::new(document))),
            Err(fault) => Some(Self::Unreadable(Arc::new(Unreadable::new(fault, Some(bytes))))),
        }
    }

    pub fn unreadable(path: &SmolStr, cause: impl Into<String>) -> Self {
        if is_resource(path) {
            return Self::Barrier("file that cannot be read");
        }
        let fault = Code::INVALID_DATA.finding(cause).at(&Place { file: path.clone(), line: 1 });
        Self::Unreadable(Arc::new(Unreadable::new(fault, None)))
    }

    pub fn too_large(path: &SmolStr) -> Self {
        if is_resource(path) {
            return Self::Barrier("file larger than the limit of 16 MiB");
        }
        Self::unreadable(path, format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20))
    }

    pub fn symbolic_link(path: &SmolStr) -> Self {
        if is_data_file(path) && !is_resource(path) {
            Self::unreadable(path, "the file is a symbolic link, and those are never followed")
        } else {
            Self::Barrier("symbolic link")
        }
    }

    pub fn has_same_content_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Document(own), Self::Document(theirs)) => Arc::ptr_eq(own, theirs) || own.content == theirs.content,
            (Self::Unreadable(own), Self::Unreadable(theirs)) => own.fault == theirs.fault,
            (Self::Barrier(own), Self::Barrier(theirs)) => own == theirs,
            (Self::Resource(own), Self::Resource(theirs)) => own == theirs,
            _ => false,
        }
    }

    pub fn submodule() -> Self {
        Self::Barrier("submodule")
    }
}

pub(super) fn parse(path: &SmolStr, bytes: &[u8]) -> Result<Option<Packed>, Finding> {
    let tree = yaml::parse(bytes, Syntax::of(path)).map_err(|error| {
        let finding = Code::INVALID_YAML.finding(error.cause).at(&Place { file: path.clone(), line: error.line });
        Finding { help: error.cure.map(Box::from), ..finding }
    })?;
    Ok(tree.as_ref().map(Packed::new))
}

#[derive(Debug)]
pub struct Document {
    pub path: SmolStr,
    pub schema: SmolStr,
    content: Packed,
}

impl Document {
    pub fn parse(path: &SmolStr, bytes: &[u8]) -> Result<Option<Self>, Finding> {
        let Some(content) = parse(path, bytes)? else { return Ok(None) };
        let field: Field<'_> = Field::root(path, content.root()).required("$schema")?;
        let written: SmolStr = field.read()?;
        let schema = if written.starts_with('/') { written } else { format_smolstr!("/{written}") };
        if let Some(meant) = likely_word(&schema, &Schema::KNOWN) {
            return Err(field.misspelt(meant));
        }
        // A static name takes no memory.
        let schema = Schema::KNOWN.into_iter().find(|known| *known == schema).map_or(schema, SmolStr::new_static);
        Ok(Some(Self { path: path.clone(), schema, content }))
    }

    pub fn root(&self) -> Field<'_> {
        Field::root(&self.path, self.content.root())
    }

    /// Tells whether no target but those that the file itself defines can see a difference. A cluster's pools are resized
    /// often, and without this each resize would have every namespace of the cluster evaluated again.
    pub(super) fn looks_the_same_to_others(&self, other: &Self) -> bool {
        self.schema == Schema::CLUSTER.0
            && self.content.is_same_but_for("machinePools", &other.content)
            && self.index_keys() == other.index_keys()
    }

    /// Returns the keys whose answer holds this file. Of all names, only those that are looked up are indexed.
    pub(super) fn index_keys(&self) -> Vec<Key> {
        let root = self.content.root();
        let is = |schema: Schema| self.schema == schema.0;
        let mut keys = vec![Key::schema(&self.schema)];
        keys.extend(root.descendants().filter_map(|node| node.get("$ref")?.as_text()).map(Key::referrers));
        if is(Schema::NAMESPACE) || is(Schema::SAAS_FILE) {
            keys.extend(root.get("name").and_then(NodeRef::as_text).map(Key::named));
        }
        if is(Schema::SAAS_FILE) || is(Schema::SAAS_TARGET) {
            let lists = root.descendants().filter_map(|node| node.get("promotion")?.get("publish"));
            keys.extend(lists.flat_map(NodeRef::descendants).filter_map(NodeRef::as_text).map(Key::channel));
        }
        if is(Schema::APP) {
            let components = root.get("codeComponents").into_iter().flat_map(NodeRef::descendants);
            keys.extend(components.filter_map(|component| component.get("url")?.as_text()).map(Key::named));
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
