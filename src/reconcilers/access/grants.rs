//! Who has which right in one namespace or cluster, by the roles that name it. Pure.

use std::fmt;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use smol_str::SmolStr;

use crate::{
    catalog::{Field, Schema, View},
    model::{Code, Finding, Place},
};

pub const GITHUB_LOGIN: &str = "github_username";
pub const ORG_LOGIN: &str = "org_username";
pub const ACCOUNT: &str = "openshift_serviceaccount";

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum BindingScope {
    Namespace,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    User(SmolStr),
    Account {
        namespace: SmolStr,
        name: SmolStr,
    },
    /// The data give a group nothing, but a live binding may name one.
    Group(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Right {
    /// The key `role` gives this right. The settings choose whether it binds a Role or a ClusterRole.
    Role(SmolStr),
    ClusterRole(SmolStr),
    Membership(SmolStr),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Expiry {
    Never,
    /// The first day on which the role gives nothing.
    On(Date),
    /// The date cannot be read, so the role's grants are neither made nor revoked.
    Unreadable,
}

/// A grant is what one item of a role gives to one holder.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Grant {
    pub holder: Holder,
    pub right: Right,
    /// The `name` of the role's file.
    pub role: SmolStr,
    pub expiry: Expiry,
    pub item_place: Place,
    pub holder_place: Place,
}

#[derive(Debug, Default, PartialEq)]
pub struct Grants {
    pub all: Vec<Grant>,
    pub findings: Vec<Finding>,
    /// Somebody holds one of the roles, and it is not known who.
    pub has_unknown_holder: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(login) => f.write_str(login),
            Self::Account { namespace, name } => write!(f, "{namespace}/{name}"),
            Self::Group(name) => write!(f, "the group {name}"),
        }
    }
}

impl Holder {
    /// Reads a service account that is written as `NAMESPACE/NAME`.
    pub fn account(text: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/')?;
        let is_sound = !namespace.is_empty() && !name.is_empty() && !name.contains('/');
        is_sound.then(|| Self::Account { namespace: namespace.into(), name: name.into() })
    }
}

impl Right {
    pub fn name(&self) -> &SmolStr {
        let (Self::Role(name) | Self::ClusterRole(name) | Self::Membership(name)) = self;
        name
    }

    /// Reads the rights that an item of `access` gives in a namespace, or in a whole cluster.
    pub fn of(item: Field<'_>, extent: BindingScope) -> Result<Vec<Self>, Finding> {
        let cluster_role = item.optional("clusterRole")?.map(Self::ClusterRole);
        Ok(match extent {
            BindingScope::Namespace => Vec::from_iter(item.optional("role")?.map(Self::Role).or(cluster_role)),
            BindingScope::Cluster => {
                cluster_role.into_iter().chain(item.optional("group")?.map(Self::Membership)).collect()
            }
        })
    }
}

impl BindingScope {
    /// The key by which an item of `access` names such a place.
    pub fn key(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Cluster => "cluster",
        }
    }
}

impl Grant {
    /// A grant ends at 00:00 UTC of its role's date.
    pub fn ends_at(&self) -> Option<Timestamp> {
        let Expiry::On(date) = self.expiry else { return None };
        TimeZone::UTC.to_timestamp(date.into()).ok()
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.ends_at().is_some_and(|end| end <= now)
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.expiry != Expiry::Unreadable && !self.has_expired(now)
    }

    pub fn is_membership(&self) -> bool {
        matches!(self.right, Right::Membership(_))
    }
}

