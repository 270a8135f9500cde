//! A forge's token, which git may show to one server.

use futures::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use super::Remote;

const VARIABLE: &str = "TRUEUP_GIT_TOKEN";

pub struct Token {
    /// The server is written as `https://HOST`, with its port.
    server: String,
    secret: SecretString,
}

/// A token that is read only if git's own credentials have failed.
pub struct SpareToken<'a> {
    /// The name tells one token from another, and is no secret.
    pub name: String,
    /// The future reads the token. Its error says why there is none.
    pub read: BoxFuture<'a, Result<Token, String>>,
}

impl Token {
    /// `server` is the host or the https URL that the token is for. The error completes "the token …".
    pub fn new(server: &str, secret: &SecretString, remote: &Remote) -> Result<Self, &'static str> {
        let server = if server.contains("://") { server.into() } else { format!("https://{server}") };
        let server = url::Url::parse(&server).ok().filter(|url| url.scheme() == "https").map(|url| url.origin());
        let home = url::Url::parse(remote.location()).ok().map(|url| url.origin());
        let server = server.filter(|server| Some(server) == home.as_ref()).ok_or("is not for this https server")?;
        let secret = secret.expose_secret().trim();
        // Git reads a line for each field, and `echo` may take a backslash for an escape.
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') {
            return Err("is not one word of plain characters");
        }
        Ok(Self { server: server.ascii_serialization(), secret: secret.into() })
    }

    /// Git asks a helper only for the server that it has reached, so no redirect or `insteadOf` takes the token
    /// elsewhere.
    pub(super) fn give_to(&self, git: &mut Command) {
        let key = format!("credential.{}.helper", self.server);
        let helper = format!(r#"!f() {{ echo username=x-access-token; echo "password=${VARIABLE}"; }}; f"#);
        // The empty value puts the user's own helpers aside, which would store the token.
        git.args(["-c", &format!("{key}="), "-c", &format!("{key}={helper}")]);
        git.env(VARIABLE, self.secret.expose_secret());
    }

    pub(super) fn redacted(&self, text: &str) -> String {
        crate::redact::Mask::of([self.secret.expose_secret()]).hide(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_one_word_for_one_https_server() {
        for (server, secret, url, is_usable) in [
            ("github.com", "tulip-9\n", "https://github.com/a/b", true),
            ("https://git.example.com/api", "tulip-9", "https://git.example.com/a/b", true),
            ("github.com", "tulip-9", "https://github.com.example.com/a/b", false),
            ("github.com", "tulip-9", "https://github.com:444/a/b", false),
            ("github.com", "tulip-9", "git@github.com:a/b", false),
            ("github.com", "tulip-9", "ssh://git@github.com/a/b", false),
            ("github.com", "tulip\nhost=example.com", "https://github.com/a/b", false),
        ] {
            let token = Token::new(server, &secret.into(), &Remote::from_data(url).unwrap());
            assert_eq!(token.is_ok(), is_usable, "{server} {url}");
        }
    }
}
