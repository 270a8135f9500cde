//! Chooses the release that each entry should run, before anything is rendered. Pure.
//!
//! A release is a commit of the service with the entry's parameters. The first rule that fits decides:
//!
//! 1. A rollback holds the entry at an earlier release.
//! 2. While another entry's rollback is going out, the entry stays at its recorded release.
//! 3. While a change has not reached the target in its wave, the entry stays at its commit.
//! 4. While its gate is closed, it stays at its recorded release.
//! 5. It gets what the data say.

mod gate;
mod promotion;
mod rename;
mod rollback;
mod rollback_target;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::gate::GateCheck;
pub use self::{
    rename::renames,
    rollback::{Rollbacks, is_restoring, previous},
};
use super::{
    record::{Config, Record, Row},
    saas::{Deploy, Entry, Recorded},
};
use crate::{
    model::{Code, Commit, Finding, Promotion},
    repo::Reference,
};

/// The record of each publisher, by target. `None` stands for one that has no record.
pub type Publishers = BTreeMap<String, Result<Option<Record>, Finding>>;

/// The question whether the commit `later` of an entry's repository descends from `earlier`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Descent {
    pub entry: String,
    pub earlier: Commit,
    pub later: Commit,
}

/// A fact that a decision needs, and that is too costly to find out in advance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Descent(Descent),
    /// Whether the SLOs of this entry are met.
    Slos(String),
}

/// What is known from outside the target's namespace. A rollback needs none of it.
#[derive(Clone, Default)]
pub struct Evidence {
    /// What the `ref` of each entry that has a gate stands for, if that could be found out.
    pub wanted: BTreeMap<String, Commit>,
    pub publishers: Publishers,
    /// The answers that git has given. A question that git could not answer counts as answered with no.
    pub descents: BTreeMap<Descent, bool>,
    /// For each entry whose SLOs have been measured, the first one that is not met.
    pub breaches: BTreeMap<String, Option<String>>,
    /// The commit that each entry stays at, while a change waits for its wave.
    pub restrained: BTreeMap<String, Commit>,
    /// For each entry, what else keeps a new release of it out.
    pub objections: BTreeMap<String, Finding>,
}

/// How strictly a run applies the gates.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// Each entry gets what the data say, and a closed gate is only reported.
    pub renders_data: bool,
    /// A publisher with no record only gives a warning, since it may be qontract-reconcile's.
    pub tolerates_unknown: bool,
    /// qontract-reconcile deploys the target, and measures the SLOs itself.
    pub ignores_slos: bool,
}

pub struct Situation<'a> {
    pub deploy: &'a Deploy,
    /// The record, with the edits of its [`Rollbacks`] made.
    pub record: &'a Record,
    /// An order that is in force stands behind the record's pins.
    pub is_ordered: bool,
    pub evidence: &'a Evidence,
    pub terms: Terms,
    pub now: Timestamp,
}

/// Where the release that is chosen for an entry comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Data,
    /// The entry stays at its newest release.
    Record,
    Rollback,
}

/// What is decided for one entry of the data.
pub struct Choice {
    /// The entry as it is to be rendered. `None` leaves whatever it has deployed alone.
    pub entry: Option<Entry>,
    pub basis: Basis,
    /// The findings of the entry's gate. A finding blocks no other entry, unless it is an error.
    pub findings: Vec<Finding>,
    pub promotion: Option<Promotion>,
    /// Why the next commit is not proposed yet.
    pub promotion_wait: Option<PromotionWait>,
}

impl Choice {
    fn new(entry: Option<Entry>, basis: Basis) -> Self {
        Self { entry, basis, findings: Vec::new(), promotion: None, promotion_wait: None }
    }
}

/// Why a promotion is not proposed yet.
pub struct PromotionWait {
    pub reason: String,
    /// When it is worth asking again, if the clock alone decides that.
    pub until: Option<Timestamp>,
}

impl From<String> for PromotionWait {
    fn from(reason: String) -> Self {
        Self { reason, until: None }
    }
}

pub struct Decision {
    /// There is one choice for each entry of the data, in the same order.
    pub choices: Vec<Choice>,
    /// What must be answered before this decision is final.
    pub questions: BTreeSet<Question>,
}

pub fn decide(situation: &Situation<'_>) -> Decision {
    let is_restoring = situation.is_ordered && is_restoring(situation.record, situation.now);
    let mut decider = Decider { situation, is_restoring, questions: BTreeSet::new() };
    let choices = situation.deploy.entries.iter().map(|entry| decider.choose(entry)).collect();
    Decision { choices, questions: decider.questions }
}

