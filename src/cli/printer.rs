//! Prints reports as they come, in the format that was asked for, below a progress bar.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::{Exit, args::Format};
use crate::{
    config::Ui,
    model::{Commit, Finding, PlannedWaves, Report, Review, Status, Target},
    status::{markdown, text},
};

pub struct Printer {
    format: Format,
    bar: ProgressBar,
    statuses: Vec<Status>,
    exit: Exit,
    /// A comment starts with its tally, so it has to wait for the last report.
    kept: Vec<Report>,
    /// The targets whose pods a plan would replace.
    pub disrupting: Vec<Target>,
}

impl Printer {
    pub fn new(format: Format, targets: usize) -> Result<Self> {
        let bar = ProgressBar::new(targets as u64)
            .with_style(ProgressStyle::with_template("{spinner} {pos}/{len} targets, {elapsed}")?);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Ok(Self { format, bar, statuses: Vec::new(), exit: Exit::Fine, kept: Vec::new(), disrupting: Vec::new() })
    }

    pub fn print(&mut self, report: Report) -> Result<()> {
        self.bar.inc(1);
        self.statuses.push(report.status);
        if report.replaces_pods && report.dry_run {
            self.disrupting.push(report.target.clone());
        }
        self.exit = self.exit.max(Exit::of_status(report.status));
        match self.format {
            Format::Json => {
                let line = text::json_line(&report)?;
                self.bar.suspend(|| text::print(&line));
            }
            Format::Text if report.is_of_note() => self.bar.suspend(|| text::print(&text::report(&report))),
            Format::Markdown if report.is_of_note() => self.kept.push(report),
            Format::Text | Format::Markdown => {}
        }
        Ok(())
    }

    /// Prints the closing remarks and the tally. `is_check` says that nothing live was read.
    pub fn finish(
        self,
        is_check: bool,
        left_behind: Vec<Finding>,
        unreviewed: Vec<Finding>,
        waves: Vec<PlannedWaves>,
        commit: Option<&Commit>,
        ui: &Ui,
    ) -> Exit {
        self.bar.finish_and_clear();
        let remarks = text::planned_waves(&waves) + &text::findings(&left_behind) + &text::findings(&unreviewed);
        let tally = text::tally(&self.statuses, is_check);
        let only_removes_targets = self.statuses.is_empty() && !left_behind.is_empty();
        match self.format {
            // Standard output has one report a line, and a target that has gone has none.
            Format::Json => anstream::eprint!("{}", remarks),
            Format::Text if only_removes_targets => text::print(&remarks),
            Format::Text => text::print(&(remarks + &tally)),
            Format::Markdown => {
                let verdict = if only_removes_targets {
                    "it removes targets, and leaves their objects behind".into()
                } else {
                    anstream::adapter::strip_str(tally.trim_end()).to_string()
                };
                let review = Review { unreviewed, waves, ..Review::of(self.kept, left_behind) };
                let comment = markdown::Comment { verdict, commit, review: &review, ui };
                text::print(&comment.text(None));
            }
        }
        self.exit
    }
}
