//! A saas file's `authentication.code`, for the repositories that git's own credentials do not cover.

use futures::FutureExt;

use crate::{
    clients::vault::{SecretRef, Vault, VaultError},
    framework::Origin,
    reads,
    reconcilers::deploy::saas::Deploy,
    repo::{Remote, SpareToken, Token},
};

/// As for qontract-reconcile, the token is GitHub's, unless its Vault entry has a `url`.
const DEFAULT_SERVER: &str = "github.com";

/// Unmerged data gets the token only where the trusted revision gives this target the same token and repository.
pub fn for_repository<'a>(
    vault: &'a Vault,
    deploy: &'a Deploy,
    origin: &Origin<'_, Deploy>,
    remote: &'a Remote,
) -> Option<SpareToken<'a>> {
    let secret = deploy.code_token.as_ref()?;
    let agrees = |trusted: &Deploy| {
        trusted.code_token == deploy.code_token && trusted.entries.iter().any(|known| known.source.remote == *remote)
    };
    origin.is_trusted(agrees).then(|| SpareToken {
        name: format!("the token `{}` in `{}`", secret.field, secret.path),
        read: read(vault, secret, remote).boxed(),
    })
}

async fn read(vault: &Vault, secret: &SecretRef, remote: &Remote) -> Result<Token, String> {
    let unread = |error: VaultError| format!("`authentication.code` cannot be read: {error}");
    // No rendered object depends on the token.
    let entry = reads::unnoted(vault.read(&secret.path, secret.version)).await.map_err(unread)?;
    let server = entry.0.get("url").map_or(DEFAULT_SERVER, |url| url.trim());
    Token::new(server, &secret.pick(&entry).map_err(unread)?, remote)
        .map_err(|why| format!("the token of `authentication.code` {why}, so it is not sent"))
}
