//! One change on its way through an app's namespaces. Later releases read it, so fields are only ever added.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    cause::{Basis, Cause, SKEW},
    member::{Member, MemberState, Observation},
    news::{Turn, WaveNews},
    order::{Phase, Rank, next_wave},
    staging::{Disrupted, LastChange},
};
use crate::model::{Owner, Target};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub owner: Owner,
    pub cause: Cause,
    pub opened: Timestamp,
    /// When the oldest of the rollouts that it has overtaken was opened.
    pub since: Timestamp,
    pub bake: Duration,
    /// The targets, in the order in which they get the change.
    pub members: Vec<Member>,
    /// The number of the present wave, which counts from 1.
    pub wave: u32,
    /// The last wave that bots were told of.
    pub told_wave: u32,
    pub halt: Option<Halt>,
    pub proceeded_by: Option<String>,
    /// When the members that it waits for were last woken.
    pub nudged: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub at: Timestamp,
    pub failed: Target,
    pub reason: String,
    /// The target has not failed with the change, but was rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_by_rollback: bool,
}

/// A change that no rollout accounts for yet.
pub struct NewChange {
    pub cause: Cause,
    /// The app's targets that it may affect.
    pub audience: Vec<(Target, Rank)>,
    pub owner: Owner,
    pub bake: Duration,
}

/// What has come of [`Rollout::advance`].
#[derive(Default)]
pub struct Advance {
    pub news: Vec<WaveNews>,
    /// The members that may now write.
    pub let_in: Vec<Target>,
    pub is_over: bool,
}

impl Rollout {
    pub(super) fn open(change: &NewChange, overtaken: Vec<Self>, now: Timestamp) -> Self {
        let since = overtaken.iter().map(|rollout| rollout.since).fold(now, Timestamp::min);
        let earlier = overtaken.into_iter().flat_map(|rollout| rollout.members);
        let new = change.audience.iter().map(|(target, rank)| Member::new(target.clone(), *rank));
        let mut known = BTreeSet::new();
        let mut members = Vec::from_iter(earlier.chain(new).filter(|member| known.insert(member.target.clone())));
        // The members of the overtaken rollouts start at the first wave too.
        for member in &mut members {
            member.wave = None;
            member.standing = MemberState::Unseen;
        }
        members.sort_by_cached_key(|member| {
            (member.rank, member.target.namespace_path().to_owned(), member.target.clone())
        });
        let mut rollout = Self {
            owner: change.owner.clone(),
            cause: change.cause.clone(),
            opened: now,
            since,
            bake: change.bake,
            members,
            wave: 1,
            told_wave: 0,
            halt: None,
            proceeded_by: None,
            nudged: now,
        };
        rollout.let_next_wave_in();
        rollout
    }

    pub fn member(&self, target: &Target) -> Option<&Member> {
        self.members.iter().find(|member| member.target == *target)
    }

    pub(super) fn is_overtaken_by(&self, cause: &Cause, audience: &[Target]) -> bool {
        let audience = BTreeSet::from_iter(audience);
        self.cause.has_source_of(cause) && self.members.iter().any(|member| audience.contains(&member.target))
    }

    /// A halt also stops the members of the present wave that have not written yet.
    pub(super) fn admits(&self, target: &Target) -> bool {
        let may_write = |member: &Member| member.is_let_in() && (self.halt.is_none() || member.is_reached());
        self.proceeded_by.is_some() || self.member(target).is_some_and(may_write)
    }

    pub(super) fn let_in_at_once(&mut self, target: &Target) {
        if let Some(member) = self.members.iter_mut().find(|member| member.target == *target) {
            member.wave.get_or_insert(self.wave);
        }
    }

    pub(super) fn proceed(&mut self, by: &str) -> WaveNews {
        let news = WaveNews { by: Some(by.into()), ..self.news(Turn::Proceeded) };
        self.proceeded_by = Some(by.into());
        self.halt = None;
        news
    }

    /// Whether this change, or one that it has overtaken, is what replaced a target's pods.
    pub fn has_caused(&self, disrupted: &Disrupted) -> bool {
        disrupted.basis.shows(&self.cause) || self.has_begun_by(disrupted.at)
    }

    /// Whether this rollout has brought `change`, the last one that was written to `target`, with or without new pods.
    /// A namespace that still waits for the rollout has had some other change.
    pub fn has_brought(&self, target: &Target, change: &LastChange) -> bool {
        let has_had_its_turn = |member: &Member| match member.standing {
            MemberState::Waiting => false,
            MemberState::Unseen => member.is_let_in() || self.proceeded_by.is_some(),
            _ => true,
        };
        self.member(target).is_some_and(has_had_its_turn) && self.is_origin_of(change)
    }

    fn has_overtaken_others(&self) -> bool {
        self.since < self.opened
    }

    fn is_origin_of(&self, change: &LastChange) -> bool {
        match &self.cause {
            Cause::Data { head, .. } if !self.has_overtaken_others() => change.heads.1 >= *head,
            Cause::Vault { path, .. } => change.undo.vault.contains_key(path) && self.has_begun_by(change.at),
            _ => self.has_begun_by(change.at),
        }
    }

