//! The flags of the commands that only read: `status`, `explain`, `wait` and `who`.

use std::path::PathBuf;

use clap::Args;

use super::shared::{Broker, Control, span};
use crate::config::{Pattern, Span};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub control: Control,

    /// Show only the targets that are rejected, failed, or held by the deletion brake
    #[arg(long)]
    pub failing: bool,

    /// List every target, also those that are simply in sync; --only and --target do so too
    #[arg(long, conflicts_with_all = ["failing", "adoption"])]
    pub all: bool,
    /// Show for each cluster how long trueup has agreed with qontract-reconcile, and where it does not
    #[arg(long, conflicts_with = "failing")]
    pub adoption: bool,
    /// Print one report a line, as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Explain {
    /// A namespace, as CLUSTER/NAMESPACE; or a reconciler and one of its targets
    #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
    pub names: Vec<String>,

    #[command(flatten)]
    pub broker: Broker,

    /// Print all that is stored about it, as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Wait {
    /// Seven or more digits of its id, or a revision of the repository in this folder
    pub commit: String,

    #[command(flatten)]
    pub broker: Broker,

    /// Wait only for the targets whose name matches
    #[arg(long, value_name = "GLOB", conflicts_with = "plan")]
    pub target: Option<Pattern>,

    /// Wait only for the targets of the apps whose name matches
    #[arg(long, value_name = "GLOB", conflicts_with = "plan")]
    pub app: Option<Pattern>,
    /// Wait for its plan as an unmerged branch instead
    #[arg(long)]
    pub plan: bool,

    /// Give up after this long, with exit status 3
    #[arg(long, default_value = "15m", value_parser = span)]
    pub timeout: Span,

    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Who {
    /// Only the clusters and namespaces whose name matches, such as prod/shop
    #[arg(long, value_name = "GLOB")]
    pub target: Option<Pattern>,
    /// Only this user, by either login, or this bot, as NAMESPACE/ACCOUNT
    #[arg(long, value_name = "NAME")]
    pub holder: Option<String>,
    /// The folder that holds data/
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub repo: PathBuf,
    /// Read this revision from git, instead of the work tree
    #[arg(long)]
    pub rev: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}
