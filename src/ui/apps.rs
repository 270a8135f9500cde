//! One app's view. Pure.

use serde::Serialize;

use super::{
    board::Board,
    overview::{Held, TroubleCard, rank},
    targets::{PAGE, Row},
    waves::Drawn,
};
use crate::status::{
    app::{self, App},
    trouble,
};

#[derive(Serialize)]
pub struct Detail<'a> {
    #[serde(flatten)]
    app: App<'a>,
    troubles: Vec<TroubleCard<'a>>,
    holds: Vec<Held<'a>>,
    rollouts: Vec<Drawn<'a>>,
    total: usize,
    /// The worst first.
    rows: Vec<Row<'a>>,
}

impl<'a> Detail<'a> {
    pub fn of(board: &'a Board, name: &str) -> Option<Self> {
        let mut own = Vec::from_iter(board.reports().filter(|(report, _)| report.app() == Some(name)));
        own.sort_by_key(|(report, _)| rank(report.status));
        let holds = &board.rest.holds;
        let concerning = holds.iter().filter(|hold| own.iter().any(|(it, _)| hold.selection.includes(&it.target)));
        let listed = own.iter().filter(|(report, _)| report.written_by.is_none());
        Some(Self {
            app: app::all(own.iter().copied(), holds).pop()?,
            troubles: trouble::all(own.iter().copied()).into_iter().take(PAGE).map(TroubleCard::from).collect(),
            holds: concerning.filter(|hold| hold.is_lasting()).map(Held::from).collect(),
            rollouts: board.rollouts().filter(|rollout| rollout.owner.app == name).map(Drawn::from).collect(),
            total: own.len(),
            rows: listed.take(PAGE).map(|(report, state)| Row::of(report, state, holds)).collect(),
        })
    }
}
