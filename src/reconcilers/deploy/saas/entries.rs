//! The entries of a saas file, and the namespaces that they land in.

use std::collections::BTreeSet;

use super::selector::Selector;
use crate::{
    appdata::visible,
    catalog::{Field, Schema, View},
    model::Finding,
};

/// An item of a resource template's `targets`.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub template: Field<'a>,
    pub entry: Field<'a>,
}

impl Listed<'_> {
    /// Returns the entry's name in the deploy record.
    pub fn key(self) -> Result<String, Finding> {
        Ok(format!(
            "{}/{}",
            self.template.or_default::<&str>("name")?,
            self.entry.optional("name")?.unwrap_or("default")
        ))
    }
}

enum EntryTarget<'a> {
    /// A reference to a namespace's file.
    One(Field<'a>),
    Selected {
        include: Vec<Selector>,
        exclude: Vec<Selector>,
    },
}

impl<'a> EntryTarget<'a> {
    fn read(entry: Field<'a>) -> Result<Self, Finding> {
        if let Some(reference) = entry.optional("namespace")? {
            return Ok(Self::One(reference));
        }
        let selector = entry
            .optional::<Field<'_>>("namespaceSelector")?
            .ok_or_else(|| entry.invalid("has neither `namespace` nor `namespaceSelector`"))?;
        let lists: Field<'_> = selector.required("jsonPathSelectors")?;
        Ok(Self::Selected { include: lists.required("include")?, exclude: lists.or_default("exclude")? })
    }

    fn selects(&self, view: &View<'a>, namespace: Field<'a>) -> Result<bool, Finding> {
        match self {
            Self::One(reference) => Ok(reference.reference().is_some_and(|path| namespace.is_named_by(path))),
            Self::Selected { include, exclude } => {
                Ok(any_matches(include, view, namespace)? && !any_matches(exclude, view, namespace)?)
            }
        }
    }
}

fn any_matches<'a>(selectors: &[Selector], view: &View<'a>, namespace: Field<'a>) -> Result<bool, Finding> {
    for selector in selectors {
        if selector.matches(|path| visible::at(view, namespace, path))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// This is checked only once the entry has found its targets, so that they are the ones to report it.
pub fn require_one_destination(entry: Field<'_>) -> Result<(), Finding> {
    let has = |key| entry.optional::<Field<'_>>(key).map(|found| found.is_some());
    let is_dynamic = match entry.optional::<Field<'_>>("provider")? {
        Some(provider) => provider.one_of(&[("static", false), ("dynamic", true)])?,
        None => false,
    };
    if has("namespace")? == is_dynamic || has("namespaceSelector")? != is_dynamic {
        return Err(entry.invalid("needs either `namespace`, or `provider: dynamic` with `namespaceSelector`"));
    }
    Ok(())
}

fn listed<'a>(view: &View<'a>, saas: Field<'a>) -> (Vec<(Listed<'a>, EntryTarget<'a>)>, Vec<Finding>) {
    let mut found = Vec::new();
    let mut faults = Vec::new();
    for template in or_note_fault(saas.or_default::<Vec<Field<'a>>>("resourceTemplates"), &mut faults) {
        for item in or_note_fault(template.or_default::<Vec<Field<'a>>>("targets"), &mut faults) {
            let read = view
                .inline_or_follow(item, Schema::SAAS_TARGET)
                .and_then(|entry| Ok((Listed { template, entry }, EntryTarget::read(entry)?)));
            match read {
                Ok(entry) => found.push(entry),
                Err(fault) => faults.push(fault),
            }
        }
    }
    (found, faults)
}

/// Returns every `CLUSTER/NAMESPACE` that an entry lands in, and the reasons why some entries land nowhere.
pub fn destinations<'a>(view: &View<'a>, saas: Field<'a>) -> (BTreeSet<String>, Vec<Finding>) {
    let (entries, mut faults) = listed(view, saas);
    let mut names = BTreeSet::new();
    for (_, destination) in entries {
        if let EntryTarget::One(reference) = destination {
            match view.follow(reference, Schema::NAMESPACE).and_then(|file| name_of(view, file)) {
                Ok(name) => {
                    names.insert(name);
                }
                Err(fault) => faults.push(fault),
            }
            continue;
        }
        // A namespace that cannot be judged is its own team's trouble, and not that of every selector.
        let selected = or_note_fault(view.all(Schema::NAMESPACE), &mut faults)
            .into_iter()
            .filter(|file| destination.selects(view, *file) == Ok(true));
        names.extend(selected.filter_map(|file| name_of(view, file).ok()));
    }
    (names, faults)
}

/// The entries that land in `CLUSTER/NAMESPACE`, each with the namespace's file; and the faults of those that may.
pub fn entries_in<'a>(view: &View<'a>, saas: Field<'a>, name: &str) -> (Vec<(Listed<'a>, Field<'a>)>, Vec<Finding>) {
    // A cluster's name may hold a slash too, so the namespace's name may begin after any of them.
    let mut files: Vec<_> =
        name.match_indices('/').flat_map(|(slash, _)| view.named(Schema::NAMESPACE, &name[slash + 1..])).collect();
    files.retain(|file| name_of(view, *file).is_ok_and(|found| found == name));
    let (entries, mut faults) = listed(view, saas);
    let landing = entries.into_iter().filter_map(|(listed, destination)| {
        files
            .iter()
            .find(|file| or_note_fault(destination.selects(view, **file), &mut faults))
            .map(|file| (listed, *file))
    });
    (landing.collect(), faults)
}

/// The entries that publish on `channel`, each with the file of every namespace that it lands in.
pub fn publishing<'a>(
    view: &View<'a>,
    saas: Field<'a>,
    channel: &str,
) -> Result<Vec<(Listed<'a>, Field<'a>)>, Finding> {
    let (entries, mut faults) = listed(view, saas);
    // An entry or a namespace that cannot be read may be a publisher, and a gate must not open without it.
    if let Some(fault) = faults.pop() {
        return Err(fault);
    }
    let mut found = Vec::new();
    for (listed, destination) in entries {
        let Some(promotion) = listed.entry.optional::<Field<'_>>("promotion")? else { continue };
        let channels: Vec<&str> = promotion.or_default("publish")?;
        if !channels.contains(&channel) || listed.entry.or_default("delete")? {
            continue;
        }
        let files = match destination {
            EntryTarget::One(reference) => vec![view.follow(reference, Schema::NAMESPACE)?],
            EntryTarget::Selected { .. } => view.all(Schema::NAMESPACE)?,
        };
        for file in files.into_iter().filter(|file| file.or_default("delete") != Ok(true)) {
            if matches!(destination, EntryTarget::One(_)) || destination.selects(view, file)? {
                found.push((listed, file));
            }
        }
    }
    Ok(found)
}

fn name_of<'a>(view: &View<'a>, namespace: Field<'a>) -> Result<String, Finding> {
    let cluster = view.follow(namespace.required("cluster")?, Schema::CLUSTER)?;
    Ok(format!("{}/{}", cluster.name("name")?, namespace.name("name")?))
}

/// Returns what was read. A fault is added to `faults`, and the default stands in.
fn or_note_fault<T: Default>(read: Result<T, Finding>, faults: &mut Vec<Finding>) -> T {
    read.unwrap_or_else(|fault| {
        faults.push(fault);
        T::default()
    })
}
