//! What an entry's commit must have passed, and who can tell.

use smol_str::SmolStr;

use super::{
    entries::{self, Listed},
    schedule::Schedule,
};
use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    clients::kube::Namespace,
    model::{Commit, Finding, Place},
    repo::Reference,
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Gate {
    pub channels: Vec<Channel>,
    pub soak_days: u32,
    pub is_automatic: bool,
    pub follows_config: bool,
    pub schedule: Option<Schedule>,
    pub blocked: Vec<SmolStr>,
    pub hotfixes: Vec<SmolStr>,
    /// The place of the entry's `ref`.
    pub place: Place,
    /// The line of `ref` is sent to a bot, so a change to it must wake the target. A change to `place` does not.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Channel {
    pub name: SmolStr,
    /// A channel has at least one publisher.
    pub publishers: Vec<Publisher>,
    /// The `target_config_hash` that `promotion_data` gives for the channel.
    pub config_hash: Option<SmolStr>,
}

/// One entry in one of its namespaces.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Publisher {
    pub namespace: Namespace,
    pub saas: SmolStr,
    pub entry: String,
}

impl std::fmt::Display for Publisher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.namespace.access.cluster, self.namespace.name, self.saas)
    }
}

impl Gate {
    /// Reads an entry's `promotion`. Returns `None` if the entry subscribes to nothing.
    pub fn read<'a>(
        view: &View<'a>,
        saas: Field<'a>,
        Listed { template, entry }: Listed<'a>,
        reference: &Reference,
    ) -> Result<Option<Self>, Finding> {
        let Some(promotion) = entry.optional::<Field<'a>>("promotion")? else { return Ok(None) };
        let subscribed: Vec<Field<'_>> = promotion.or_default("subscribe")?;
        let is_automatic: bool = promotion.or_default("auto")?;
        if is_automatic && reference.is_branch() {
            return Err(promotion
                .required::<Field<'_>>("auto")?
                .invalid("needs a commit as `ref`, and this one is a branch"));
        }
        let url: &str = template.required("url")?;
        let mut channels =
            subscribed.into_iter().map(|name| Channel::read(view, name, url)).collect::<Result<Vec<_>, _>>()?;
        for item in promotion.or_default::<Vec<Field<'_>>>("promotion_data")? {
            let name: Field<'_> = item.required("channel")?;
            match channels.iter_mut().find(|channel| name.read() == Ok(&*channel.name)) {
                Some(channel) => {
                    for data in item.or_default::<Vec<Field<'_>>>("data")? {
                        if let Some(hash) = data.optional("target_config_hash")? {
                            channel.config_hash = Some(hash);
                        }
                    }
                }
                None if is_automatic => return Err(name.invalid("is not among those that the entry subscribes to")),
                None => {}
            }
        }
        if channels.is_empty() {
            return Ok(None);
        }
        let place = entry.required::<Field<'_>>("ref")?.place();
        let follows_config = promotion.or_default("redeployOnPublisherConfigChange")?;
        Ok(Some(Self {
            channels,
            soak_days: promotion.or_default("soakDays")?,
            is_automatic,
            follows_config,
            schedule: Schedule::read(promotion)?,
            blocked: listed_versions(view, saas, url, "blockedVersions")?,
            hotfixes: listed_versions(view, saas, url, "hotfixVersions")?,
            line: place.line,
            place,
        }))
    }

    pub fn is_blocked(&self, commit: &Commit) -> bool {
        self.blocked.iter().any(|blocked| blocked == commit.as_str())
    }

    pub fn is_hotfix(&self, commit: &Commit) -> bool {
        self.hotfixes.iter().any(|fix| fix == commit.as_str())
    }

    pub fn publishers(&self) -> impl Iterator<Item = &Publisher> {
        self.channels.iter().flat_map(|channel| &channel.publishers)
    }
}

/// The commits that the app lists under `key` for its code component at `url`.
pub(super) fn listed_versions(view: &View<'_>, saas: Field<'_>, url: &str, key: &str) -> Result<Vec<SmolStr>, Finding> {
    let app = view.follow(saas.required("app")?, Schema::APP)?;
    let mut versions = Vec::new();
    for component in app.or_default::<Vec<Field<'_>>>("codeComponents")? {
        if component.optional("url")? == Some(url) {
            versions.extend(component.or_default::<Vec<SmolStr>>(key)?);
        }
    }
    Ok(versions)
}

impl Channel {
    fn read(view: &View<'_>, field: Field<'_>, url: &str) -> Result<Self, Finding> {
        let name: SmolStr = field.read()?;
        let mut publishers = Vec::new();
        for saas in view.publishers(&name).map_err(|fault| fault.at(&field.place()))? {
            for (listed, file) in entries::publishing(view, saas, &name)? {
                if listed.template.required::<&str>("url")? != url {
                    return Err(field.invalid(&format!(
                        "is `{name}`, which {} publishes from another `url`",
                        listed.entry.place()
                    )));
                }
                let namespace =
                    namespace::read(file, namespace::cluster_of(view, file)?, saas.or_default("clusterAdmin")?)?;
                publishers.push(Publisher { namespace, saas: saas.name("name")?, entry: listed.key()? });
            }
        }
        if publishers.is_empty() {
            return Err(field.invalid(&format!("is `{name}`, on which nothing publishes")));
        }
        Ok(Self { name, publishers, config_hash: None })
    }
}
