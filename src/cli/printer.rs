//! Prints reports as they come, in the format that was asked for, below a progress bar.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::{Exit, args::Format};
use crate::{
    model::{Report, Status},
    status::{markdown, text},
};

pub struct Printer {
    format: Format,
    bar: ProgressBar,
    statuses: Vec<Status>,
    exit: Exit,
    /// A comment starts with its tally, so it has to wait for the last report.
    kept: Vec<Report>,
}

impl Printer {
    pub fn new(format: Format, targets: usize) -> Result<Self> {
        let bar = ProgressBar::new(targets as u64)
            .with_style(ProgressStyle::with_template("{spinner} {pos}/{len} targets, {elapsed}")?);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Ok(Self { format, bar, statuses: Vec::new(), exit: Exit::Fine, kept: Vec::new() })
    }

    pub fn print(&mut self, report: Report) -> Result<()> {
        self.bar.inc(1);
        self.statuses.push(report.status);
        self.exit = self.exit.max(Exit::of_report(&report));
        match self.format {
            Format::Json => text::json_line(&report).map(|line| self.bar.suspend(|| text::print(&line)))?,
            _ if !text::is_of_note(&report) => {}
            Format::Text => self.bar.suspend(|| text::print(&text::report(&report))),
            Format::Markdown => self.kept.push(report),
        }
        Ok(())
    }

    /// `is_check` says that nothing live was read.
    pub fn finish(self, is_check: bool) -> Exit {
        self.bar.finish_and_clear();
        match self.format {
            Format::Json => {}
            Format::Text => text::print(&text::tally(&self.statuses, is_check)),
            Format::Markdown => text::print(&markdown::comment(&text::tally(&self.statuses, is_check), self.kept)),
        }
        self.exit
    }
}
