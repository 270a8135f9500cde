//! Whose an object is. Every reconciler goes by this one rule. Pure.
//!
//! An object belongs to the writer whose marks it has. It changes hands once that writer is known not to want it any
//! more, and nobody deletes it while another writer wants it.

use std::collections::BTreeSet;

use kube::api::ObjectMeta;
use smol_str::SmolStr;

use super::{
    marks::{CALLER, INTEGRATION, annotation},
    object::Identity,
};
use crate::clients::kube::KindName;

/// A writer, by the marks that it leaves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub integrations: Vec<&'static str>,
    /// The caller tells apart the writers that share an integration, as saas files do.
    pub caller: Option<SmolStr>,
}

impl Signature {
    pub fn is_on(&self, live: &ObjectMeta) -> bool {
        self.shares_integration_with(live)
            && self.caller.as_deref().is_none_or(|caller| annotation(live, CALLER) == Some(caller))
    }

    fn shares_integration_with(&self, live: &ObjectMeta) -> bool {
        annotation(live, INTEGRATION).is_some_and(|name| self.integrations.contains(&name))
    }
}

/// What one writer wants of a namespace.
#[derive(Clone, Default)]
pub struct Claim {
    pub signature: Signature,
    /// The writer in words, such as "the saas file `shop`".
    pub writer: String,
    pub objects: BTreeSet<Identity>,
    /// The writer is known to want nothing but `objects`.
    pub is_complete: bool,
    /// The writer may want more objects of these kinds, once a fault of its own is mended.
    pub undecided: Vec<KindName>,
}

impl Claim {
    /// Returns the claim of a writer that another tool runs. Such a writer keeps whatever has its marks.
    pub fn with_unknown_objects(self) -> Self {
        Self { signature: self.signature, writer: self.writer, ..Self::default() }
    }
}

#[derive(Debug, PartialEq)]
pub enum Ownership {
    /// The object has our marks, or does not exist.
    Ours,
    /// The object may be adopted.
    Nobodys,
    /// This writer has made the object, and has let it go.
    ReleasedBy(String),
    /// The object belongs to this writer or owner.
    Foreign(String),
}

/// A writer that wants an object.
pub struct Claimant {
    pub signature: Signature,
    /// The writer takes every object that no other writer is known to want.
    pub takes_over: bool,
}

impl Claimant {
    /// `live` is `None` for an object that does not exist.
    pub fn ownership(&self, id: &Identity, live: Option<&ObjectMeta>, others: &[&Claim]) -> Ownership {
        if live.is_some_and(|live| self.signature.is_on(live)) {
            return Ownership::Ours;
        }
        if let Some(rival) = others.iter().find(|claim| claim.objects.contains(id)) {
            return Ownership::Foreign(rival.writer.clone());
        }
        let Some(live) = live else { return Ownership::Ours };
        if let Some(holder) = others.iter().find(|claim| claim.signature.is_on(live)) {
            return if holder.is_complete || self.takes_over {
                Ownership::ReleasedBy(holder.writer.clone())
            } else {
                Ownership::Foreign(holder.writer.clone())
            };
        }
        // A saas file that is gone or deprecated leaves its objects to its successor.
        if self.takes_over || self.signature.shares_integration_with(live) {
            return Ownership::Nobodys;
        }
        if let Some(name) = annotation(live, INTEGRATION) {
            return Ownership::Foreign(format!("the integration `{name}`"));
        }
        match live.owner_references.iter().flatten().next() {
            Some(owner) => Ownership::Foreign(format!("its owner {}/{}", owner.kind, owner.name)),
            None => Ownership::Nobodys,
        }
    }
}

/// Why an object that its writer no longer wants must not be deleted.
#[derive(Debug, PartialEq)]
pub enum Successor<'a> {
    Wants(&'a str),
    MayWant(&'a str),
}

pub fn successor<'a>(id: &Identity, others: &[&'a Claim]) -> Option<Successor<'a>> {
    if let Some(claim) = others.iter().find(|claim| claim.objects.contains(id)) {
        return Some(Successor::Wants(&claim.writer));
    }
    let may_want = |claim: &Claim| claim.undecided.iter().any(|kind| kind.covers(&id.group, &id.kind));
    others.iter().find(|claim| may_want(claim)).map(|claim| Successor::MayWant(&claim.writer))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Ownership::*, *};

    fn signature(integration: &'static str, caller: Option<&str>) -> Signature {
        Signature { integrations: vec![integration], caller: caller.map(SmolStr::new) }
    }

    fn marked(integration: &str, caller: &str) -> Value {
        json!({"annotations": {INTEGRATION: integration, CALLER: caller}})
    }

    fn claim(writer: &str, signature: Signature, names: &[&str], is_complete: bool) -> Claim {
        let objects = names.iter().map(|name| Identity::core("Secret", name)).collect();
        Claim { signature, writer: writer.into(), objects, is_complete, undecided: Vec::new() }
    }

    #[test]
    fn an_object_changes_hands_only_when_no_other_writer_wants_it() {
        let others = [
            &claim("sync", signature("vault", None), &["synced"], true),
            &claim("sound", signature("saas", Some("sound")), &["kept"], true),
            &claim("broken", signature("saas", Some("broken")), &[], false),
        ];
        let owned = json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]});
        let foreign = |whose: &str| Foreign(whose.into());
        let released = |whose: &str| ReleasedBy(whose.into());
        for (name, live, plainly, with_takeover) in [
            ("new", Value::Null, Ours, Ours),
            ("synced", Value::Null, foreign("sync"), foreign("sync")),
            ("synced", marked("saas", "shop"), Ours, Ours),
            ("synced", marked("vault", ""), foreign("sync"), foreign("sync")),
            ("moved", marked("vault", ""), released("sync"), released("sync")),
            ("kept", marked("saas", "sound"), foreign("sound"), foreign("sound")),
            ("moved", marked("saas", "sound"), released("sound"), released("sound")),
            ("moved", marked("saas", "broken"), foreign("broken"), released("broken")),
            ("moved", marked("saas", "gone"), Nobodys, Nobodys),
            ("other", marked("quotas", "shop"), foreign("the integration `quotas`"), Nobodys),
            ("made", owned, foreign("its owner Pod/p"), Nobodys),
            ("by-hand", json!({}), Nobodys, Nobodys),
        ] {
            let metadata: Option<ObjectMeta> = serde_json::from_value(live.clone()).unwrap();
            for (takes_over, expected) in [(false, plainly), (true, with_takeover)] {
                let shop = Claimant { signature: signature("saas", Some("shop")), takes_over };
                let found = shop.ownership(&Identity::core("Secret", name), metadata.as_ref(), &others);
                assert_eq!(found, expected, "{name} {live} {takes_over}");
            }
        }
    }

    #[test]
    fn a_leftover_stays_while_another_writer_wants_it_or_may() {
        let sound = claim("sound", Signature::default(), &["moved"], true);
        let broken = Claim { undecided: vec![KindName::parse("Service")], writer: "broken".into(), ..Claim::default() };
        let of = |kind, name| successor(&Identity::core(kind, name), &[&broken, &sound]);
        assert_eq!(of("Secret", "moved"), Some(Successor::Wants("sound")));
        assert_eq!(of("Service", "web"), Some(Successor::MayWant("broken")));
        assert_eq!(of("Secret", "old"), None);
    }
}