struct Decider<'a> {
    situation: &'a Situation<'a>,
    is_restoring: bool,
    questions: BTreeSet<Question>,
}

impl Decider<'_> {
    fn choose(&mut self, entry: &Entry) -> Choice {
        let terms = self.situation.terms;
        if !terms.renders_data
            && let Some(choice) = self.held_back(entry)
        {
            return choice;
        }
        let findings = self.obstacles(entry);
        let is_closed = findings.iter().any(closes_gate);
        let mut choice = if is_closed && !terms.renders_data {
            Choice::new(self.kept_at_gate(entry), Basis::Record)
        } else {
            Choice::new(Some(entry.clone()), Basis::Data)
        };
        choice.findings = findings;
        match self.promotion(entry) {
            Ok(Some(promotion)) => choice.promotion = Some(promotion),
            Ok(None) => {}
            Err(wait) => choice.promotion_wait = Some(wait),
        }
        choice
    }

    /// Applies the rules that come before the gate: the entry's own rollback, another entry's, and the waves.
    fn held_back(&self, entry: &Entry) -> Option<Choice> {
        let Situation { record, evidence, .. } = self.situation;
        if record.pin(&entry.key).is_some() {
            return Some(Choice::new(self.restored(entry), Basis::Rollback));
        }
        if self.is_restoring {
            let kept = record.newest(&entry.key).and_then(|row| self.kept(entry, row));
            return Some(Choice::new(kept, Basis::Record));
        }
        let commit = evidence.restrained.get(&entry.key)?;
        let recorded = Recorded { commit: commit.clone(), rotations: BTreeMap::new() };
        Some(Choice::new(Some(as_recorded(entry, recorded, None)), Basis::Record))
    }

    fn gate_check<'e>(&'e self, entry: &'e Entry) -> Option<GateCheck<'e>> {
        let Situation { record, evidence, now, .. } = self.situation;
        let gate = entry.gate.as_ref()?;
        Some(GateCheck { entry, gate, record, publishers: &evidence.publishers, now: *now })
    }

    fn obstacles(&mut self, entry: &Entry) -> Vec<Finding> {
        let Situation { evidence, terms, .. } = self.situation;
        // Where the `ref` cannot be resolved, rendering it says why.
        let wanted = evidence.wanted.get(&entry.key);
        let mut findings = Vec::new();
        if let Some(check) = self.gate_check(entry)
            && let Some(commit) = wanted
        {
            findings = check.obstacles(commit, terms.tolerates_unknown);
        }
        if let Some(objection) = evidence.objections.get(&entry.key) {
            findings.push(objection.clone());
        }
        let is_open = !findings.iter().any(closes_gate);
        if is_open
            && let Some(commit) = wanted
            && self.is_new(entry, commit)
            && let Some(breach) = self.slo_breach(entry, commit)
        {
            let message = format!("{} waits, because {breach}", commit.short());
            findings.push(Code::SLO_NOT_MET.finding(message).at(&entry.place));
        }
        findings
    }

    /// A release that has been healthy here is not new, since going back to it may be what mends an SLO.
    fn is_new(&self, entry: &Entry, commit: &Commit) -> bool {
        let record = self.situation.record;
        let is_same = |row: &Row| row.commit == *commit && row.config_hash == entry.config_hash && !row.rolled_back;
        let is_running = record.history(&entry.key).next().is_some_and(is_same);
        let was_healthy = record.rows(&entry.key).iter().any(|row| is_same(row) && row.has_ever_been_healthy());
        !is_running && !was_healthy
    }

    /// Describes the SLO that keeps `commit` out, if there is one.
    fn slo_breach(&mut self, entry: &Entry, commit: &Commit) -> Option<String> {
        let Situation { evidence, terms, .. } = self.situation;
        if entry.objectives.is_none() || entry.is_hotfix(commit) || terms.ignores_slos {
            return None;
        }
        if let Some(measured) = evidence.breaches.get(&entry.key) {
            return measured.clone();
        }
        self.questions.insert(Question::Slos(entry.key.clone()));
        Some("its SLOs have not been measured".into())
    }

    /// Returns `Ok(None)` if the entry has no next commit, and an error if its next commit has to wait.
    fn promotion(&mut self, entry: &Entry) -> Result<Option<Promotion>, PromotionWait> {
        let Situation { deploy, record, now, .. } = self.situation;
        let Some(check) = self.gate_check(entry) else { return Ok(None) };
        let Some(promotion) = promotion::proposed(&check, &deploy.target())? else { return Ok(None) };
        let next = promotion.to.short();
        let running = record.newest(&entry.key).map(|row| &row.commit);
        for earlier in running.into_iter().chain([&promotion.from]) {
            if !self.descends(entry, earlier, &promotion.to) {
                return Err(format!("{next} is not known to descend from {}", earlier.short()).into());
            }
        }
        if let Some(gate) = &entry.gate
            && let Some(schedule) = &gate.schedule
            && !schedule.matches(*now)
        {
            let until = schedule.next_after(*now);
            let when = until.map_or_else(|| "which never matches".into(), |until| format!("until {until:.0}"));
            return Err(PromotionWait { reason: format!("{next} waits for `promotion.schedule`, {when}"), until });
        }
        if let Some(breach) = self.slo_breach(entry, &promotion.to) {
            return Err(format!("{next} is not proposed, because {breach}").into());
        }
        Ok(Some(promotion))
    }

    /// A question that has no answer yet is asked, and counts as answered with no until then.
    fn descends(&mut self, entry: &Entry, earlier: &Commit, later: &Commit) -> bool {
        if earlier == later {
            return true;
        }
        let question = Descent { entry: entry.key.clone(), earlier: earlier.clone(), later: later.clone() };
        if let Some(answer) = self.situation.evidence.descents.get(&question) {
            return *answer;
        }
        self.questions.insert(Question::Descent(question));
        false
    }

    /// Returns the entry at the release that its pin names.
    ///
    /// The release may read any Vault path that the saas file may, since an operator has asked for it. A pin with no
    /// order behind it, which anybody in the namespace could have written, only keeps the entry from being touched.
    fn restored(&self, entry: &Entry) -> Option<Entry> {
        let Situation { deploy, record, is_ordered, .. } = self.situation;
        if !is_ordered {
            return None;
        }
        let pin = record.pin(&entry.key)?;
        let details = pin.details.as_ref();
        let config = details.and_then(|details| record.configs.get_key_value(&details.config_hash));
        if config.is_some_and(|(_, config)| !config.is_allowed_in(deploy)) {
            return None;
        }
        let rotations = details.map(|details| details.rotations.clone()).unwrap_or_default();
        let recorded = Recorded { commit: pin.commit.clone(), rotations };
        Some(as_recorded(entry, recorded, config))
    }

    /// Returns the entry at the release in `row`.
    ///
    /// Whoever may write in the namespace can edit the record, and nobody has asked for this release. So it gets no
    /// secret and no right that the data do not give the entry.
    fn kept(&self, entry: &Entry, row: &Row) -> Option<Entry> {
        let Situation { deploy, record, .. } = self.situation;
        let recorded = Recorded { commit: row.commit.clone(), rotations: BTreeMap::new() };
        if row.rolled_back {
            return None;
        }
        if row.config_hash == entry.config_hash {
            return Some(as_recorded(entry, recorded, None));
        }
        let (hash, config) = record.configs.get_key_value(&row.config_hash)?;
        let own = Config::of(entry);
        let reads_no_more = config.vault_paths().all(|path| own.vault_paths().any(|known| known == path));
        let is_harmless = reads_no_more && (*config == own || !deploy.is_cluster_admin);
        is_harmless.then(|| as_recorded(entry, recorded, Some((hash, config))))
    }

    /// Returns the entry at its newest release, while its gate is closed.
    ///
    /// The record may have been edited, so the commit must be a hotfix or an ancestor of the one that the data name.
    fn kept_at_gate(&mut self, entry: &Entry) -> Option<Entry> {
        let Situation { record, evidence, .. } = self.situation;
        let row = record.newest(&entry.key)?;
        let wanted = evidence.wanted.get(&entry.key)?;
        let is_vouched_for = entry.is_hotfix(&row.commit) || self.descends(entry, &row.commit, wanted);
        if !is_vouched_for {
            return None;
        }
        self.kept(entry, row)
    }
}

fn closes_gate(finding: &Finding) -> bool {
    finding.waits || finding.is_error()
}

/// Returns a copy of the entry at a recorded release. With no `config`, the parameters stay those of the data.
fn as_recorded(entry: &Entry, recorded: Recorded, config: Option<(&String, &Config)>) -> Entry {
    let mut copy = entry.clone();
    // The `ref` is part of the links in a PrometheusRule.
    if !entry.source.reference.is_branch() {
        copy.source.reference = Reference::of_commit(&recorded.commit);
    }
    if let Some((hash, config)) = config {
        copy.config_hash.clone_from(hash);
        copy.source.path.clone_from(&config.path);
        copy.source.provider = config.provider;
        copy.parameters = config.parameters();
    }
    copy.recorded = Some(recorded.into());
    copy
}
