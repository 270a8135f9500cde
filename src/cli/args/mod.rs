//! The command line. The doc comments on the commands and their flags are the text of `--help`.

mod inspect;
mod install;
mod once;
mod operate;
mod shared;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

pub use self::{
    inspect::{Explain, Status, Wait, Who},
    install::{Doctor, Init, Serve},
    once::{ApplyTerms, Format, Guard, Review, Source},
    operate::{Approve, Dismiss, Exempt, Pause, Proceed, Rerun, Resume, Rollback, Why},
    shared::{Broker, Control, Selection},
};
use super::schema::SchemaName;
use crate::telemetry::LogFormat;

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
  4  the brake holds deletions back, or a change is halted; for `wait`, `apply`,
     `rollback` and `rerun`, any other hold too";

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
    ///
    /// The plan may be in UTF-8, or as PowerShell saves it. A change that RDS already holds for its maintenance window is
    /// no action.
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
    ///
    /// A commit that was overtaken before its turn shares the outcome of the one that overtook it, if that is at most 20
    /// commits later.
    Wait(Wait),
    /// Run targets now; by default, those that are rejected or failed
    Retry(Control),
    /// Keep targets from changing anything; they still report what they would do
    ///
    /// A second pause with the same selection and --by replaces the first. A paused deploy still records that its pods
    /// fail, so its gates close.
    Pause(Pause),
    /// End the pauses that the selection covers; with no selection, list them
    Resume(Resume),
    /// Let some targets out of a freeze, or of another pause that is wider than they are, for a while
    Exempt(Exempt),
    /// Undo the last deploy, change of resources or Vault version, and hold that until a newer one comes
    ///
    /// Until the restored release is healthy or failing, the target's other entries stay as they are, and repeating the
    /// command changes nothing.
    Rollback(Rollback),
    /// Let the rest of an app's waves through at once, as after a revoked credential
    Proceed(Proceed),
    /// Run a Job of a deploy again
    ///
    /// A Job that is still running is refused, and the order lapses after 15 minutes.
    Rerun(Rerun),
    /// Stop listing what removed targets have left behind
    Dismiss(Dismiss),
    /// Let the deletions that the brake holds for a commit go ahead
    ///
    /// The approval also covers the deletions that a watch, a resync or a service's push has found so far.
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
