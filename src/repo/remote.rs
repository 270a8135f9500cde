//! Where a repository is: the tracked one, or a service's.

use std::{fmt, path::Path, str::FromStr, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use gix::url::Scheme;
use regex::Regex;

use crate::redact::Mask;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The location is kept as it was given, so it may hold a password.
    location: String,
    shown: String,
    /// A plain folder has no identity, since no forge can name it.
    identity: Option<String>,
}

impl Remote {
    /// Accepts a URL from the data only if, as written, it is plainly https or ssh, with no credentials.
    /// Then git cannot take it for an option, a folder or a remote helper, nor see another host in it than we do.
    pub fn from_data(url: &str) -> Option<Self> {
        static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
            let user = r"\w[\w.-]*@";
            let host = r"[[:alnum:]][[:alnum:].-]*";
            let path = r"[\w~][\w.~/+%-]*";
            Regex::new(&format!(r"(?-u)\A(?:(?:https://|ssh://(?:{user})?){host}(?::\d+)?/|{user}{host}:/?){path}\z"))
                .expect("the pattern is a constant")
        });
        PLAIN.is_match(url).then(|| Self { location: url.into(), shown: url.into(), identity: identity(url) })
    }

    pub fn host(&self) -> &str {
        self.identity.iter().flat_map(|identity| identity.split('/')).next().unwrap_or_default()
    }

    /// Whether both are reached at the same scheme, host and port.
    pub fn is_on_server_of(&self, other: &Self) -> bool {
        let [own, theirs] =
            [self, other].map(|remote| url::Url::parse(&remote.shown).ok().filter(|url| url.scheme() == "https"));
        own.zip(theirs).is_some_and(|(own, theirs)| own.origin() == theirs.origin())
    }

    /// Whether it is a plain folder, which no forge can name.
    pub fn is_folder(&self) -> bool {
        self.identity.is_none()
    }

    /// The identity is the same for every URL of one repository.
    pub fn identity(&self) -> &str {
        self.identity.as_deref().unwrap_or(&self.shown)
    }

    /// Returns the identity of the repository at `url`, if that is a URL.
    pub fn identity_of(url: &str) -> Option<String> {
        identity(url)
    }

    pub(super) fn location(&self) -> &str {
        &self.location
    }

    /// Whether `url` is this repository, or one of its `aliases`.
    pub fn is_known_as(&self, url: &str, aliases: &[String]) -> bool {
        let Some(own) = &self.identity else { return true };
        let Some(named) = identity(url) else { return false };
        named == *own || aliases.iter().any(|alias| identity(alias).as_ref() == Some(&named))
    }

    /// Hides in `text` the credentials that the URL holds.
    pub(super) fn redacted(&self, text: &str) -> String {
        let whole = credentials(&self.location);
        Mask::of(whole.into_iter().chain(whole.and_then(|whole| whole.rsplit(':').next()))).hide(text)
    }
}

/// The credentials are the part before a URL's `@`, unless that is just an SSH user. Over HTTP, forges take a token as
/// the user's name too.
fn credentials(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let (credentials, _) = rest.split('/').next()?.rsplit_once('@')?;
    let is_http = scheme.to_ascii_lowercase().starts_with("http");
    let has_password = credentials.contains(':');
    let may_be_token = is_http && !credentials.is_empty();
    if has_password || may_be_token { Some(credentials) } else { None }
}

/// The identity is the host and the path, without what may differ between two URLs of one repository.
fn identity(url: &str) -> Option<String> {
    let url = gix::url::parse(url).ok()?;
    let path = url.path.to_string().to_lowercase();
    let path = path.trim_matches('/');
    Some(format!("{}/{}", url.host().unwrap_or_default().to_lowercase(), path.strip_suffix(".git").unwrap_or(path)))
}

impl FromStr for Remote {
    type Err = anyhow::Error;

    fn from_str(given: &str) -> Result<Self> {
        let url = gix::url::parse(given).ok().context("--repo is neither a git URL nor a folder")?;
        if url.scheme == Scheme::File && !given.starts_with("file://") {
            let folder = Path::new(given).canonicalize().with_context(|| format!("cannot open the folder {given}"))?;
            ensure!(gix::open(&folder).is_ok(), "{given} is not the top folder of a git repository");
            let location = folder.to_string_lossy().into_owned();
            return Ok(Self { shown: location.clone(), location, identity: None });
        }
        let shown =
            credentials(given).map_or_else(|| given.into(), |secret| given.replacen(&format!("{secret}@"), "", 1));
        Ok(Self { location: given.into(), shown, identity: identity(given) })
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_repository_is_known_by_all_its_urls_and_no_other() {
        for configured in [
            "ssh://bot@git.example.com:2222/Ops/ai.git",
            "https://git.example.com/ops/ai/",
            "git@git.example.com:ops/ai.git",
        ] {
            let remote: Remote = configured.parse().unwrap();
            assert!(remote.is_known_as("https://git.example.com/ops/ai", &[]), "{configured}");
            assert!(!remote.is_known_as("https://git.example.com/ops/ai-old", &[]), "{configured}");
            assert!(!remote.is_known_as("https://web.example.com/ops/ai", &[]), "{configured}");
            assert!(
                remote.is_known_as("https://web.example.com/ops/ai", &["https://web.example.com/ops/ai.git".into()])
            );
        }
    }

    #[test]
    fn credentials_in_the_url_are_never_shown() {
        for given in ["https://bot:tulip-9@git.example.com/ai.git", "https://tulip-9@git.example.com/ai.git"] {
            let remote: Remote = given.parse().unwrap();
            assert_eq!(remote.to_string(), "https://git.example.com/ai.git");
            assert_eq!(
                remote.redacted(&format!("{given} refused tulip-9")),
                "https://(hidden)@git.example.com/ai.git refused (hidden)"
            );
        }
    }

    #[test]
    fn the_data_may_name_only_https_and_ssh() {
        for (url, host) in [
            ("https://git.example.com/a/b.git", "git.example.com"),
            ("ssh://git@git.example.com:2222/a/b", "git.example.com"),
            ("git@git.example.com:a/b.git", "git.example.com"),
        ] {
            assert_eq!(Remote::from_data(url).unwrap().host(), host);
        }
        for url in [
            "/etc",
            "../a",
            "a/b:c",
            "file:///a",
            "http://example.com/a",
            "git://example.com/a",
            "ext::sh -c id",
            "fd::1",
            "a@b::c",
            "--upload-pack=id",
            "-u@example.com:a",
            "git@-oProxyCommand=id:a",
            "ssh://-oProxyCommand=id/a",
            "git@example.com:-a",
            "https://example.com/a\nb",
            "https://bot:tulip-9@example.com/a",
            "https://tulip-9@example.com/a",
            "https://example.com\\@example.org/a",
            "https://example.org#@example.com/a",
            "https://example.com%2f.example.org/a",
        ] {
            assert!(Remote::from_data(url).is_none(), "{url}");
        }
    }
}
