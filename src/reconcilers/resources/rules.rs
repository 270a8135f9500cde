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
    /// The entries whose objects may go to the cluster, and the findings of all.
    pub fn sound<'r>(&self, all: &'r [Rendered]) -> (Vec<&'r Rendered>, Vec<Finding>) {
        let mut uses = HashMap::<&Identity, usize>::new();
        all.iter().flat_map(|rendered| &rendered.outcome).for_each(|object| *uses.entry(&object.id).or_default() += 1);
        let mut sound = Vec::new();
        let mut findings = Vec::new();
        for rendered in all {
            let unread = |consequence: &str| {
                let message =
                    format!("`{}` needs Vault, which is not read here, so {consequence}", rendered.entry.file);
                Code::NOT_READ.finding(message).at(&rendered.entry.place)
            };
            let finding = match &rendered.outcome {
                Err(fault) if rendered.is_unread && !Code::UNSUPPORTED_LOOKUP.is_of(fault) => {
                    Some(unread(&format!("it is not checked. With placeholders, {}", fault.message)))
                }
                Err(fault) => Some(fault.clone()),
                Ok(object) if rendered.is_unread && object.id.to_string().contains(PLACEHOLDER) => {
                    Some(object.finding(Code::RENDER_ERROR, "has a kind or name that depends on a value from Vault"))
                }
                Ok(object) if uses[&object.id] > 1 => {
                    Some(object.finding(Code::DUPLICATE_OBJECT, "is given by more than one entry"))
                }
                Ok(object) => self.breach(object, rendered.entry.provider).or_else(|| {
                    sound.push(rendered);
                    rendered.is_unread.then(|| unread("its values are not compared"))
                }),
            };
            findings.extend(finding);
        }
        (sound, findings)
    }

    fn breach(&self, object: &Object, provider: Provider) -> Option<Finding> {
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
        } else {
            self.synced
                .contains(id)
                .then(|| object.finding(Code::OWNED_BY_OTHER, "is named by an entry of secret-sync"))
        }
    }
}
