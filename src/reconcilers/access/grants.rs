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
pub enum Extent {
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
    /// By the key `role`, whose kind the settings choose.
    Role(SmolStr),
    ClusterRole(SmolStr),
    Membership(SmolStr),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Expiry {
    Never,
    /// The first day on which the role gives nothing.
    On(Date),
    /// Its grants are neither made nor revoked.
    Unreadable,
}

/// One item of a role, for one holder.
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
    /// From `NAMESPACE/NAME`.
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

    /// What an item of `access` gives in a place of this extent, if anything.
    pub fn of(item: Field<'_>, extent: Extent) -> Result<Vec<Self>, Finding> {
        let cluster_role = item.optional("clusterRole")?.map(Self::ClusterRole);
        Ok(match extent {
            Extent::Namespace => Vec::from_iter(item.optional("role")?.map(Self::Role).or(cluster_role)),
            Extent::Cluster => cluster_role.into_iter().chain(item.optional("group")?.map(Self::Membership)).collect(),
        })
    }
}

impl Extent {
    /// The key by which an item of `access` names such a place.
    pub fn key(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Cluster => "cluster",
        }
    }
}

impl Grant {
    /// It is 00:00 UTC of the role's date.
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
    keys.extend(keys.is_empty().then_some(GITHUB_LOGIN));
    keys.sort_unstable();
    keys.dedup();
    Ok(keys)
}

impl Grants {
    /// A role or a holder that is wrong fails alone.
    pub fn of<'a>(view: &View<'a>, place: Field<'a>, extent: Extent, login_keys: &[&str]) -> Self {
        let mut grants = Self::default();
        for role in view.referrers(place, Schema::ROLE) {
            let rights = grants.rights(role, place, extent);
            if rights.is_empty() {
                continue;
            }
            let expiry = grants.unless_faulty(expiry(role)).unwrap_or(Expiry::Unreadable);
            let name = role.name("name").unwrap_or_else(|_| role.place().file);
            for (holder, holder_place) in grants.holders(view, role, login_keys) {
                let is_given = |(right, _): &&(Right, Place)| {
                    !matches!((right, &holder), (Right::Membership(_), Holder::Account { .. }))
                };
                grants.all.extend(rights.iter().filter(is_given).map(|(right, item_place)| Grant {
                    holder: holder.clone(),
                    right: right.clone(),
                    role: name.clone(),
                    expiry,
                    item_place: item_place.clone(),
                    holder_place: holder_place.clone(),
                }));
            }
        }
        grants.all.shrink_to_fit();
        grants
    }

    fn unless_faulty<T>(&mut self, read: Result<T, Finding>) -> Option<T> {
        read.map_err(|fault| self.findings.extend((!self.findings.contains(&fault)).then_some(fault))).ok()
    }

    fn rights(&mut self, role: Field<'_>, place: Field<'_>, extent: Extent) -> Vec<(Right, Place)> {
        let names_place = |field: Field<'_>| field.reference().is_some_and(|path| place.is_named_by(path));
        let items = self.unless_faulty(role.or_default::<Vec<Field<'_>>>("access")).unwrap_or_default();
        let mut rights = Vec::new();
        for item in items.into_iter().filter(|item| item.descendants().any(names_place)) {
            let given = item.optional(extent.key()).and_then(|named| {
                if named.is_some_and(names_place) { Right::of(item, extent) } else { Ok(Vec::new()) }
            });
            rights.extend(self.unless_faulty(given).into_iter().flatten().map(|right| (right, item.place())));
        }
        rights
    }

    fn holders<'a>(&mut self, view: &View<'a>, role: Field<'a>, login_keys: &[&str]) -> Vec<(Holder, Place)> {
        let mut holders = Vec::new();
        for schema in [Schema::USER, Schema::BOT] {
            for file in view.referrers(role, schema) {
                let listed = self.unless_faulty(file.or_default::<Vec<Field<'_>>>("roles")).unwrap_or_default();
                let is_it = |listed: &Field<'_>| listed.reference().is_some_and(|path| role.is_named_by(path));
                let Some(reference) = listed.into_iter().find(is_it) else { continue };
                // A fault in one login takes nothing from the other.
                let named = if schema.0 == Schema::USER.0 {
                    Vec::from_iter(login_keys.iter().map(|key| file.name(key).map(Holder::User)))
                } else {
                    Vec::from_iter(self.account(file).transpose())
                };
                for holder in named {
                    self.has_unknown_holder |= holder.is_err();
                    holders.extend(self.unless_faulty(holder).map(|holder| (holder, reference.place())));
                }
            }
        }
        holders
    }

    fn account(&mut self, bot: Field<'_>) -> Result<Option<Holder>, Finding> {
        let Some(field) = bot.optional::<Field<'_>>(ACCOUNT)? else { return Ok(None) };
        let text: &str = field.read()?;
        let account = Holder::account(text);
        let ignored = Code::GRANT_IGNORED
            .finding(format!("`{ACCOUNT}` is `{text}` and not NAMESPACE/NAME, so the bot gets nothing"));
        self.unless_faulty::<()>(if account.is_none() && !text.is_empty() {
            Err(ignored.at(&field.place()))
        } else {
            Ok(())
        });
        Ok(account)
    }
}

fn expiry(role: Field<'_>) -> Result<Expiry, Finding> {
    let Some(field) = role.optional::<Field<'_>>("expirationDate")? else { return Ok(Expiry::Never) };
    let date = Date::strptime("%Y-%m-%d", field.read::<&str>()?).ok().filter(|date| date.year() >= 1000);
    date.map(Expiry::On).ok_or_else(|| field.mismatch("a date, such as 2026-03-02"))
}
