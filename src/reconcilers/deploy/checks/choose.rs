//! Gathers what the choice of releases rests on, and makes that choice.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use jiff::Timestamp;

use super::requests;
use crate::{
    clients::{kube::Kube, prometheus::Prometheus},
    framework::{Context, ManagedBy},
    model::{Code, Commit, CommitInfo, Finding, Target},
    reconcilers::deploy::{
        ownership::DEPLOY,
        record::{Edit, Record},
        release::{self, Basis, Choice, Descent, Evidence, Publishers, Question, Rollbacks, Situation, Terms},
        render::Checkouts,
        saas::{Deploy, Entry, Publisher, slos},
        store::Stored,
        take_over,
    },
};

/// What a run knows before it renders anything.
#[derive(Clone)]
pub struct ReleaseInputs {
    /// The time of the run, in whole seconds.
    pub now: Timestamp,
    /// The record with `edits` made. It is empty before the first deploy.
    pub record: Record,
    pub edits: Vec<Edit>,
    pub rollbacks: Rollbacks,
    pub evidence: Evidence,
    /// The commit that the `ref` of each entry with a gate stands for.
    pub wanted: BTreeMap<String, CommitInfo>,
    /// qontract-reconcile has deployed every entry with its present `ref`, and trueup has yet to make its record.
    pub is_taken_over: bool,
}

impl ReleaseInputs {
    /// Whether an operator's rollback has yet to turn out healthy or failing.
    pub fn is_restoring(&self) -> bool {
        self.rollbacks.is_ordered && release::is_restoring(&self.record, self.now)
    }
}

/// The release that each entry is to run.
pub struct Chosen {
    /// There is one choice for each entry of the data, in the same order.
    pub choices: Vec<Choice>,
    /// The target with the entries that are rendered.
    pub deploy: Deploy,
}

impl Chosen {
    /// Whether some entry is left alone, so that not all of the target's objects are known.
    pub fn is_partial(&self) -> bool {
        self.choices.iter().any(|choice| choice.entry.is_none())
    }

    pub fn has_closed_gate(&self) -> bool {
        self.choices.iter().any(|choice| choice.basis == Basis::Record)
    }
}

pub struct Chooser<'a> {
    pub kube: &'a Kube,
    pub prometheus: &'a Prometheus,
    pub deploy: &'a Deploy,
    pub context: &'a Context<'a, Deploy>,
    pub checkouts: &'a Checkouts<'a>,
}

