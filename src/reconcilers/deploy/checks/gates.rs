//! Whether a commit has passed the stages that an entry subscribes to. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    model::{ChannelData, Code, Commit, Effect, Finding, ParentConfig, Promotion},
    reconcilers::deploy::{
        record::{Record, Row},
        saas::{Entry, Gate, Publisher},
    },
};

/// The records of the publishers that have one, by target.
pub type Records = BTreeMap<String, Record>;

pub struct Passage<'a> {
    pub entry: &'a Entry,
    pub gate: &'a Gate,
    pub records: &'a Records,
    /// The entry's own.
    pub history: &'a [Row],
    pub now: Timestamp,
}

impl Passage<'_> {
    /// What keeps `commit` out. A target that qontract-reconcile has deployed, and that needs no write, `is_in_place`.
    /// If `goes_on`, an unknown stage is a warning, and the others are judged.
    pub fn obstacles(&self, commit: &Commit, is_in_place: bool, goes_on: bool) -> Vec<Finding> {
        let at = |code: Code, message: String| code.finding(message).at(&self.gate.place);
        if self.is_blocked(commit) {
            return vec![at(Code::VERSION_BLOCKED, format!("{} is among the app's `blockedVersions`", commit.short()))];
        } else if is_in_place || self.gate.hotfixes.iter().any(|fix| fix == commit.as_str()) || self.has_had(commit) {
            return Vec::new();
        }
        let (known, unknown): (Vec<_>, Vec<_>) =
            self.gate.publishers().partition(|publisher| self.record(publisher).is_some());
        let mut found = Vec::from_iter(unknown.first().map(|publisher| {
            let finding = at(
                Code::GATE_UNKNOWN,
                format!("{publisher} has no deploy record, so nothing shows that {} was healthy there", commit.short()),
            );
            if goes_on { finding.with_effect(Effect::Nothing) } else { finding }
        }));
        let closed = match known.iter().find(|publisher| self.good_rows(publisher, commit).next().is_none()) {
            _ if !found.is_empty() && !goes_on => None,
            Some(publisher) => {
                Some(at(Code::NOT_PROMOTED, format!("{} has not been healthy in {publisher}", commit.short())))
            }
            None if !found.is_empty() => None,
            None if let Some(channel) = self.outdated_channel(commit) => Some(at(
                Code::NOT_PROMOTED,
                format!(
                    "{} was not last healthy on `{channel}` with the `target_config_hash` of `promotion_data`",
                    commit.short()
                ),
            )),
            None => self
                .soaks_until(commit)
                .map(|until| at(Code::SOAKING, format!("{} soaks until {until:.0}", commit.short()))),
        };
        found.extend(closed.map(|finding| if goes_on { finding.with_effect(Effect::Rejects) } else { finding }));
        found
    }

    /// The commit that an entry which is pinned could move to, or else why the next one is not ready.
    pub fn promotion(&self, target: &str) -> Result<Promotion, Option<String>> {
        let pinned = self.entry.source.reference.commit().ok_or(None)?;
        let newest = |publisher: &Publisher| {
            self.record(publisher).filter(|record| record.rollback.is_none())?.rows(&publisher.entry).first()
        };
        let next = &self.gate.publishers().next().and_then(newest).ok_or(None)?.commit;
        let is_due = if *next == pinned {
            self.gate.follows_config && self.outdated_channel(next).is_some()
        } else {
            !self.has_had(next)
        };
        if !is_due || self.is_blocked(next) {
            return Err(None);
        } else if let Some(behind) = self
            .gate
            .publishers()
            .find(|publisher| newest(publisher).is_none_or(|row| row.commit != *next || row.good_since().is_none()))
        {
            return Err(Some(format!("{} is not healthy in {behind}", next.short())));
        } else if let Some(until) = self.soaks_until(next) {
            return Err(Some(format!("{} soaks until {until:.0}", next.short())));
        }
        let data = self.gate.channels.iter().filter_map(|channel| {
            let first = channel.publishers.first()?;
            let parent = ParentConfig {
                parent_saas: first.saas.to_string(),
                target_config_hash: newest(first)?.config_hash.clone(),
            };
            Some(ChannelData { channel: channel.name.to_string(), data: vec![parent] })
        });
        Ok(Promotion {
            target: target.into(),
            entry: self.entry.key.clone(),
            file: self.gate.place.file.to_string(),
            line: self.gate.line,
            from: pinned,
            to: next.clone(),
            auto: self.gate.is_automatic,
            promotion_data: data.collect(),
        })
    }

    fn is_blocked(&self, commit: &Commit) -> bool {
        self.gate.blocked.iter().any(|blocked| blocked == commit.as_str())
    }

    fn has_had(&self, commit: &Commit) -> bool {
        self.history.iter().any(|row| row.commit == *commit)
    }

    fn record(&self, publisher: &Publisher) -> Option<&Record> {
        self.records.get(&publisher.to_string())
    }

    /// The newest first. Once a commit has been rolled back, only later deploys of it count.
    fn good_rows<'r>(&'r self, publisher: &Publisher, commit: &'r Commit) -> impl Iterator<Item = &'r Row> + use<'r> {
        let rows = self.record(publisher).map_or(&[][..], |record| record.rows(&publisher.entry));
        rows.iter()
            .filter(move |row| row.commit == *commit)
            .take_while(|row| !row.rolled_back)
            .filter(|row| row.healthy_at.is_some())
    }

    fn outdated_channel(&self, commit: &Commit) -> Option<&str> {
        let is_outdated = |hash: &str, publishers: &[Publisher]| {
            !publishers
                .iter()
                .any(|publisher| self.good_rows(publisher, commit).next().is_some_and(|row| row.config_hash == hash))
        };
        let mut channels = self.gate.channels.iter();
        channels
            .find(|channel| channel.config_hash.as_ref().is_some_and(|hash| is_outdated(hash, &channel.publishers)))
            .map(|channel| &*channel.name)
    }

    /// The publishers' healthy times add up, so several stages soak a commit sooner than one.
    fn soaks_until(&self, commit: &Commit) -> Option<Timestamp> {
        let first_healthy = |publisher: &Publisher| {
            Some((
                (publisher.to_string(), publisher.entry.clone()),
                self.good_rows(publisher, commit).filter_map(|row| row.healthy_at).min()?,
            ))
        };
        let starts: BTreeMap<_, _> = self.gate.publishers().filter_map(first_healthy).collect();
        let total =
            starts.values().map(|start| start.as_second()).sum::<i64>() + i64::from(self.gate.soak_days) * 86_400;
        let until = Timestamp::from_second(total.checked_div(starts.len() as i64)?).unwrap_or(Timestamp::MAX);
        (self.gate.soak_days > 0 && self.now < until).then_some(until)
    }
}
