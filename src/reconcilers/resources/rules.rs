//! The rules for a namespace's rendered objects that need no cluster. Pure.

use std::collections::HashMap;

use super::{entry::Provider, render::Rendered};
use crate::{
    framework::objects::Part,
    k8s::object::{Identity, Object},
    model::{Code, Finding},
    redact::PLACEHOLDER,
};

pub struct Rules<'a> {
    pub parts: &'a [Part],
    /// The Secrets that secret-sync's entries name.
    pub synced: &'a [Identity],
}

impl Rules<'_> {
    /// Returns the entries whose objects may go to the cluster, and the findings about all entries.
    pub fn sound<'r>(&self, all: &'r [Rendered]) -> (Vec<&'r Rendered>, Vec<Finding>) {
        let mut uses = HashMap::<&Identity, usize>::new();
        for object in all.iter().flat_map(|rendered| &rendered.outcome) {
            *uses.entry(&object.id).or_default() += 1;
        }
        let mut sound = Vec::new();
        let mut findings = Vec::new();
        for rendered in all {
            if let Some(refusal) = self.refusal(rendered, &uses) {
                findings.push(refusal);
                continue;
            }
            if rendered.is_unread {
                findings.push(unread(rendered, "its values are not compared"));
            }
            sound.push(rendered);
        }
        (sound, findings)
    }

    /// Says why an entry's object may not go to the cluster. `uses` counts the entries that give each object.
    fn refusal(&self, rendered: &Rendered, uses: &HashMap<&Identity, usize>) -> Option<Finding> {
        let object = match &rendered.outcome {
            Ok(object) => object,
            Err(fault) if rendered.is_unread && !Code::UNSUPPORTED_LOOKUP.is_of(fault) => {
                return Some(unread(rendered, &format!("it is not checked. With placeholders, {}", fault.message)));
            }
            Err(fault) => return Some(fault.clone()),
        };
        if rendered.is_unread && object.id.to_string().contains(PLACEHOLDER) {
            return Some(object.finding(Code::RENDER_ERROR, "has a kind or name that depends on a value from Vault"));
        }
        if uses[&object.id] > 1 {
            return Some(object.finding(Code::DUPLICATE_OBJECT, "is given by more than one entry"));
        }
        self.unmanaged(object, rendered.entry.provider)
    }

    /// Says why an object is not the provider's to manage, if it is not.
    fn unmanaged(&self, object: &Object, provider: Provider) -> Option<Finding> {
        let managed = &self.parts.iter().find(|part| part.integration == provider.integration())?.managed;
        let id = &object.id;
        if !managed.has_type(&id.group, &id.kind) {
            let cure = match provider.types() {
                Some(_) => "use the provider `resource` for this kind",
                None => "add the kind to `managedResourceTypes`",
            };
            let unmanaged = || object.finding(Code::UNMANAGED_KIND, "is not of a managed type").help(cure);
            Some(managed.misspelling_of(id).unwrap_or_else(unmanaged))
        } else if !managed.includes(id) {
            Some(object.finding(Code::UNMANAGED_NAME, "is not among the `managedResourceNames`"))
        } else if self.synced.contains(id) {
            Some(object.finding(Code::OWNED_BY_OTHER, "is named by an entry of secret-sync"))
        } else {
            None
        }
    }
}

fn unread(rendered: &Rendered, consequence: &str) -> Finding {
    let message = format!("`{}` needs Vault, which is not read here, so {consequence}", rendered.entry.file);
    Code::NOT_READ.finding(message).at(&rendered.entry.place)
}
