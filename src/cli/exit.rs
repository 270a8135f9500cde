//! The exit status.

use std::process::ExitCode;

use crate::model::{Code, Report, Status};

/// The variants are in order of rank. Of two results, the later one is the status of the whole command.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Fine,
    Held,
    Failed,
    Rejected,
    Usage,
}

impl Exit {
    pub fn of_status(status: Status) -> Self {
        match status {
            Status::Rejected => Self::Rejected,
            Status::Failed => Self::Failed,
            Status::Held => Self::Held,
            _ => Self::Fine,
        }
    }

    /// A pause is somebody's decision, so only the brake counts as a hold.
    pub fn of_report(report: &Report) -> Self {
        match Self::of_status(report.status) {
            Self::Held if !report.has(Code::DELETIONS_HELD) => Self::Fine,
            exit => exit,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Fine => 0,
            Exit::Rejected => 1,
            Exit::Usage => 2,
            Exit::Failed => 3,
            Exit::Held => 4,
        })
    }
}
