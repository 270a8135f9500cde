//! What the GraphQL schema says must be unique: values among files, and items within a list.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{explain::short, source};
use crate::{
    catalog::{Document, Entry, Field, Snapshot},
    model::{Code, Finding},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Type {
    name: String,
    datafile: Option<String>,
    interface: Option<String>,
    is_interface: bool,
    interface_resolve: Option<Resolve>,
    fields: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resolve {
    field: String,
    field_map: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Member {
    name: String,
    r#type: String,
    is_unique: bool,
    is_context_unique: bool,
    datafile_schema: Option<String>,
}

pub struct Types {
    by_name: HashMap<String, Type>,
    /// The name of the type of each `$schema`.
    of_schema: HashMap<String, String>,
}

impl Types {
    pub fn read(file: &Path) -> Result<Self> {
        let types = Vec::<Type>::deserialize(&source::read_json(file)?["confs"])
            .with_context(|| format!("{} has no usable `confs`", file.display()))?;
        let queried = types.iter().filter(|one| one.name == "Query").flat_map(|query| &query.fields);
        let of_schema = queried
            .filter_map(|member| Some((member.datafile_schema.clone()?, member.r#type.clone())))
            .chain(types.iter().filter_map(|one| Some((one.datafile.clone()?, one.name.clone()))))
            .collect();
        Ok(Self { of_schema, by_name: types.into_iter().map(|one| (one.name.clone(), one)).collect() })
    }

    /// A finding for each file that has an `isUnique` value in common with another.
    pub fn repeated_values(&self, documents: &[Arc<Document>]) -> Vec<Finding> {
        let mut holders = BTreeMap::<_, Vec<Field<'_>>>::new();
        for document in documents.iter().filter(|document| document.path.starts_with("data/")) {
            let Some(own) = self.of_file(document) else { continue };
            for scope in own.interface.iter().filter_map(|name| self.by_name.get(name)).chain([own]) {
                for member in scope.fields.iter().filter(|member| member.is_unique) {
                    if let Some((field, value)) = value_of(document.root(), &member.name) {
                        holders.entry((&scope.name, &member.name, value)).or_default().push(field);
                    }
                }
            }
        }
        let repeats = holders.iter().filter(|(_, fields)| fields.len() > 1).flat_map(|((_, name, _), fields)| {
            fields.iter().enumerate().map(move |(position, field)| {
                let other = if position == 0 { fields[1].place() } else { fields[0].place() };
                Code::INVALID_DATA
                    .finding(short(format!("`{name}` must be unique, and {other} has the same")))
                    .at(&field.key_place())
            })
        });
        repeats.collect()
    }

    pub fn repeated_items(&self, document: &Document, snapshot: &Snapshot) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut unvisited = Vec::from_iter(self.of_file(document).map(|own| (own, document.root())));
        while let Some((holder, mapping)) = unvisited.pop() {
            for (key, value) in mapping.entries().into_iter().flatten() {
                let member = holder.fields.iter().find(|member| member.name == *key);
                let Some(declared) = member.and_then(|member| self.by_name.get(&member.r#type)) else { continue };
                let items = value.items().unwrap_or_else(|| vec![value]);
                let mut lines = HashMap::new();
                for item in &items {
                    if items.len() > 1
                        && let Some(identity) = self.identity(declared, *item, snapshot)
                        && let Some(line) = lines.insert(identity, item.place().line)
                    {
                        let message = format!("this item of `{key}` repeats the one on line {line}");
                        findings.push(Code::INVALID_DATA.finding(short(message)).at(&item.place()));
                    }
                }
                let inline = items.into_iter().filter(|item| item.reference().is_none());
                unvisited.extend(inline.map(|item| (self.resolved(declared, item), item)));
            }
        }
        findings
    }

    /// The values by which an item is told from the others of its list.
    fn identity(&self, declared: &Type, item: Field<'_>, snapshot: &Snapshot) -> Option<Vec<(String, String)>> {
        let (own, fields) = match item.reference() {
            Some(path) => match snapshot.get(&format!("data{path}"))? {
                Entry::Document(file) => (self.of_file(file)?, file.root()),
                _ => return None,
            },
            // qontract-validator overlooks these, and repositories that pass it rely on that.
            None if declared.is_interface => return None,
            None => (declared, item),
        };
        let members = own.fields.iter().filter(|member| member.is_unique || member.is_context_unique);
        let values: Vec<_> =
            members.filter_map(|member| Some((member.name.clone(), value_of(fields, &member.name)?.1))).collect();
        if values.is_empty() { None } else { Some(values) }
    }

    fn of_file(&self, document: &Document) -> Option<&Type> {
        let name = self.of_schema.get(document.schema.as_str())?;
        let declared = self.by_name.get(name)?;
        Some(self.resolved(declared, document.root()))
    }

    /// Returns the type that `value` has, which for an interface is chosen by one of its fields.
    fn resolved<'a>(&'a self, declared: &'a Type, value: Field<'_>) -> &'a Type {
        let chosen = declared
            .interface_resolve
            .as_ref()
            .and_then(|resolve| resolve.field_map.get(value.get(&resolve.field)?.read::<&str>().ok()?));
        chosen.and_then(|name| self.by_name.get(name)).unwrap_or(declared)
    }
}

fn value_of<'a>(mapping: Field<'a>, key: &str) -> Option<(Field<'a>, String)> {
    let field = mapping.get(key)?;
    field.read::<Value>().ok().filter(|value| !value.is_null()).map(|value| (field, value.to_string()))
}
