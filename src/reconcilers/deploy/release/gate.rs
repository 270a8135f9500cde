//! Whether a commit has earned its way past the stages that an entry subscribes to. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Publishers;
use crate::{
    model::{Code, Commit, Effect, Finding},
    reconcilers::deploy::{
        record::{Record, Row},
        saas::{Channel, Entry, Gate, Publisher},
    },
};

const SECONDS_PER_DAY: i64 = 24 * 3600;

pub struct GateCheck<'a> {
    pub entry: &'a Entry,
    pub gate: &'a Gate,
    /// The record of the target that the gate guards.
    pub record: &'a Record,
    pub publishers: &'a Publishers,
    pub now: Timestamp,
}

/// The unbroken time for which a commit has been healthy in one publisher.
#[derive(Default)]
struct Soak<'a> {
    /// The healthy rows, the newest first.
    rows: Vec<&'a Row>,
    /// The length of the spans that have ended.
    seconds: i64,
    /// The start of a span that goes on.
    running_since: Option<Timestamp>,
}

impl<'a> GateCheck<'a> {
    /// Returns what keeps `commit` out, and any warnings.
    ///
    /// With `tolerates_unknown`, a publisher that has no record gives only a warning.
    pub fn obstacles(&self, commit: &Commit, tolerates_unknown: bool) -> Vec<Finding> {
        let short = commit.short();
        if self.gate.is_blocked(commit) {
            return vec![self.finding(Code::VERSION_BLOCKED, format!("{short} is among the app's `blockedVersions`"))];
        }
        if self.gate.is_hotfix(commit) || self.has_had(commit) {
            return Vec::new();
        }
        let mut findings = Vec::new();
        if let Some((publisher, error)) = self.unreadable_publisher() {
            let message =
                format!("{short} waits until the deploy record of {publisher} can be read: {}", error.message);
            return vec![self.finding(Code::GATE_UNKNOWN, message)];
        }
        let (known, unknown): (Vec<_>, Vec<_>) = self.gate.publishers().partition(|one| self.record_of(one).is_some());
        if let Some(publisher) = unknown.first() {
            let message = format!(
                "trueup keeps no deploy record of {publisher}, so nothing shows that {short} was healthy there"
            );
            let finding = self.finding(Code::GATE_UNKNOWN, message);
            if !tolerates_unknown {
                return vec![finding];
            }
            findings.push(finding.with_effect(Effect::Nothing));
        }
        if let Some(publisher) = known.iter().find(|publisher| self.soak(publisher, commit).rows.is_empty()) {
            findings.push(self.finding(Code::NOT_PROMOTED, self.why_unhealthy(publisher, commit)));
        } else if unknown.is_empty() {
            findings.extend(self.gate.channels.iter().filter_map(|channel| self.judge_config(channel, commit)));
            if let Some(why) = self.unsoaked(commit) {
                findings.push(self.finding(Code::SOAKING, why));
            }
        }
        findings
    }

    fn finding(&self, code: Code, message: String) -> Finding {
        code.finding(message).at(&self.gate.place)
    }

    /// Whether the entry has run `commit` before. A commit that was rolled back here has to pass the gate again.
    pub fn has_had(&self, commit: &Commit) -> bool {
        match self.record.history(&self.entry.key).find(|row| row.commit == *commit) {
            Some(row) => !row.rolled_back,
            None => self.record.inherited.get(&self.entry.key).is_some_and(|commits| commits.contains(commit)),
        }
    }

    fn unreadable_publisher(&self) -> Option<(&Publisher, &Finding)> {
        self.gate.publishers().find_map(|publisher| match self.publishers.get(&publisher.to_string()) {
            Some(Err(error)) => Some((publisher, error)),
            Some(Ok(_)) | None => None,
        })
    }

