//! The flags of the commands that judge or apply the data once: `check`, `plan`, `apply` and `guard`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct Source {
    /// The folder that holds data/
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub repo: PathBuf,

    /// Read this revision from git, instead of the work tree
    #[arg(long)]
    pub rev: Option<String>,

    /// Keep only the targets that the changes since the merge base with REV affect
    #[arg(long, value_name = "REV")]
    pub since: Option<String>,

    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Review {
    /// Also judge every file by this checkout of qontract-schemas
    #[arg(long, value_name = "DIR")]
    pub schemas: Option<PathBuf>,
}

#[derive(Args)]
pub struct ApplyTerms {
    /// Delete however much is planned, past the brake's limit
    #[arg(long)]
    pub approve_deletions: bool,

    /// Write even where that undoes what was written from newer data
    #[arg(long)]
    pub allow_stale: bool,

    /// The workers' broker, whose leases, pauses and rollbacks are then obeyed
    #[arg(long, env = "NATS_URL", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,
}

#[derive(Args)]
pub struct Guard {
    /// What `terraform show -json PLANFILE` prints; `-` is standard input
    #[arg(value_name = "PLAN.json")]
    pub plan: PathBuf,

    /// The `name` of the AWS account whose rules and credentials apply
    #[arg(long, value_name = "NAME")]
    pub account: String,

    /// The folder that holds data/
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub repo: PathBuf,

    /// Read this revision from git, instead of the work tree
    #[arg(long)]
    pub rev: Option<String>,

    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Output {
    /// How to print the reports
    #[arg(long, default_value = "text", default_value_if("json", "true", "json"))]
    pub format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// For a terminal
    Text,
    /// One report a line
    Json,
    /// A comment for a merge request
    Markdown,
}