/// The keys of a user's file that hold a login on this cluster.
pub fn login_keys(cluster: Field<'_>) -> Result<Vec<&'static str>, Finding> {
    let services =
        [("github-org", GITHUB_LOGIN), ("github-org-team", GITHUB_LOGIN), ("oidc", ORG_LOGIN), ("rhidp", ORG_LOGIN)];
    let mut keys = Vec::new();
    for method in cluster.or_default::<Vec<Field<'_>>>("auth")? {
        keys.push(method.required::<Field<'_>>("service")?.one_of(&services)?);
    }
    if keys.is_empty() {
        keys.push(GITHUB_LOGIN);
    }
    keys.sort_unstable();
    keys.dedup();
    Ok(keys)
}

impl Grants {
    /// A role or a holder that is wrong fails alone.
    pub fn of<'a>(view: &View<'a>, place: Field<'a>, extent: BindingScope, login_keys: &[&str]) -> Self {
        let mut grants = Self::default();
        for role in view.referrers(place, Schema::ROLE) {
            let rights = grants.rights(role, place, extent);
            if rights.is_empty() {
                continue;
            }
            let expiry = grants.unless_faulty(expiry(role)).unwrap_or(Expiry::Unreadable);
            let name = role.name("name").unwrap_or_else(|_| role.place().file);
            for (holder, holder_place) in grants.holders(view, role, login_keys) {
                for (right, item_place) in &rights {
                    // Only a user can be a member of a Group.
                    if matches!(right, Right::Membership(_)) && matches!(holder, Holder::Account { .. }) {
                        continue;
                    }
                    grants.all.push(Grant {
                        holder: holder.clone(),
                        right: right.clone(),
                        role: name.clone(),
                        expiry,
                        item_place: item_place.clone(),
                        holder_place: holder_place.clone(),
                    });
                }
            }
        }
        grants.all.shrink_to_fit();
        grants
    }

    fn unless_faulty<T>(&mut self, read: Result<T, Finding>) -> Option<T> {
        read.map_err(|fault| self.report_once(fault)).ok()
    }

    fn report_once(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    fn rights(&mut self, role: Field<'_>, place: Field<'_>, extent: BindingScope) -> Vec<(Right, Place)> {
        let names_place = |field: Field<'_>| field.reference().is_some_and(|path| place.is_named_by(path));
        let items = self.unless_faulty(role.or_default::<Vec<Field<'_>>>("access")).unwrap_or_default();
        let mut rights = Vec::new();
        for item in items.into_iter().filter(|item| item.descendants().any(names_place)) {
            let given = item.optional(extent.key()).and_then(|named| {
                if named.is_some_and(names_place) { Right::of(item, extent) } else { Ok(Vec::new()) }
            });
            for right in self.unless_faulty(given).unwrap_or_default() {
                rights.push((right, item.place()));
            }
        }
        rights
    }

    fn holders<'a>(&mut self, view: &View<'a>, role: Field<'a>, login_keys: &[&str]) -> Vec<(Holder, Place)> {
        let mut holders = Vec::new();
        for schema in [Schema::USER, Schema::BOT] {
            for file in view.referrers(role, schema) {
                let listed = self.unless_faulty(file.or_default::<Vec<Field<'_>>>("roles")).unwrap_or_default();
                let names_role = |listed: &Field<'_>| listed.reference().is_some_and(|path| role.is_named_by(path));
                let Some(reference) = listed.into_iter().find(names_role) else { continue };
                // A fault in one login takes nothing from the other.
                let named = if schema.0 == Schema::USER.0 {
                    Vec::from_iter(login_keys.iter().map(|key| file.name(key).map(Holder::User)))
                } else {
                    Vec::from_iter(self.account(file).transpose())
                };
                for holder in named {
                    self.has_unknown_holder |= holder.is_err();
                    if let Some(holder) = self.unless_faulty(holder) {
                        holders.push((holder, reference.place()));
                    }
                }
            }
        }
        holders
    }

    fn account(&mut self, bot: Field<'_>) -> Result<Option<Holder>, Finding> {
        let Some(field) = bot.optional::<Field<'_>>(ACCOUNT)? else { return Ok(None) };
        let text: &str = field.read()?;
        let account = Holder::account(text);
        if account.is_none() && !text.is_empty() {
            let words = format!("`{ACCOUNT}` is `{text}` and not NAMESPACE/NAME, so the bot gets nothing");
            self.report_once(Code::GRANT_IGNORED.finding(words).at(&field.place()));
        }
        Ok(account)
    }
}

fn expiry(role: Field<'_>) -> Result<Expiry, Finding> {
    let Some(field) = role.optional::<Field<'_>>("expirationDate")? else { return Ok(Expiry::Never) };
    let date = Date::strptime("%Y-%m-%d", field.read::<&str>()?).ok().filter(|date| date.year() >= 1000);
    date.map(Expiry::On).ok_or_else(|| field.mismatch("a date, such as 2026-03-02"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::with_file;

    #[test]
    fn a_service_account_has_exactly_a_namespace_and_a_name() {
        for (text, is_account) in
            [("ci/deployer", true), ("deployer", false), ("/deployer", false), ("ci/", false), ("a/b/c", false)]
        {
            assert_eq!(Holder::account(text).is_some(), is_account, "{text}");
        }
    }

    #[test]
    fn the_ways_to_log_in_to_a_cluster_choose_the_keys_of_a_login() {
        for (auth, expected) in [
            ("[]", vec![GITHUB_LOGIN]),
            ("[{service: oidc}, {service: rhidp}]", vec![ORG_LOGIN]),
            ("[{service: oidc}, {service: github-org}]", vec![GITHUB_LOGIN, ORG_LOGIN]),
        ] {
            let cluster = format!("$schema: /openshift/cluster-1.yml\nauth: {auth}");
            assert_eq!(with_file(&cluster, &[], |_, file| login_keys(file)), Ok(expected), "{auth}");
        }
    }
}
