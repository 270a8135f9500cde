//! One app's view. Pure.

use serde::Serialize;

use super::{
    board::Board,
    overview::{HoldCard, TroubleCard, rank},
    paging::PAGE,
    targets::TargetRow,
    waves::RolloutCard,
};
use crate::status::{
    app::{self, App},
    trouble,
};

#[derive(Serialize)]
pub struct AppView<'a> {
    #[serde(flatten)]
    app: App<'a>,
    troubles: Vec<TroubleCard<'a>>,
    holds: Vec<HoldCard<'a>>,
    rollouts: Vec<RolloutCard<'a>>,
    total: usize,
    /// The app's targets, the worst first.
    rows: Vec<TargetRow<'a>>,
}

impl<'a> AppView<'a> {
    pub fn of(board: &'a Board, name: &str) -> Option<Self> {
        let mut own = Vec::from_iter(board.reports().filter(|(report, _)| report.app() == Some(name)));
        own.sort_by_key(|(report, _)| rank(report.status));
        let holds = &board.installation.holds;
        let concerning = holds.iter().filter(|hold| own.iter().any(|(it, _)| hold.selection.includes(&it.target)));
        let listed = own.iter().filter(|(report, _)| report.written_by.is_none());
        Some(Self {
            app: app::all(own.iter().copied(), holds).pop()?,
            troubles: trouble::all(own.iter().copied()).into_iter().take(PAGE).map(TroubleCard::from).collect(),
            holds: concerning.filter(|hold| hold.is_lasting()).map(HoldCard::from).collect(),
            rollouts: board.rollouts().filter(|rollout| rollout.owner.app == name).map(RolloutCard::from).collect(),
            total: own.len(),
            rows: listed.take(PAGE).map(|(report, state)| TargetRow::of(report, state, holds)).collect(),
        })
    }
}
