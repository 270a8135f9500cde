//! The flags of the commands that install and run the workers: `init`, `doctor` and `serve`.

use std::path::PathBuf;

use clap::Args;

use crate::repo::Reference;

#[derive(Args)]
pub struct Init {
    /// A new folder for the Kustomize overlay
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The app-interface repository, over https or ssh
    #[arg(long, value_name = "URL")]
    pub repo: String,
    /// Where Vault is
    #[arg(long, env = "VAULT_ADDR", value_name = "URL")]
    pub vault: url::Url,
    /// trueup's image, with its tag or digest
    #[arg(long, value_name = "IMAGE")]
    pub image: String,
    /// The namespace to install it in
    #[arg(long, default_value = "trueup", value_name = "NAME")]
    pub namespace: String,
    /// The host at which the forge reaches the webhooks; without it, pushes are found by polling
    #[arg(long, value_name = "HOST")]
    pub webhook_host: Option<String>,
    /// Let OpenShift choose the broker's user and group
    #[arg(long)]
    pub openshift: bool,
}

#[derive(Args)]
pub struct Doctor {
    /// The app-interface repository, as for `serve`
    #[arg(long, env = "REPOSITORY", hide_env_values = true, value_name = "URL_OR_DIR")]
    pub repo: String,
    /// The branch that the workers track
    #[arg(long, default_value = "main", value_parser = Reference::branch)]
    pub branch: Reference,
    /// The broker; without it, none is tried
    #[arg(long, env = "NATS_URL", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,
    /// Try only this reconciler, even one that is off; may be repeated
    #[arg(long, value_name = "RECONCILER")]
    pub only: Vec<String>,
}

// URLs are taken as text, since clap would quote a bad one, password and all.
#[derive(Args)]
pub struct Serve {
    /// The app-interface repository: any URL that git can fetch, or a folder
    #[arg(long, value_name = "URL_OR_DIR")]
    pub repo: String,

    /// The branch to track
    #[arg(long, default_value = "main", value_parser = Reference::branch)]
    pub branch: Reference,

    /// The broker; without it, a private one runs on loopback, and only adoption rules turn writing on
    #[arg(long, env = "NATS_URL", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,

    /// Where to answer webhooks and probes
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDR")]
    pub listen: String,

    /// Run only this reconciler, even one that is off; may be repeated. Its targets leave `status` an hour after its last worker has gone
    #[arg(long, value_name = "RECONCILER")]
    pub only: Vec<String>,

    /// Report what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}
