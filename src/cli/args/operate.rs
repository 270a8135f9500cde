//! The flags of the commands with which an operator steps in, such as `pause`, `rollback` and `approve`.

use clap::Args;

use super::shared::{Broker, Control, span};
use crate::{
    config::{Pattern, Span},
    model::Activity,
};

#[derive(Args)]
pub struct Why {
    /// Why; it stands in reports, the history and Slack. Required to begin a pause, an exemption, a rollback or a rerun, and to proceed
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Who
    #[arg(long, env = "USER", default_value = "someone", value_name = "NAME")]
    pub by: String,
}

impl Why {
    /// Returns `activity` with the reason that was given.
    pub fn added_to(&self, activity: Activity) -> Activity {
        Activity { reason: self.reason.clone(), ..activity }
    }
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    pub why: Why,

    /// How long, such as 2h; by default, until it is resumed
    #[arg(long = "for", value_name = "TIME", value_parser = span)]
    pub length: Option<Span>,

    #[command(flatten)]
    pub control: Control,
}

#[derive(Args)]
pub struct Resume {
    /// End every pause, whoever made it
    #[arg(long, conflicts_with_all = ["only", "target", "app", "global"])]
    pub all: bool,

    /// End the pause that was made with no selection, and leave the others
    #[arg(long, conflicts_with_all = ["only", "target", "app"])]
    pub global: bool,
    #[command(flatten)]
    pub why: Why,

    #[command(flatten)]
    pub control: Control,
}

#[derive(Args)]
pub struct Exempt {
    #[command(flatten)]
    pub why: Why,
    /// How long
    #[arg(long = "for", default_value = "1h", value_name = "TIME", value_parser = span)]
    pub length: Span,
    /// Also lift the pauses that NAME has made, though they are no wider than the selection; may be repeated
    #[arg(long, value_name = "NAME")]
    pub pause_by: Vec<String>,
    /// End the exemptions that the selection covers
    #[arg(long)]
    pub end: bool,
    #[command(flatten)]
    pub control: Control,
}

// `rollback` and `rerun` share these flags. Each has its own `--timeout`, since the help of that differs.
#[derive(Args)]
pub struct OrderFlags {
    #[command(flatten)]
    pub why: Why,
    #[command(flatten)]
    pub broker: Broker,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("which").args(["name", "target", "app"]).required(true).multiple(true))]
pub struct Rollback {
    /// CLUSTER/NAMESPACE/SAAS for a deploy; CLUSTER/NAMESPACE for resources and Secrets
    #[arg(value_name = "TARGET", conflicts_with_all = ["target", "app"])]
    pub name: Option<String>,
    /// The targets whose name matches, or starts with a match and a slash
    #[arg(long, value_name = "GLOB")]
    pub target: Option<Pattern>,
    /// The targets of the apps that match. While a change is going out, only those that it has reached
    #[arg(long, value_name = "GLOB")]
    pub app: Option<Pattern>,
    /// Only this reconciler's targets; by default, those of the newest change
    #[arg(long, value_name = "NAME", value_parser = ["deploy", "resources", "secret-sync"])]
    pub only: Option<String>,
    /// Another commit of the deploy record
    #[arg(long, value_name = "COMMIT")]
    pub to: Option<String>,
    /// Go back from a healthy release although a newer change was refused and has never arrived
    #[arg(long)]
    pub force: bool,
    /// Only print what each entry would go from and to
    #[arg(long)]
    pub dry_run: bool,
    /// End the rollback
    #[arg(long, conflicts_with_all = ["to", "force", "dry_run"])]
    pub release: bool,
    /// How long to wait for the restored release to be healthy. The rollback goes on afterwards
    #[arg(long, default_value = "90s", value_name = "TIME", value_parser = span)]
    pub timeout: Span,
    #[command(flatten)]
    pub order: OrderFlags,
}

#[derive(Args)]
pub struct Rerun {
    /// CLUSTER/NAMESPACE/SAAS
    pub target: String,
    /// The name of a Job, or of a Pod that does not restart
    pub job: String,
    /// How long to wait for the deploy to be healthy. The Job goes on afterwards
    #[arg(long, default_value = "90s", value_name = "TIME", value_parser = span)]
    pub timeout: Span,
    #[command(flatten)]
    pub order: OrderFlags,
}

#[derive(Args)]
pub struct Proceed {
    /// The app's `name`
    #[arg(long, value_name = "APP")]
    pub app: String,
    #[command(flatten)]
    pub why: Why,
    #[command(flatten)]
    pub broker: Broker,
}

#[derive(Args)]
pub struct Dismiss {
    #[command(flatten)]
    pub why: Why,
    #[command(flatten)]
    pub control: Control,
}

#[derive(Args)]
pub struct Approve {
    /// Seven or more digits of its id, or a revision of the repository in this folder
    pub commit: String,
    #[command(flatten)]
    pub why: Why,

    #[command(flatten)]
    pub broker: Broker,
}
