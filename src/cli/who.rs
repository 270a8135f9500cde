//! `who`: who may do what, and why, from the data alone.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{args, exit::Exit};
use crate::{
    config::Config,
    framework::{DesiredState, Registry},
    reconcilers::who::{Question, Row, State},
    repo::History,
    status::text::{self, DIM, Escaped, paint},
};

pub fn run(arguments: &args::Who, config: &Config) -> Result<Exit> {
    let empty = DesiredState::empty(Arc::new(Registry::new(config)));
    let data = match &arguments.rev {
        Some(revision) => {
            let history = History::around(&arguments.repo)?;
            empty.moved(&history, None, &history.resolve(revision)?)?
        }
        None => empty.with_work_tree(&arguments.repo)?,
    };
    let question =
        Question { target: arguments.target.as_ref(), holder: arguments.holder.as_deref(), now: Timestamp::now() };
    let answer = question.answer(data.catalog());
    ensure!(
        answer.has_place,
        "no cluster or namespace matches; point --repo at an app-interface repository, and check --target"
    );
    if arguments.json {
        for row in &answer.rows {
            text::print(&text::json_line(row)?);
        }
    } else if answer.rows.is_empty() {
        text::print("No role gives anything there.\n");
    } else {
        text::print(&table(&answer.rows));
    }
    anstream::eprint!("{}", text::findings(&answer.faults));
    Ok(if answer.faults.iter().any(|fault| fault.is_error()) { Exit::Rejected } else { Exit::Fine })
}

fn table(rows: &[Row]) -> String {
    let width = |cell: fn(&Row) -> &String| rows.iter().map(|row| cell(row).chars().count()).max().unwrap_or(0).min(60);
    let holders = width(|row| &row.holder);
    let rights = width(|row| &row.right);
    let places = width(|row| &row.place);
    let line = |row: &Row| {
        let remark = match (row.state, row.expires) {
            (State::Ignored, _) => format!(", ignored since {}", row.reason.as_deref().unwrap_or_default()),
            (State::Expired, Some(date)) => format!(", expired on {date}"),
            (_, Some(date)) => format!(", until {date}"),
            (_, None) => String::new(),
        };
        let why = format!("by the role {}{remark}", row.role);
        let files = paint(DIM, Escaped(&format!("{} {}", row.holder_at, row.role_at)));
        format!(
            "{:holders$}  {:rights$}  {:places$}  {}  {files}\n",
            Escaped(&row.holder),
            Escaped(&row.right),
            Escaped(&row.place),
            Escaped(&why)
        )
    };
    rows.iter().map(line).collect()
}
