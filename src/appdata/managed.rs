//! The types and names that a saas file or a namespace writes and prunes.

use smol_str::SmolStr;

use crate::{
    catalog::{Field, is_near_miss, likely_word},
    clients::kube::{Discovery, KindName, Resource},
    k8s::object::Identity,
    model::{Code, Finding, Place},
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Managed {
    pub types: Vec<KindName>,
    names: Vec<(KindName, Vec<SmolStr>)>,
    /// The place of `managedResourceTypes`.
    place: Place,
}

impl Managed {
    pub fn read(file: Field<'_>) -> Result<Self, Finding> {
        Self::with_types(file, &file.or_default::<Vec<&str>>("managedResourceTypes")?)
    }

    /// Reads the file's overrides and names, for types that may not be the ones that it lists.
    pub fn with_types(file: Field<'_>, listed: &[&str]) -> Result<Self, Finding> {
        let mut overrides = std::collections::HashMap::<&str, &str>::new();
        for item in file.or_default::<Vec<Field<'_>>>("managedResourceTypeOverrides")? {
            overrides.insert(item.required("resource")?, item.required("override")?);
        }
        let overridden = |written: &str| KindName::parse(overrides.get(written).unwrap_or(&written));
        let types: Vec<KindName> = listed.iter().copied().map(overridden).collect();
        let names = |item: Field<'_>| {
            let field: Field<'_> = item.required("resource")?;
            let named = overridden(field.read()?);
            // Names that limit no type would leave all its objects to be pruned.
            match likely_word(&named.kind, &types.iter().map(|listed| &*listed.kind).collect::<Vec<_>>()) {
                Some(meant) => Err(field.misspelt(meant)),
                None => Ok((named, item.or_default("resourceNames")?)),
            }
        };
        Ok(Self {
            place: file.get("managedResourceTypes").unwrap_or(file).key_place(),
            names: file
                .or_default::<Vec<Field<'_>>>("managedResourceNames")?
                .into_iter()
                .map(names)
                .collect::<Result<_, Finding>>()?,
            types,
        })
    }

    /// Manages every object of one type, written as `Kind` or `Kind.group`.
    pub fn all_of(file: Field<'_>, kind: &str) -> Self {
        Self { types: vec![KindName::parse(kind)], names: Vec::new(), place: file.place() }
    }

    /// Manages every object of one type, unless an item of `managedResourceNames` spells the type just so, and limits
    /// it.
    pub fn named_of(file: Field<'_>, kind: &str) -> Result<Self, Finding> {
        let mut managed = Self::all_of(file, kind);
        for item in file.or_default::<Vec<Field<'_>>>("managedResourceNames")? {
            if item.required::<&str>("resource")? == kind {
                managed.names.push((KindName::parse(kind), item.or_default("resourceNames")?));
            }
        }
        Ok(managed)
    }

    /// The error for a rendered object whose type is not listed, while one that is spelt nearly like it is.
    pub fn misspelling_of(&self, id: &Identity) -> Option<Finding> {
        if self.has_type(&id.group, &id.kind) {
            return None;
        }
        let listed = self.types.iter().find(|listed| is_near_miss(&listed.kind, &id.kind))?;
        let message =
            format!("`managedResourceTypes` has `{}`, which is probably meant to be `{}`", listed.kind, id.kind);
        Some(Code::INVALID_DATA.finding(message).at(&self.place))
    }

    pub fn includes(&self, id: &Identity) -> bool {
        id.kind != "List"
            && self.has_type(&id.group, &id.kind)
            && self.names_of(&id.group, &id.kind).is_none_or(|names| names.contains(&&id.name))
    }

    /// Returns the kinds in which to look for what was deployed, and a finding for each ambiguous type. A type that the
    /// cluster lacks is left out.
    pub fn kinds<'a>(&self, discovery: &'a Discovery) -> (Vec<&'a Resource>, Vec<Finding>) {
        let mut kinds = Vec::<&Resource>::new();
        let mut faults = Vec::new();
        for listed in &self.types {
            let mut found: Vec<_> = discovery
                .of_kind(&listed.kind)
                .filter(|resource| listed.covers(&resource.group, &resource.kind))
                .collect();
            found.dedup_by_key(|resource| &resource.group);
            let Some(&first) = found.first() else { continue };
            // A kind of the core group wins over its namesakes.
            if found.len() > 1 && !first.group.is_empty() {
                faults.push(ambiguity(listed, &found));
                continue;
            }
            let is_known = kinds.iter().any(|known| std::ptr::eq(*known, first));
            if first.is_prunable && !is_known {
                kinds.push(first);
            }
        }
        (kinds, faults)
    }

    pub fn has_type(&self, group: &str, kind: &str) -> bool {
        self.types.iter().any(|listed| listed.covers(group, kind))
    }

    /// Returns the names that a type is limited to, or `None` if `managedResourceNames` says nothing of it.
    pub fn names_of(&self, group: &str, kind: &str) -> Option<Vec<&SmolStr>> {
        let mut lists = self.names.iter().filter(|(listed, _)| listed.covers(group, kind)).peekable();
        lists.peek()?;
        Some(lists.flat_map(|(_, names)| names).collect())
    }
}

fn ambiguity(listed: &KindName, found: &[&Resource]) -> Finding {
    let choices: Vec<_> = found.iter().map(|resource| format!("`{}.{}`", resource.kind, resource.group)).collect();
    let message = format!("`{}` in `managedResourceTypes` may mean {}", listed.kind, choices.join(" or "));
    Code::AMBIGUOUS_KIND.finding(message).help("write the kind with its group")
}
