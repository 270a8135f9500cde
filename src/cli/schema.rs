//! `schema`: the JSON Schemas, generated from the types. The files in `schemas/` are its output.

use anyhow::Result;
use schemars::schema_for;

use super::Exit;
use crate::{
    bus::{DeadLetter, Job},
    config::Config,
    model::{Activity, CloudEvent, Promotion, Push, Report, Summary, Transition, VaultChange},
    status::text,
    waves::WaveNews,
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SchemaName {
    /// The TOML file of settings
    Config,
    /// A hint on events.git.push
    Push,
    /// A line of --json output
    Report,
    /// A message on results.* and errors.*
    ReportEvent,
    /// A message on transitions.*
    TransitionEvent,
    /// A message on summaries.*
    SummaryEvent,
    /// A message on promotions.*
    PromotionEvent,
    /// A message on activity.*
    ActivityEvent,
    /// A message on waves.*
    WaveEvent,
    /// A hint on events.vault.changed
    VaultChange,
    /// A message on dead-letters.*
    DeadLetter,
    /// A message on tasks.*, which only workers read
    Task,
}

pub fn print(name: SchemaName) -> Result<Exit> {
    let schema = match name {
        SchemaName::Config => schema_for!(Config),
        SchemaName::Push => schema_for!(Push),
        SchemaName::Report => schema_for!(Report),
        SchemaName::ReportEvent => schema_for!(CloudEvent<Report>),
        SchemaName::TransitionEvent => schema_for!(CloudEvent<Transition>),
        SchemaName::SummaryEvent => schema_for!(CloudEvent<Summary>),
        SchemaName::PromotionEvent => schema_for!(CloudEvent<Promotion>),
        SchemaName::ActivityEvent => schema_for!(CloudEvent<Activity>),
        SchemaName::WaveEvent => schema_for!(CloudEvent<WaveNews>),
        SchemaName::VaultChange => schema_for!(VaultChange),
        SchemaName::DeadLetter => schema_for!(DeadLetter),
        SchemaName::Task => schema_for!(Job),
    };
    text::print(&(serde_json::to_string_pretty(&schema)? + "\n"));
    Ok(Exit::Fine)
}
