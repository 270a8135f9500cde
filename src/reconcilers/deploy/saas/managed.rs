//! The types and names that a saas file deploys and prunes.

use smol_str::SmolStr;

use crate::{catalog::Field, model::Finding, reconcilers::deploy::object::Identity};

#[derive(Debug, PartialEq)]
pub struct Managed {
    pub types: Vec<Type>,
    names: Vec<(Type, Vec<SmolStr>)>,
}

/// `Kind`, or `Kind.group`.
#[derive(Debug, PartialEq)]
pub struct Type {
    pub kind: SmolStr,
    pub group: Option<SmolStr>,
}

impl Type {
    fn parse(text: &str) -> Self {
        let without_version = text.split('/').next().unwrap_or(text);
        let (kind, group) =
            without_version.split_once('.').map_or((without_version, None), |(kind, group)| (kind, Some(group.into())));
        Self { kind: kind.into(), group }
    }

    fn covers(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group.as_ref().is_none_or(|own| own == group)
    }
}

impl Managed {
    pub(super) fn read(saas: Field<'_>) -> Result<Self, Finding> {
        let names = |item: Field<'_>| Ok((Type::parse(item.required("resource")?), item.or_default("resourceNames")?));
        Ok(Self {
            types: saas.or_default::<Vec<&str>>("managedResourceTypes")?.into_iter().map(Type::parse).collect(),
            names: saas
                .or_default::<Vec<Field<'_>>>("managedResourceNames")?
                .into_iter()
                .map(names)
                .collect::<Result<_, Finding>>()?,
        })
    }

    pub fn includes(&self, id: &Identity) -> bool {
        id.kind != "List"
            && self.types.iter().any(|listed| listed.covers(&id.group, &id.kind))
            && self.names_of(&id.group, &id.kind).is_none_or(|names| names.contains(&&id.name))
    }

    /// `None` if `managedResourceNames` says nothing of the type.
    pub fn names_of(&self, group: &str, kind: &str) -> Option<Vec<&SmolStr>> {
        let mut lists = self.names.iter().filter(|(listed, _)| listed.covers(group, kind)).peekable();
        lists.peek()?;
        Some(lists.flat_map(|(_, names)| names).collect())
    }
}