    pub fn record_of(&self, publisher: &Publisher) -> Option<&'a Record> {
        match self.publishers.get(&publisher.to_string()) {
            Some(Ok(record)) => record.as_ref(),
            Some(Err(_)) | None => None,
        }
    }

    pub fn rows_of(&self, publisher: &Publisher) -> &'a [Row] {
        self.record_of(publisher).map_or(&[], |record| record.rows(&publisher.entry))
    }

    /// Only the commit's latest stay counts. A new parameter or secret does not break it, and a failure does.
    fn soak(&self, publisher: &Publisher, commit: &Commit) -> Soak<'a> {
        let rows = self.rows_of(publisher);
        let stay = rows.iter().enumerate().skip_while(|(_, row)| row.commit != *commit);
        let mut soak = Soak::default();
        for (position, row) in stay.take_while(|(_, row)| row.commit == *commit && !row.rolled_back) {
            let newer = rows[..position].last();
            // The rows between this one and the newer one were trimmed away, and may have held anything.
            if row.replaced_at.is_some() && newer.is_some_and(|newer| newer.commit == *commit) {
                break;
            }
            if let Some(start) = row.healthy_at {
                soak.rows.push(row);
                let replaced_at = row.replaced_at.or(newer.map(|newer| newer.deployed_at));
                match replaced_at {
                    Some(end) => soak.seconds += (end.as_second() - start.as_second()).max(0),
                    None => soak.running_since = Some(start),
                }
            }
            if row.failed_at.is_some() {
                break;
            }
        }
        soak
    }

    fn why_unhealthy(&self, publisher: &Publisher, commit: &Commit) -> String {
        let state = match self.rows_of(publisher).iter().find(|row| row.commit == *commit) {
            Some(row) if row.rolled_back => "was rolled back",
            Some(row) if row.failed_at.is_some() => "has failed",
            _ => "has not been healthy",
        };
        format!("{} {state} in {publisher}", commit.short())
    }

    fn judge_config(&self, channel: &Channel, commit: &Commit) -> Option<Finding> {
        let Channel { name, config_hash, .. } = channel;
        let hash = config_hash.as_ref()?;
        if !self.knows_hash(channel) {
            let message =
                format!("no release on `{name}` has had the `target_config_hash` {hash}, so it is passed over");
            return Some(self.finding(Code::UNKNOWN_CONFIG_HASH, message));
        }
        if self.has_config(channel, commit) {
            return None;
        }
        let message = format!(
            "{} was not last healthy on `{name}` with the `target_config_hash` of `promotion_data`",
            commit.short()
        );
        Some(self.finding(Code::NOT_PROMOTED, message))
    }

    /// Whether some release on the channel has had its `target_config_hash`.
    ///
    /// qontract-reconcile hashes other content, so a hash that it wrote is in no record.
    pub fn knows_hash(&self, channel: &Channel) -> bool {
        let mut rows = channel.publishers.iter().flat_map(|publisher| self.rows_of(publisher));
        rows.any(|row| channel.config_hash.as_deref() == Some(&row.config_hash))
    }

    /// Whether some publisher last had `commit` healthy with the channel's `target_config_hash`.
    pub fn has_config(&self, channel: &Channel, commit: &Commit) -> bool {
        let mut newest = channel.publishers.iter().filter_map(|one| self.soak(one, commit).rows.first().copied());
        newest.any(|row| channel.config_hash.as_deref() == Some(&row.config_hash))
    }

    /// Why `commit` has not soaked yet. The publishers' times add up, so several stages soak it sooner than one.
    pub fn unsoaked(&self, commit: &Commit) -> Option<String> {
        let distinct: BTreeMap<_, _> = self.gate.publishers().map(|one| ((one.to_string(), &one.entry), one)).collect();
        let soaks = Vec::from_iter(distinct.values().map(|publisher| self.soak(publisher, commit)));
        let days = self.gate.soak_days;
        let soaked_seconds: i64 = soaks.iter().map(|soak| soak.seconds).sum();
        let lacking = i64::from(days) * SECONDS_PER_DAY - soaked_seconds;
        if lacking <= 0 {
            return None;
        }
        let starts = Vec::from_iter(soaks.iter().filter_map(|soak| soak.running_since).map(Timestamp::as_second));
        if starts.is_empty() {
            return Some(format!("{} was replaced before it had been healthy for `soakDays: {days}`", commit.short()));
        }
        // The running spans together make up for what is lacking when the sum of `until - start` reaches it.
        let until = (starts.iter().sum::<i64>() + lacking) / starts.len() as i64;
        let until = Timestamp::from_second(until).unwrap_or(Timestamp::MAX);
        (self.now < until).then(|| format!("{} soaks until {until:.0}", commit.short()))
    }
}
