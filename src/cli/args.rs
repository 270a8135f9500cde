//! The command line, and its help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::schema::SchemaName;
use crate::{
    config::{Pattern, Span},
    repo::Reference,
    telemetry::LogFormat,
};

const AFTER_HELP: &str = "\
Examples:
  trueup check --since origin/main            judge what a branch changes, offline
  trueup plan --only machine-pools            show what would change in OCM
  trueup plan --since origin/main --format markdown
                                              the same for a merge request, in its CI
  trueup serve --repo URL --nats URL          reconcile on every push
  trueup status --failing                     what is wrong right now
  trueup explain prod/shop                    why, since when, and what comes next
  trueup pause --target prod --reason TEXT    stop changing it
  trueup rollback prod/shop/web --reason TEXT undo a bad deploy

Exit status:
  0  no report is rejected or failed
  1  a report is rejected: the desired state is wrong
  2  wrong usage or settings, or nothing matches what was asked for
  3  a report is failed, or the broker is down: a service misbehaved
  4  the brake holds deletions back; for `wait` and `apply`, any other hold too";

const SERVE_HELP: &str = "\
Routes:
  POST /webhooks/github, /webhooks/gitlab     pushes
  POST /webhooks/vault                        a hint that an entry of Vault has changed
  GET  /healthz, /readyz, /metrics            probes and Prometheus metrics

Environment:
  TRUEUP_WEBHOOK_SECRET                       the webhooks' secret; without it they are refused
  TRUEUP_WEBHOOK_SECRET_PREVIOUS              a second one, accepted during a rotation
  TRUEUP_CACHE_DIR                            where the git mirror is kept
  VAULT_ADDR, VAULT_TOKEN                     where credentials are read
  OTEL_EXPORTER_OTLP_ENDPOINT                 where traces are sent, over HTTP";

/// Keeps live systems as an app-interface repository describes them.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// A TOML file of settings; `trueup schema config` describes them
    #[arg(long, env = "TRUEUP_CONFIG", global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,

    /// How to write logs, which go to standard error; RUST_LOG sets their level
    #[arg(
        long,
        env = "TRUEUP_LOG_FORMAT",
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        help_heading = "Global options"
    )]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Judge the data alone, with no network and no credentials
    Check {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        review: Review,
    },
    /// Compare the data with the live systems, and show what would change
    Plan {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        review: Review,
        /// Dial only the addresses, with the credentials, that REV has; by default, the REV of --since
        #[arg(long, value_name = "REV")]
        trust: Option<String>,
    },
    /// Make the live systems match the data, once
    Apply {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        terms: ApplyTerms,
    },
    /// Write the manifests and credentials that install trueup in a cluster
    Init(Init),
    /// Try everything that the workers need, change nothing, and name each lack with its cure
    Doctor(Doctor),
    /// Show who may do what, and why, from the data alone
    Who(Who),
    /// Judge a Terraform or OpenTofu plan: its deletions, and what it does to databases
    Guard(Guard),
    /// Reconcile on every push, as one of any number of identical workers
    #[command(after_help = SERVE_HELP)]
    Serve(Serve),
    /// Post troubles and recoveries to Slack, and summaries to the forge
    #[command(
        after_help = "Environment:\n  TRUEUP_SLACK_WEBHOOK_URL    where messages go that no route of the settings takes"
    )]
    Notify {
        #[command(flatten)]
        broker: Broker,
        /// Where to answer /healthz, /readyz and /metrics
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
    },
    /// Serve a read-only status page, from the broker alone
    Ui {
        #[command(flatten)]
        broker: Broker,
        /// Where to serve it. It has no login, so put a proxy before any address but loopback
        #[arg(long, default_value = "127.0.0.1:8081", value_name = "ADDR")]
        listen: String,
    },
    /// Show what each app runs, what is wrong, and what is held
    Status(Status),
    /// Show why a namespace or a target is as it is, since when, and what comes next
    Explain(Explain),
    /// Wait until a commit of the data or of a service has gone out, and name what is not done
    Wait(Wait),
    /// Run targets now; by default, those that are rejected or failed
    Retry(Control),
    /// Keep targets from changing anything; they still report what they would do
    Pause(Pause),
    /// End the pauses that the selection covers; with no selection, list them
    Resume(Resume),
    /// Let some targets out of a freeze, or of another pause that is wider than they are, for a while
    Exempt(Exempt),
    /// Undo the last deploy, change of resources or Vault version, and hold that until a newer one comes
    Rollback(Rollback),
    /// Let the rest of an app's waves through at once, as after a revoked credential
    Proceed(Proceed),
    /// Run a Job of a deploy again
    Rerun(Rerun),
    /// Stop listing what removed targets have left behind
    Dismiss(Dismiss),
    /// Let the deletions that the brake holds for a commit go ahead
    Approve(Approve),
    /// Say what a finding code means and how to mend it; with no code, list them all
    Findings { code: Option<String> },
    /// Print a script that completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of a message, or of the settings
    Schema { name: SchemaName },
    /// Render templates for the process that has started this one
    #[command(hide = true)]
    RenderTemplates,
}