    /// Takes back the failures that are the doing of a newer change, in namespaces that were healthy with this one.
    pub fn leave_to_newer(&self, others: &[Self], seen: &mut [Observation]) {
        let newer = Vec::from_iter(others.iter().filter(|other| other.opened > self.opened));
        let has_newer = |member: &Member| newer.iter().any(|other| other.has_entered(member.target.namespace_path()));
        for (member, seen) in self.members.iter().zip(seen) {
            if matches!(seen, Observation::Failing(_)) && member.healthy_since.is_some() && has_newer(member) {
                *seen = Observation::RollingOut { changed_at: Timestamp::UNIX_EPOCH };
            }
        }
    }

    /// Whether the change has been let into `namespace`, and affects it.
    fn has_entered(&self, namespace: &str) -> bool {
        let mut there = self.members.iter().filter(|member| member.target.namespace_path() == namespace);
        there.any(|member| member.is_let_in() && member.standing != MemberState::Skipped)
    }

    pub fn has_begun_by(&self, time: Timestamp) -> bool {
        self.since.duration_since(time) <= SKEW
    }

    /// Whether a target that began to be rejected on the basis `trouble` was in trouble before this change.
    pub fn is_younger_than(&self, trouble: &Basis) -> bool {
        let goes_by_time = !self.cause.is_exact() || self.has_overtaken_others();
        let may_be_ours = trouble.shows(&self.cause) || (goes_by_time && self.has_begun_by(trouble.at));
        self.cause != Cause::Unknown && !may_be_ours
    }

    /// Takes in what is seen of the members, and halts, resumes or begins the next wave. `seen` has one observation for
    /// each member. `is_mended` says that the namespace which has halted the change has had another change since.
    pub fn advance(&mut self, seen: &[Observation], is_mended: bool, now: Timestamp) -> Advance {
        for (member, seen) in self.members.iter_mut().zip(seen) {
            member.observe(seen, now);
        }
        let mut advance = Advance::default();
        let failure = self.first_failure(seen, now);
        let may_resume = is_mended && failure.is_none() && self.members.iter().any(Member::is_pending);
        if self.halt.is_some() && may_resume {
            self.halt = None;
            advance.news.push(self.news(Turn::Resumed));
            advance.let_in = self.admitted_and_waiting();
        }
        // A change that fails once the rollback is released is halted anew, for that reason.
        if failure.as_ref().is_some_and(|failure| !failure.is_by_rollback) {
            self.halt.take_if(|halt| halt.is_by_rollback);
        }
        if self.proceeded_by.is_some() {
            advance.is_over = !self.members.iter().any(Member::is_pending);
        } else if self.halt.is_some() {
            let needs_it = |member: &Member| member.is_pending() || member.standing == MemberState::Failing;
            advance.is_over = !self.members.iter().any(needs_it);
        } else if let Some(halt) = failure {
            advance.news.extend(self.news_of_wave());
            let failed = Some(halt.failed.namespace_path().into());
            let reason = Some(halt.reason.clone());
            advance.news.push(WaveNews { failed, reason, ..self.news(Turn::Halted) });
            self.halt = Some(halt);
        } else {
            self.begin_due_waves(&mut advance, now);
        }
        if advance.is_over && self.told_wave > 0 {
            advance.news.push(self.news(Turn::Ended));
        }
        advance
    }

    fn begin_due_waves(&mut self, advance: &mut Advance, now: Timestamp) {
        loop {
            advance.news.extend(self.news_of_wave());
            if !self.members.iter().all(|member| self.is_settled(member, now)) {
                return;
            }
            // A wave in which nobody was affected is not counted.
            let wave = self.wave;
            self.wave = self.told_wave + 1;
            let let_in = self.let_next_wave_in();
            if let_in.is_empty() {
                self.wave = wave;
                advance.is_over = true;
                return;
            }
            advance.let_in.extend(let_in);
        }
    }

    fn first_failure(&self, seen: &[Observation], now: Timestamp) -> Option<Halt> {
        let mut let_in = self.members.iter().zip(seen).filter(|(member, _)| member.is_let_in());
        let_in.find_map(|(member, seen)| {
            let reason = match seen {
                Observation::Failing(reason) => reason.clone(),
                Observation::RolledBack => "a rollback holds it at an earlier release".into(),
                _ => return None,
            };
            let is_by_rollback = *seen == Observation::RolledBack;
            Some(Halt { at: now, failed: member.target.clone(), reason, is_by_rollback })
        })
    }

    /// Whether the member does not hold up the next wave.
    fn is_settled(&self, member: &Member, now: Timestamp) -> bool {
        if !member.is_let_in() {
            // If it were let in now, it would write on its return, before an earlier wave is seen again.
            return !member.is_briefly_unreachable();
        }
        let is_baked = self.baked_at(member).is_some_and(|baked_at| baked_at <= now);
        match member.standing {
            MemberState::Skipped => true,
            MemberState::Healthy => is_baked,
            // A member of an earlier wave that scales up has proved the change already.
            MemberState::RollingOut => is_baked && member.wave < Some(self.wave),
            MemberState::Unseen | MemberState::Waiting | MemberState::Failing | MemberState::RolledBack => false,
        }
    }

