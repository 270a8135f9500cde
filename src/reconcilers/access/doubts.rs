//! Whose access must stay, because a broken file may hide a grant of theirs. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::grants::{ACCOUNT, BindingScope, GITHUB_LOGIN, Holder, ORG_LOGIN, Right};
use crate::{
    catalog::{Field, Schema, Snapshot, View},
    model::Finding,
};

#[derive(Default)]
pub struct Doubts {
    /// The holders that list a role which cannot be read whole.
    by_holder: BTreeMap<Holder, Finding>,
    /// The holders that some readable file names. The set is kept only while a broken file may hide a holder.
    named: Option<BTreeSet<Holder>>,
}

impl Doubts {
    /// Finding the doubts takes a look at every user, so it is done only when something would be revoked.
    pub fn of(catalog: &Snapshot, has_unknown_holder: bool) -> Self {
        let view = View::new(catalog);
        let mut doubts = Self::default();
        let mut named = BTreeSet::new();
        let mut by_role = HashMap::new();
        for file in [Schema::USER, Schema::BOT].into_iter().flat_map(|schema| view.all(schema).unwrap_or_default()) {
            let holders = holders_in(file);
            let sound = file.or_default::<Vec<Field<'_>>>("roles").and_then(|listed| {
                listed.into_iter().try_for_each(|reference| {
                    let role = view.follow(reference, Schema::ROLE)?;
                    by_role.entry(role.place().file).or_insert_with(|| require_sound(&view, role)).clone()
                })
            });
            if let Err(fault) = sound {
                doubts.by_holder.extend(holders.iter().map(|holder| (holder.clone(), fault.clone())));
            }
            named.extend(holders);
        }
        if has_unknown_holder || view.has_unreadable_files() {
            doubts.named = Some(named);
        }
        doubts
    }

    /// Says why the holder's access cannot safely be revoked, if it cannot.
    pub fn about(&self, holder: &Holder) -> Option<String> {
        if let Some(fault) = self.by_holder.get(holder) {
            let file = fault.file.as_deref().unwrap_or_default();
            return Some(format!("a role of theirs cannot be read whole: in {file}, {}", fault.message));
        }
        let is_unnamed = self.named.as_ref().is_some_and(|named| !named.contains(holder));
        is_unnamed.then(|| "a file that cannot be read may be theirs; see the `catalog` reports".into())
    }
}

/// A user's or bot's file names a holder by each of its logins, and by its service account.
fn holders_in(file: Field<'_>) -> Vec<Holder> {
    let text = |key| file.get(key).and_then(|field| field.read::<&str>().ok());
    let logins = [GITHUB_LOGIN, ORG_LOGIN].into_iter().filter_map(text).map(|login| Holder::User(login.into()));
    let account = text(ACCOUNT).and_then(Holder::account);
    logins.chain(account).collect()
}

fn require_sound<'a>(view: &View<'a>, role: Field<'a>) -> Result<(), Finding> {
    for item in role.or_default::<Vec<Field<'a>>>("access")? {
        for (extent, schema) in [(BindingScope::Namespace, Schema::NAMESPACE), (BindingScope::Cluster, Schema::CLUSTER)]
        {
            if let Some(reference) = item.optional(extent.key())? {
                view.follow(reference, schema)?;
                Right::of(item, extent)?;
            }
        }
    }
    Ok(())
}