impl Command {
    /// The reconcilers that `--only` names.
    pub fn only(&self) -> &[String] {
        match self {
            Self::Check { selection, .. } | Self::Plan { selection, .. } | Self::Apply { selection, .. } => {
                &selection.only
            }
            Self::Status(Status { control, .. })
            | Self::Retry(control)
            | Self::Exempt(Exempt { control, .. })
            | Self::Dismiss(Dismiss { control, .. })
            | Self::Pause(Pause { control, .. })
            | Self::Resume(Resume { control, .. }) => &control.selection.only,
            Self::Serve(serve) => &serve.only,
            Self::Doctor(doctor) => &doctor.only,
            _ => &[],
        }
    }
}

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

#[derive(Args, Default)]
pub struct Selection {
    /// Only this reconciler; may be repeated
    #[arg(long, value_name = "RECONCILER")]
    pub only: Vec<String>,

    /// Only the targets whose name matches, such as 'prod-*'; `prod` covers `prod/shop` too
    #[arg(long, value_name = "GLOB")]
    pub target: Option<Pattern>,
    /// Only the targets of the apps whose name matches
    #[arg(long, value_name = "GLOB")]
    pub app: Option<Pattern>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.target.is_none() && self.app.is_none()
    }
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

    /// Run only this reconciler; may be repeated
    #[arg(long, value_name = "RECONCILER")]
    pub only: Vec<String>,

    /// Report what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Broker {
    /// The broker
    #[arg(long, env = "NATS_URL", hide_env_values = true, default_value = "nats://127.0.0.1:4222", value_name = "URL")]
    pub nats: String,
}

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
pub struct Control {
    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub broker: Broker,
}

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
    pub fn of(&self, activity: crate::model::Activity) -> crate::model::Activity {
        crate::model::Activity { reason: self.reason.clone(), ..activity }
    }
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
    /// Only print what each entry would go from and to
    #[arg(long)]
    pub dry_run: bool,
    /// End the rollback
    #[arg(long, conflicts_with_all = ["to", "dry_run"])]
    pub release: bool,
    /// How long to wait for the restored release to be healthy. The rollback goes on afterwards
    #[arg(long, default_value = "90s", value_name = "TIME", value_parser = span)]
    pub timeout: Span,
    #[command(flatten)]
    pub why: Why,
    #[command(flatten)]
    pub broker: Broker,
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
pub struct Rerun {
    /// CLUSTER/NAMESPACE/SAAS
    pub target: String,
    /// The name of a Job, or of a Pod that does not restart
    pub job: String,
    /// How long to wait for the deploy to be healthy. The Job goes on afterwards
    #[arg(long, default_value = "90s", value_name = "TIME", value_parser = span)]
    pub timeout: Span,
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
pub struct Approve {
    /// Seven or more digits of its id, or a revision of the repository in this folder
    pub commit: String,
    #[command(flatten)]
    pub why: Why,

    #[command(flatten)]
    pub broker: Broker,
}

fn span(text: &str) -> anyhow::Result<Span> {
    text.to_owned().try_into()
}
