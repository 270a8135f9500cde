//! The name of a container image.

use std::sync::LazyLock;

use regex::Regex;

pub const DOCKER_HUB: &str = "docker.io";

/// A name with Docker's defaults filled in.
#[derive(Debug, PartialEq)]
pub struct Image {
    /// The host includes its port.
    pub host: String,
    pub(super) name: String,
    /// The version is a digest, or else a tag.
    pub(super) version: String,
}

impl Image {
    pub fn parse(text: &str) -> Option<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let host = r"localhost(?::\d+)?|[[:alnum:]-]+(?:(?:\.[[:alnum:]-]+)+(?::\d+)?|:\d+)";
            let part = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
            Regex::new(&format!(
                r"(?-u)\A(?:({host})/)?({part}(?:/{part})*)(?::(\w[\w.-]{{0,127}}))?(?:@([a-z0-9]+:[0-9a-f]{{32,}}))?\z"
            ))
            .expect("the pattern is a constant")
        });
        let parts = FORM.captures(text)?;
        let host = parts.get(1).map_or(DOCKER_HUB, |host| host.as_str());
        let folder = if host == DOCKER_HUB && !parts[2].contains('/') { "library/" } else { "" };
        let version = parts.get(4).or(parts.get(3)).map_or("latest", |version| version.as_str());
        Some(Self { host: host.into(), name: format!("{folder}{}", &parts[2]), version: version.into() })
    }

    /// The repository is written as `HOST/NAME`, with no tag or digest.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.host, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_dockers_defaults_and_cannot_leave_its_path() {
        let parsed =
            |text: &str| Image::parse(text).map(|image| format!("{} {} {}", image.host, image.name, image.version));
        let digest = format!("sha256:{:064}", 1);
        assert_eq!(parsed("redis").unwrap(), "docker.io library/redis latest");
        assert_eq!(parsed("acme/web:1.2").unwrap(), "docker.io acme/web 1.2");
        assert_eq!(parsed(&format!("localhost:5000/a/b:1@{digest}")).unwrap(), format!("localhost:5000 a/b {digest}"));
        for odd in ["quay.io/../x", "quay.io/a?b", "quay.io/a:b/c", "a@quay.io/b", "quay.io/A", ""] {
            assert_eq!(parsed(odd), None, "{odd}");
        }
    }
}
