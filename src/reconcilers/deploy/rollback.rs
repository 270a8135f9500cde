//! Which commits an order to roll back means. Pure.

use std::collections::BTreeMap;

use super::{
    record::{Pins, Record, Row},
    saas::Deploy,
};
use crate::model::{Code, Commit, Finding, Rollback};

#[derive(Default)]
pub enum Hold {
    #[default]
    None,
    Pinned(Pins),
    /// The data has moved on, and the order is still to be withdrawn.
    Outdated,
}

impl Hold {
    pub fn of(order: Option<&Rollback>, deploy: &Deploy, record: Option<&Record>) -> Result<Self, Finding> {
        let Some(order) = order else { return Ok(Self::None) };
        let has_moved_from = |refs: &BTreeMap<String, String>| {
            deploy
                .entries
                .iter()
                .any(|entry| refs.get(&entry.key).is_some_and(|old| old != entry.source.reference.name()))
        };
        // A paused target writes no pins, and its fix may be merged meanwhile.
        if has_moved_from(&order.refs) {
            return Ok(Self::Outdated);
        }
        let refs =
            deploy.entries.iter().map(|entry| (entry.key.clone(), entry.source.reference.name().to_owned())).collect();
        let nowhere = |why: &str| Code::NO_ROLLBACK.finding(format!("there is nothing to roll back to: {why}"));
        let record = record.ok_or_else(|| nowhere("the target has no deploy record"))?;
        if let Some(pins) = record.rollback.as_ref().filter(|pins| pins.since == order.since) {
            return Ok(if has_moved_from(&pins.refs) { Self::Outdated } else { Self::Pinned(pins.clone()) });
        }
        let newest = || record.entries.values().filter_map(|rows| rows.first());
        // What is to blame: the entries that are not healthy, or else those that were deployed last.
        let is_suspect = |row: &Row| match newest().any(|row| row.healthy_at.is_none()) {
            true => row.healthy_at.is_none(),
            false => newest().all(|other| other.deployed_at <= row.deployed_at),
        };
        let earlier = |rows: &[Row]| -> Option<Commit> {
            let now = rows.first()?;
            let found = match &order.to {
                Some(start) => rows.iter().find(|row| row.commit.as_str().starts_with(start)),
                None => {
                    rows.iter().find(|row| is_suspect(now) && row.commit != now.commit && row.good_since().is_some())
                }
            };
            found.map(|row| row.commit.clone())
        };
        if record.entries.values().all(|rows| earlier(rows).is_none()) {
            return Err(nowhere(if order.to.is_some() {
                "the record does not have that commit"
            } else {
                "no earlier commit was healthy"
            }));
        }
        let pinned = |(key, rows): (&String, &Vec<Row>)| {
            Some((key.clone(), earlier(rows).or(rows.first().map(|row| row.commit.clone()))?))
        };
        Ok(Self::Pinned(Pins { since: order.since, commits: record.entries.iter().filter_map(pinned).collect(), refs }))
    }

    pub fn pins(&self) -> Option<&Pins> {
        if let Self::Pinned(pins) = self { Some(pins) } else { None }
    }

    pub fn finding(&self) -> Option<Finding> {
        match self {
            Self::None => None,
            Self::Outdated => {
                Some(Code::ROLLBACK_ENDED.finding("the data's `ref` has changed, so the rollback is over"))
            }
            Self::Pinned(pins) => {
                let each: Vec<_> =
                    pins.commits.iter().map(|(entry, commit)| format!("`{entry}` at {}", commit.short())).collect();
                Some(Code::ROLLED_BACK.finding(format!("a rollback holds {}", each.join(", "))))
            }
        }
    }
}
