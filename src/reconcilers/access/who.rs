//! Who may do what, and why, from the data alone. Pure.

use jiff::{Timestamp, civil::Date};
use serde::Serialize;

use super::{
    desired::reason_to_ignore,
    grants::{BindingScope, Expiry, GITHUB_LOGIN, Grant, Grants, ORG_LOGIN, login_keys},
};
use crate::{
    appdata::namespace,
    catalog::{Entry, Field, Schema, Snapshot, View},
    config::Pattern,
    model::Finding,
};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Row {
    pub state: State,
    /// The place is `CLUSTER/NAMESPACE`, or `CLUSTER` for a right in the whole cluster.
    pub place: String,
    pub holder: String,
    /// The name of a role, or `group NAME`.
    pub right: String,
    /// The role of the data that gives it.
    pub role: String,
    /// `role_at` and `holder_at` are written as `FILE:LINE`.
    pub role_at: String,
    pub holder_at: String,
    pub expires: Option<Date>,
    /// The reason why the grant is ignored, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    InForce,
    Expired,
    Ignored,
}

pub struct Question<'a> {
    pub target: Option<&'a Pattern>,
    pub holder: Option<&'a str>,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Answer {
    /// The rows that are in force come first.
    pub rows: Vec<Row>,
    /// Each of these faults may hide further rows.
    pub faults: Vec<Finding>,
    pub has_place: bool,
}

impl Question<'_> {
    /// A namespace's rows include the grants for its whole cluster.
    pub fn answer(&self, catalog: &Snapshot) -> Answer {
        let view = View::new(catalog);
        let mut answer = Answer::default();
        let mut clusters = std::collections::BTreeSet::new();
        let is_asked = |name: &str| self.target.is_none_or(|glob| glob.covers(name));
        for file in view.all(Schema::NAMESPACE).unwrap_or_default() {
            let (Ok(name), Ok(cluster)) = (namespace::target_name(&view, file), namespace::cluster_of(&view, file))
            else {
                continue;
            };
            if is_asked(&name) {
                clusters.insert(cluster.place().file);
                self.add(&view, catalog, (file, cluster, BindingScope::Namespace), &name, &mut answer);
            }
        }
        for file in view.all(Schema::CLUSTER).unwrap_or_default() {
            let Ok(name) = file.name("name") else { continue };
            if is_asked(&name) || clusters.contains(&file.place().file) {
                self.add(&view, catalog, (file, file, BindingScope::Cluster), &name, &mut answer);
            }
        }
        let unreadable =
            [Schema::ROLE, Schema::USER, Schema::BOT].into_iter().flat_map(|schema| view.unreadable(schema));
        answer.faults.extend(unreadable.map(|file| file.fault.clone()));
        answer.faults.sort_by(|one, other| (&one.file, one.line).cmp(&(&other.file, other.line)));
        answer.faults.dedup();
        answer.rows.sort();
        answer
    }

    fn add<'a>(
        &self,
        view: &View<'a>,
        catalog: &Snapshot,
        (file, cluster, extent): (Field<'a>, Field<'a>, BindingScope),
        place: &str,
        answer: &mut Answer,
    ) {
        answer.has_place = true;
        let grants = match login_keys(cluster) {
            Ok(keys) => Grants::of(view, file, extent, &keys),
            Err(fault) => return answer.faults.push(fault),
        };
        answer.faults.extend(grants.findings);
        for grant in grants.all.iter().filter(|grant| self.holder.is_none_or(|name| is_held_by(grant, name, catalog))) {
            let mut reason = reason_to_ignore(grant, file, extent);
            if reason.is_none() && grant.expiry == Expiry::Unreadable {
                reason = Some("its `expirationDate` cannot be read".into());
            }
            let state = if grant.has_expired(self.now) {
                State::Expired
            } else if reason.is_some() {
                State::Ignored
            } else {
                State::InForce
            };
            answer.rows.push(Row {
                state,
                place: place.into(),
                holder: grant.holder.to_string(),
                right: format!("{}{}", if grant.is_membership() { "group " } else { "" }, grant.right.name()),
                role: grant.role.to_string(),
                role_at: grant.item_place.to_string(),
                holder_at: grant.holder_place.to_string(),
                expires: if let Expiry::On(date) = grant.expiry { Some(date) } else { None },
                reason,
            });
        }
    }
}

/// A user is found by either login, whichever the cluster uses.
fn is_held_by(grant: &Grant, name: &str, catalog: &Snapshot) -> bool {
    let has_login = |key| match catalog.get(&grant.holder_place.file) {
        Some(Entry::Document(file)) => file.root().name(key).is_ok_and(|login| login == name),
        _ => false,
    };
    grant.holder.to_string() == name || [GITHUB_LOGIN, ORG_LOGIN].into_iter().any(has_login)
}
