//! The repository and branch that `serve` tracks.

use std::{fmt, path::Path, str::FromStr};

use anyhow::{Context, Result, ensure};
use gix::url::Scheme;

#[derive(Clone)]
pub struct Remote {
    /// As given, so it may hold a password.
    location: String,
    shown: String,
    /// `None` for a plain folder, which no forge can name.
    identity: Option<String>,
}

impl Remote {
    pub(super) fn location(&self) -> &str {
        &self.location
    }

    /// Whether `url` is this repository, or one of its `aliases`.
    pub fn is_known_as(&self, url: &str, aliases: &[String]) -> bool {
        let Some(own) = &self.identity else { return true };
        identity(url)
            .is_some_and(|named| named == *own || aliases.iter().any(|alias| identity(alias).as_ref() == Some(&named)))
    }

    /// `text` without the credentials that the URL holds.
    pub(super) fn redacted(&self, text: &str) -> String {
        match credentials(&self.location) {
            Some(credentials) => {
                credentials.rsplit(':').take(1).fold(text.replace(credentials, "***"), |text, secret| {
                    if secret.is_empty() { text } else { text.replace(secret, "***") }
                })
            }
            None => text.into(),
        }
    }
}

/// The part before a URL's `@`, unless that is just an SSH user. Over HTTP, forges take a token as the user's name too.
fn credentials(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let (credentials, _) = rest.split('/').next()?.rsplit_once('@')?;
    let is_http = scheme.to_ascii_lowercase().starts_with("http");
    Some(credentials).filter(|credentials| credentials.contains(':') || is_http && !credentials.is_empty())
}

/// Host and path, without what may differ between two URLs of one repository.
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

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

/// A branch, given by its short or its full name.
#[derive(Clone, Debug)]
pub struct Branch(String);

impl Branch {
    const PREFIX: &str = "refs/heads/";

    pub fn full_name(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        &self.0[Self::PREFIX.len()..]
    }
}

impl FromStr for Branch {
    type Err = anyhow::Error;

    fn from_str(given: &str) -> Result<Self> {
        let full = format!("{}{}", Self::PREFIX, given.strip_prefix(Self::PREFIX).unwrap_or(given));
        ensure!(gix::refs::FullName::try_from(full.as_str()).is_ok(), "git allows no branch of this name");
        Ok(Self(full))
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
                "https://***@git.example.com/ai.git refused ***"
            );
        }
    }

    #[test]
    fn a_branch_is_a_branch_and_never_a_refspec() {
        for given in ["env/prod", "refs/heads/env/prod"] {
            assert_eq!(given.parse::<Branch>().unwrap().full_name(), "refs/heads/env/prod");
        }
        assert!(["", "a:b", "*", "a b"].iter().all(|given| given.parse::<Branch>().is_err()));
    }
}
