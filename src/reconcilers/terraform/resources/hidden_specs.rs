//! Finds a fault in the data that may hide a spec. A spec that cannot be seen looks just like one that was removed.
//! Pure.

use smol_str::SmolStr;

use crate::{
    catalog::{Entry, Field, Schema, Snapshot, View},
    model::{Code, Finding, Place},
};

/// The finding stops a plan that deletes something.
pub fn hidden_spec(catalog: &Snapshot) -> Option<Finding> {
    let cause = first_fault(catalog)?;
    let finding = Code::DELETION_UNSAFE.finding(format!(
        "the plan deletes something, and a spec for it may be hidden by a fault here: {}",
        cause.message
    ));
    Some(Finding { file: cause.file, line: cause.line, ..finding }.help("mend that, and then `trueup retry`"))
}

fn first_fault(catalog: &Snapshot) -> Option<Finding> {
    if let Some(fault) = catalog.entries().find_map(|(path, entry)| unseen_namespace(path, entry)) {
        return Some(fault);
    }
    let view = View::new(catalog);
    let namespaces = view.all(Schema::NAMESPACE).ok()?;
    namespaces.into_iter().find_map(|namespace| require_provisioners(&view, namespace).err())
}

/// Says why a file may be a namespace, or hold one, that is not read as such.
fn unseen_namespace(path: &SmolStr, entry: &Entry) -> Option<Finding> {
    let why = match entry {
        Entry::Unreadable(file) => return Some(file.fault.clone()),
        Entry::Barrier(kind) if !path.starts_with("resources/") => format!("a {kind} is never entered"),
        Entry::Document(file)
            if file.schema != Schema::NAMESPACE.0 && file.root().or_default("managedExternalResources") == Ok(true) =>
        {
            "the file has external resources, and its `$schema` is not that of a namespace".into()
        }
        _ => return None,
    };
    Some(Code::INVALID_DATA.finding(why).at(&Place { file: path.clone(), line: 1 }))
}

/// A block whose provisioner cannot be followed may be meant for any account.
fn require_provisioners(view: &View<'_>, namespace: Field<'_>) -> Result<(), Finding> {
    if namespace.or_default("managedExternalResources") == Ok(false) || namespace.or_default("delete") == Ok(true) {
        return Ok(());
    }
    for block in namespace.or_default::<Vec<Field<'_>>>("externalResources")? {
        if block.selects("provider", "aws")? {
            view.follow(block.required("provisioner")?, Schema::AWS_ACCOUNT)?;
        }
    }
    Ok(())
}
