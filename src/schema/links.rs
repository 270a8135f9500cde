//! What a file's references lead to.

use jsonschema::{Keyword, ValidationError, ValidationOptions, Validator};
use serde_json::Value;

use super::source::{LEADS_TO, NAMES_RESOURCE, Sources};
use crate::{
    catalog::{Entry, Field, Snapshot},
    model::{Code, Finding},
};

/// Every `$ref` must name a data file, whatever the schema says.
pub fn dangling(root: Field<'_>, snapshot: &Snapshot) -> Vec<Finding> {
    let dangles = |field: Field<'_>| {
        let path = field.reference()?;
        let exists = matches!(snapshot.get(&format!("data{path}")), Some(Entry::Document(_) | Entry::Unreadable(_)));
        if exists {
            return None;
        }
        let message = super::explain::short(format!("`{path}` does not exist, or is empty"));
        Some(Code::BROKEN_REF.finding(message).at(&field.get("$ref").unwrap_or(field).place()))
    };
    let mut faults: Vec<_> = root.descendants().filter_map(dangles).collect();
    faults.sort_by_key(|fault| fault.line);
    faults
}

/// Options under which our two keywords are checked against `snapshot`.
pub fn checked(sources: &Sources, snapshot: &Snapshot) -> ValidationOptions<'static> {
    let schemas = sources.clone();
    let data = snapshot.clone();
    let resources = snapshot.clone();
    sources
        .options()
        .with_keyword(LEADS_TO, move |_, wanted, _| {
            let needs = match wanted {
                Value::String(name) => Needs::Schema(name.clone()),
                schema => Needs::Fit(Box::new(schemas.options().build(schema)?)),
            };
            Ok(Box::new(Link { snapshot: data.clone(), needs }))
        })
        .with_keyword(NAMES_RESOURCE, move |_, _, _| {
            Ok(Box::new(Link { snapshot: resources.clone(), needs: Needs::Resource }))
        })
}

enum Needs {
    Schema(String),
    Fit(Box<Validator>),
    Resource,
}

struct Link {
    snapshot: Snapshot,
    needs: Needs,
}

impl Link {
    fn fault(&self, value: &Value) -> Option<String> {
        if let Needs::Resource = self.needs {
            let path = value.as_str()?;
            let exists = self.snapshot.get(&format!("resources{path}")).is_some();
            return if exists { None } else { Some(format!("`{path}` is no file under resources/")) };
        }
        let path = value["$ref"].as_str()?;
        // A file that is absent or unreadable has its finding elsewhere.
        let Entry::Document(file) = self.snapshot.get(&format!("data{path}"))? else { return None };
        match &self.needs {
            Needs::Schema(needed) if file.schema != *needed => {
                Some(format!("`{path}` is a {}, where a {needed} is needed", file.schema))
            }
            Needs::Fit(schema) if !schema.is_valid(&file.root().read().ok()?) => {
                Some(format!("`{path}` is a {}, and is not a file that this field may refer to", file.schema))
            }
            _ => None,
        }
    }
}

impl<'i> Keyword<'i> for Link {
    fn validate(&self, value: &'i Value) -> Result<(), ValidationError<'i>> {
        match self.fault(value) {
            Some(fault) => Err(ValidationError::custom(fault)),
            None => Ok(()),
        }
    }

    fn is_valid(&self, value: &'i Value) -> bool {
        self.fault(value).is_none()
    }
}