    fn baked_at(&self, member: &Member) -> Option<Timestamp> {
        member.healthy_since?.checked_add(self.bake).ok()
    }

    /// Returns when the present wave will have baked, if nothing changes.
    pub fn due(&self) -> Option<Timestamp> {
        self.members.iter().filter(|member| member.is_let_in()).filter_map(|member| self.baked_at(member)).max()
    }

    /// Lets the next wave in, and returns its targets, which now have to run.
    fn let_next_wave_in(&mut self) -> Vec<Target> {
        // Without a history, a healthy namespace may never have had the change.
        let proves = |member: &&Member| {
            let has_baked = member.is_let_in() && member.healthy_since.is_some();
            has_baked && member.rank.phase == Phase::Prod && self.cause != Cause::Unknown
        };
        let proven = namespaces(self.members.iter().filter(proves)).len();
        let candidates =
            self.members.iter().filter(|member| !member.is_let_in() && member.standing != MemberState::Skipped);
        let wave = next_wave(candidates.map(|member| (member.target.namespace_path(), member.rank)), proven);
        let wave = BTreeSet::from_iter(wave.into_iter().map(String::from));
        let mut let_in = Vec::new();
        for member in &mut self.members {
            if !member.is_let_in() && wave.contains(member.target.namespace_path()) {
                member.wave = Some(self.wave);
                let_in.push(member.target.clone());
            }
        }
        let_in
    }

    /// The members whose reports tell of the rollout. An unseen one counts, since a run of it may be about to report.
    pub fn pending_targets(&self) -> impl Iterator<Item = Target> {
        self.members.iter().filter(|member| member.is_pending()).map(|member| member.target.clone())
    }

    fn admitted_and_waiting(&self) -> Vec<Target> {
        let admitted = self.members.iter().filter(|member| member.is_pending() && self.admits(&member.target));
        admitted.map(|member| member.target.clone()).collect()
    }

    /// The members to wake, in case a wake-up was lost or the change is not for them.
    pub fn nudge(&mut self, now: Timestamp) -> Vec<Target> {
        let age = self.nudged.duration_since(self.opened);
        let patience = age.clamp(SKEW + SignedDuration::from_secs(1), SignedDuration::from_mins(1));
        if now.duration_since(self.nudged) < patience {
            return Vec::new();
        }
        self.nudged = now;
        let is_admitted = |member: &Member| self.proceeded_by.is_some() || (member.is_let_in() && self.halt.is_none());
        let is_awaited = |member: &&Member| match member.standing {
            MemberState::Unseen => is_admitted(member) || self.halt.is_some(),
            MemberState::Waiting => is_admitted(member),
            _ => false,
        };
        self.members.iter().filter(is_awaited).map(|member| member.target.clone()).collect()
    }

    /// Bots are told of a wave once, when one of its members first turns out to be affected.
    fn news_of_wave(&mut self) -> Option<WaveNews> {
        let is_affected = |member: &Member| member.is_reached() || member.standing == MemberState::Waiting;
        let has_begun = self.members.iter().any(|member| member.wave == Some(self.wave) && is_affected(member));
        if !has_begun || self.told_wave >= self.wave {
            return None;
        }
        self.told_wave = self.wave;
        Some(self.news(Turn::Wave))
    }

    fn news(&self, turn: Turn) -> WaveNews {
        let owned = |names: Vec<&str>| names.into_iter().map(String::from).collect();
        WaveNews {
            owner: self.owner.clone(),
            turn,
            change: self.cause.clone(),
            opened: self.opened,
            wave: self.wave,
            namespaces: owned(self.present_wave()),
            spared: owned(self.unreached()),
            failed: None,
            reason: None,
            by: None,
        }
    }

    pub(super) fn present_wave(&self) -> Vec<&str> {
        let is_in_it = |member: &&Member| member.wave == Some(self.wave) && member.standing != MemberState::Skipped;
        namespaces(self.members.iter().filter(is_in_it))
    }

    /// The namespaces that wait for a later wave, or that a halt has spared.
    pub fn unreached(&self) -> Vec<&str> {
        let is_spared = |member: &&Member| member.is_pending() && (!member.is_let_in() || self.halt.is_some());
        namespaces(self.members.iter().filter(is_spared))
    }

    /// Whether nothing is left to wait for in this member but its bake.
    pub fn has_arrived_at(&self, member: &Member) -> bool {
        match member.standing {
            MemberState::Unseen | MemberState::Waiting | MemberState::RollingOut => false,
            MemberState::Failing | MemberState::RolledBack => self.proceeded_by.is_some(),
            MemberState::Healthy | MemberState::Skipped => true,
        }
    }
}

/// Returns the members' namespaces in order. Each comes once, since the members of a namespace stand together.
fn namespaces<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(members.map(|member| member.target.namespace_path()));
    names.dedup();
    names
}