impl Chooser<'_> {
    pub async fn release_inputs(&self, stored: Option<&Record>) -> Result<ReleaseInputs, Finding> {
        let empty = Record::default();
        let original = stored.unwrap_or(&empty);
        let mut edits = release::renames(self.deploy, original);
        let renamed = original.edited(&edits);
        let mut rollbacks = Rollbacks::of(self.deploy, &renamed, self.context.options.orders);
        edits.append(&mut rollbacks.edits);
        let mut is_taken_over = false;
        if stored.is_none() {
            let peer_refs = self.peer_refs()?;
            edits.push(Edit::Inherited(self.inherited(&peer_refs)));
            is_taken_over = self.has_peer_deployed_present_refs(&peer_refs);
        }
        let mut release_inputs = ReleaseInputs {
            now: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
            record: original.edited(&edits),
            edits,
            rollbacks,
            evidence: Evidence {
                restrained: self.context.options.held_versions().commits.clone(),
                ..Evidence::default()
            },
            wanted: BTreeMap::new(),
            is_taken_over,
        };
        // A rollback must not wait for a publisher that does not answer.
        if !release_inputs.is_restoring() {
            let is_free =
                |entry: &&Entry| self.context.options.is_review || release_inputs.record.pin(&entry.key).is_none();
            let gated = Vec::from_iter(self.deploy.entries.iter().filter(is_free).filter(|entry| entry.is_gated()));
            let (wanted, publishers) = tokio::join!(self.wanted(&gated), self.publishers(&gated));
            release_inputs.wanted = wanted;
            release_inputs.evidence.publishers = publishers;
            let commits = release_inputs.wanted.iter().map(|(entry, wanted)| (entry.clone(), wanted.commit.clone()));
            release_inputs.evidence.wanted = commits.collect();
        }
        Ok(release_inputs)
    }

    /// Decides, answers the questions that the decision raises, and decides again until it raises none.
    pub async fn choose(
        &self,
        release_inputs: &ReleaseInputs,
        objections: BTreeMap<String, Finding>,
        terms: Terms,
    ) -> Chosen {
        let mut evidence = Evidence { objections, ..release_inputs.evidence.clone() };
        let choices = loop {
            let situation = Situation {
                deploy: self.deploy,
                record: &release_inputs.record,
                is_ordered: release_inputs.rollbacks.is_ordered,
                evidence: &evidence,
                terms,
                now: release_inputs.now,
            };
            let decision = release::decide(&situation);
            if decision.questions.is_empty() {
                break decision.choices;
            }
            self.answer(decision.questions, &mut evidence).await;
        };
        let entries = choices.iter().filter_map(|choice| choice.entry.clone()).collect();
        Chosen { deploy: Deploy { entries, ..self.deploy.clone() }, choices }
    }

    async fn answer(&self, questions: BTreeSet<Question>, evidence: &mut Evidence) {
        let mut descents = Vec::new();
        let mut breaches = Vec::new();
        for question in questions {
            match question {
                Question::Descent(descent) => descents.push(self.answer_descent(descent).boxed()),
                Question::Slos(key) => breaches.push(self.measure_slos(key).boxed()),
            }
        }
        let (descents, breaches) = tokio::join!(requests::all(descents), requests::all(breaches));
        evidence.descents.extend(descents);
        evidence.breaches.extend(breaches);
    }

    async fn answer_descent(&self, descent: Descent) -> (Descent, bool) {
        let Some(entry) = self.entry(&descent.entry) else { return (descent, false) };
        let answer = self.checkouts.descends(&entry.source.remote, &descent.earlier, &descent.later).await;
        (descent, answer == Some(true))
    }

    /// Returns the entry's key, with the first of its SLOs that is not met.
    async fn measure_slos(&self, key: String) -> (String, Option<String>) {
        let objectives = self.entry(&key).and_then(|entry| entry.objectives.as_ref());
        let listed = objectives.map_or(&[][..], |objectives| &objectives.slos);
        (key, slos::breach(self.prometheus, listed).await)
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.deploy.entries.iter().find(|entry| entry.key == key)
    }

    /// Resolves the `ref` of each entry. An entry whose `ref` cannot be resolved is left out.
    async fn wanted(&self, entries: &[&Entry]) -> BTreeMap<String, CommitInfo> {
        let resolve = async |entry: &Entry| {
            let checkout = self.checkouts.of(entry).await.ok()?;
            Some((entry.key.clone(), checkout.history.authored_with_ancestors(&checkout.commit)))
        };
        let resolved = requests::all(entries.iter().map(|entry| resolve(entry).boxed()).collect()).await;
        resolved.into_iter().flatten().collect()
    }

    async fn publishers(&self, entries: &[&Entry]) -> Publishers {
        let listed = entries.iter().flat_map(|entry| &entry.gate).flat_map(|gate| gate.publishers());
        let distinct: BTreeMap<_, _> = listed.map(|publisher| (publisher.to_string(), publisher)).collect();
        let reads = distinct.values().map(|publisher| self.record_of(publisher).boxed()).collect();
        let records = requests::all(reads).await;
        distinct.into_keys().zip(records).collect()
    }

    /// The record of a target that has been handed back says nothing of what runs there now.
    async fn record_of(&self, publisher: &Publisher) -> Result<Option<Record>, Finding> {
        let management = self.context.management;
        let keeper = management.managed_by(&Target::new(DEPLOY, &publisher.to_string()));
        if management.rules().is_on(DEPLOY) && keeper.is_some_and(|keeper| keeper != ManagedBy::Trueup) {
            return Ok(None);
        }
        Ok(Stored::read(self.kube, &publisher.namespace, &publisher.saas).await?.content)
    }

    fn peer_refs(&self) -> Result<BTreeMap<String, Vec<String>>, Finding> {
        let Some((history, tip)) = self.context.options.history else { return Ok(BTreeMap::new()) };
        if self.deploy.peer_switch.is_none() {
            return Ok(BTreeMap::new());
        }
        tokio::task::block_in_place(|| take_over::peer_refs(self.deploy, history, tip)).map_err(|error| {
            Code::UNREACHABLE.finding(format!("cannot read from git what qontract-reconcile has deployed: {error:#}"))
        })
    }

    /// Whether the last `ref` that qontract-reconcile has deployed is, for every entry, the one in the data.
    fn has_peer_deployed_present_refs(&self, peer_refs: &BTreeMap<String, Vec<String>>) -> bool {
        let has_same_ref = |entry: &Entry| {
            let last = peer_refs.get(&entry.key).and_then(|refs| refs.first());
            last.is_some_and(|last| last == entry.source.reference.name())
        };
        !peer_refs.is_empty() && self.deploy.entries.iter().all(has_same_ref)
    }

    /// The commits that qontract-reconcile has deployed, by entry. Only an entry with a gate has a use for them.
    fn inherited(&self, peer_refs: &BTreeMap<String, Vec<String>>) -> BTreeMap<String, Vec<Commit>> {
        let of_entry = |entry: &Entry| {
            let commits = peer_refs.get(&entry.key)?.iter().filter_map(|name| name.parse().ok());
            Some((entry.key.clone(), commits.collect()))
        };
        self.deploy.entries.iter().filter(|entry| entry.gate.is_some()).filter_map(of_entry).collect()
    }
}
