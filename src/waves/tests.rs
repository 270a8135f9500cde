use std::{collections::BTreeMap, time::Duration};

use jiff::SignedDuration;
use proptest::prelude::*;

use super::*;
use crate::{model::Owner, testing::seeded};

const BAKE: Duration = Duration::from_secs(60);

/// The first letter of a namespace's name is its phase.
fn audience(names: &str) -> Vec<(Target, Rank)> {
    let seat = |name: &str| {
        let phase = match &name[..1] {
            "d" => Phase::Dev,
            "s" => Phase::Stage,
            _ => Phase::Prod,
        };
        (target(name), Rank::new(phase, None, 0))
    };
    names.split(' ').map(seat).collect()
}

fn target(name: &str) -> Target {
    Target::new("deploy", &format!("{name}/shop/web"))
}

fn name(target: &Target) -> &str {
    target.name.split('/').next().unwrap()
}

fn push(head: u64) -> Cause {
    Cause::Data { head, commit: "a".repeat(40).parse().unwrap() }
}

fn change(cause: Cause, names: &str) -> NewChange {
    NewChange {
        cause,
        audience: audience(names),
        owner: Owner { app: "shop".into(), slack_channel: None, hears_of_deploys: false },
        bake: BAKE,
    }
}

fn told(waves: Vec<Vec<Target>>) -> String {
    Vec::from_iter(waves.iter().map(|wave| Vec::from_iter(wave.iter().map(name)).join(" "))).join(" | ")
}

#[test]
fn dev_and_stage_go_whole_and_production_grows_fourfold() {
    assert_eq!(told(in_waves(audience("p2 s2 p1 d1 s1 d2 p3"))), "d1 d2 | s1 s2 | p1 | p2 p3");
    let many = Vec::from_iter((100..300).map(|number| format!("p{number}"))).join(" ");
    assert_eq!(Vec::from_iter(in_waves(audience(&many)).iter().map(Vec::len)), [1, 4, 20, 100, 75]);
}

#[test]
fn the_promotion_chain_comes_before_the_name_and_a_teams_order_before_both() {
    let ranked = |seats: &[(&str, Phase, Option<usize>, usize)]| {
        let seat =
            |(name, phase, position, depth): &(&str, _, _, _)| (target(name), Rank::new(*phase, *position, *depth));
        told(in_waves(seats.iter().map(seat).collect()))
    };
    use Phase::{Prod, Stage};
    assert_eq!(ranked(&[("a", Prod, None, 1), ("canary", Prod, None, 0)]), "canary | a");
    let own = [
        ("a", Prod, None, 0),
        ("b", Prod, Some(1), 0),
        ("c", Prod, Some(0), 1),
        ("d", Prod, Some(0), 0),
        ("s", Stage, None, 0),
    ];
    assert_eq!(ranked(&own), "s | d c | b | a");
}

/// One app whose members write as soon as they are let in.
struct Fleet {
    waves: Waves,
    seen: BTreeMap<String, Observation>,
    now: Timestamp,
    is_mended: bool,
    news: Vec<Turn>,
}

impl Fleet {
    fn new(names: &str) -> Self {
        let seen = names.split(' ').map(|name| (name.into(), Observation::Waiting)).collect();
        let mut fleet =
            Self { waves: Waves::default(), seen, now: Timestamp::UNIX_EPOCH, is_mended: false, news: Vec::new() };
        fleet.waves.open(change(push(1), names), fleet.now);
        fleet
    }

    /// A step is `+SECONDS`, `NAME:STATE`, or a word.
    fn step(&mut self, step: &str) {
        match step.split_once(':') {
            Some((name, state)) => {
                let changed_at = match self.seen[name] {
                    Observation::RollingOut { changed_at } | Observation::Healthy { changed_at } => changed_at,
                    _ => self.now,
                };
                let seen = match state {
                    "ok" => Observation::Healthy { changed_at },
                    "busy" => Observation::RollingOut { changed_at },
                    "bad" => Observation::Failing("it crashes".into()),
                    "skip" => Observation::Skipped,
                    "away" => Observation::Unreachable { is_cluster_down: false },
                    "undone" => Observation::RolledBack,
                    "unseen" => Observation::Unseen,
                    _ => Observation::Waiting,
                };
                self.seen.insert(name.into(), seen);
            }
            None if step == "mend" => self.is_mended = true,
            None if step == "proceed" => {
                self.waves.proceed("on-call");
            }
            None if step == "push" => {
                self.waves.open(change(push(2), &Vec::from_iter(self.seen.keys().cloned()).join(" ")), self.now);
                self.seen.values_mut().for_each(|seen| *seen = Observation::Waiting);
            }
            None => self.now += SignedDuration::from_secs(step.parse().unwrap()),
        }
        self.waves.rollouts.retain_mut(|rollout| {
            let seen = Vec::from_iter(rollout.members.iter().map(|member| self.seen[name(&member.target)].clone()));
            let advance = rollout.advance(&seen, self.is_mended, self.now);
            self.news.extend(advance.news.iter().map(|news| news.turn));
            !advance.is_over
        });
        for (name, seen) in &mut self.seen {
            if *seen == Observation::Waiting && self.waves.holding_back(&[push(1)], &target(name)).is_empty() {
                *seen = Observation::RollingOut { changed_at: self.now };
            }
        }
    }

    fn waiting(&self) -> String {
        let waiting = self.seen.iter().filter(|(_, seen)| **seen == Observation::Waiting);
        Vec::from_iter(waiting.map(|(name, _)| &**name)).join(" ")
    }
}

#[test]
fn a_halt_says_whether_the_change_has_failed_or_a_rollback_keeps_it_out() {
    for (steps, is_by_rollback, halts) in [
        ("s:undone", true, 1),
        ("s:bad s:undone", false, 1),
        ("s:undone s:busy", true, 1),
        ("s:undone s:bad", false, 2),
    ] {
        let mut fleet = Fleet::new("s p1");
        ["+0"].into_iter().chain(steps.split(' ')).for_each(|step| fleet.step(step));
        assert_eq!(fleet.waves.rollouts[0].halt.as_ref().unwrap().is_by_rollback, is_by_rollback, "{steps}");
        assert_eq!(fleet.news.iter().filter(|turn| **turn == Turn::Halted).count(), halts, "{steps}");
    }
}

#[test]
fn a_member_that_has_not_reported_by_the_halt_is_told_of_it_too() {
    let mut fleet = Fleet::new("s p1 p2");
    ["+0", "p2:unseen", "s:bad"].into_iter().for_each(|step| fleet.step(step));
    assert!(fleet.waves.rollouts[0].halt.is_some());
    assert_eq!(told(vec![fleet.waves.rollouts[0].pending_targets().collect()]), "p1 p2");
}

#[test]
fn a_namespace_that_is_out_of_reach_is_not_let_in() {
    let mut fleet = Fleet::new("s p1 p2");
    ["+0", "s:away", "+2", "p1:away", "+3"].into_iter().for_each(|step| fleet.step(step));
    assert!(!fleet.waves.rollouts[0].admits(&target("p1")));
    fleet.step("+2");
    assert_eq!(["p1", "p2"].map(|name| fleet.waves.rollouts[0].admits(&target(name))), [false, true]);
}

#[test]
fn each_rule_decides_who_still_waits() {
    for (steps, waiting) in [
        ("+999", "p1 p2 p3"),
        ("s:ok +59", "p1 p2 p3"),
        ("s:ok +60", "p2 p3"),
        ("s:ok +60 p1:ok +60", ""),
        // A scale-up does not start the bake again, though the wave ends only once it is over.
        ("s:ok +30 s:busy +40", "p1 p2 p3"),
        ("s:ok +30 s:busy +40 s:ok", "p2 p3"),
        ("s:ok +60 p1:ok s:busy +60", ""),
        // A halt outlasts a recovery, unless another change has brought that.
        ("s:bad s:ok +999", "p1 p2 p3"),
        ("s:bad mend s:ok +59", "p1 p2 p3"),
        ("s:bad mend s:ok +60", "p2 p3"),
        ("s:ok +60 p1:ok s:bad +60", "p2 p3"),
        ("s:ok s:undone +999", "p1 p2 p3"),
        ("s:bad proceed", ""),
        // A newer change starts at the first wave.
        ("s:bad push", "p1 p2 p3"),
        ("s:ok +60 p1:bad push s:ok +60", "p2 p3"),
        // Who is skipped holds up nobody, and production still starts with one.
        ("s:skip", "p2 p3"),
        ("s:skip p1:skip", "p3"),
        ("s:away +4", "p1 p2 p3"),
        ("s:away +5", "p2 p3"),
        ("s:unseen +999", "p1 p2 p3"),
    ] {
        let mut fleet = Fleet::new("s p1 p2 p3");
        ["+0"].into_iter().chain(steps.split(' ')).for_each(|step| fleet.step(step));
        assert_eq!(fleet.waiting(), waiting, "{steps}");
    }
}

#[test]
fn bots_hear_each_wave_and_each_halt_once_and_then_the_end() {
    use Turn::{Ended, Halted, Wave};
    for (steps, news) in [
        ("s:ok +60 p1:ok +60", &[Wave, Wave, Ended][..]),
        ("s:bad +1 +1 s:undone", &[Wave, Halted]),
        ("s:bad s:undone p1:skip", &[Wave, Halted, Ended]),
    ] {
        let mut fleet = Fleet::new("s p1");
        ["+0"].into_iter().chain(steps.split(' ')).for_each(|step| fleet.step(step));
        assert_eq!(fleet.news, news, "{steps}");
    }
}

#[test]
fn a_change_to_one_namespace_needs_waves_only_if_it_would_bring_an_earlier_one_along() {
    let rotation = Cause::Vault { path: "secret/shop".into(), version: 2 };
    let waves = Fleet::new("s p1").waves;
    assert!(waves.are_needed(&push(2), &[target("p1")]));
    assert!(!waves.are_needed(&push(2), &[target("p9")]));
    assert!(!waves.are_needed(&rotation, &[target("p1"), Target::new("secret-sync", "p1/shop")]));
    assert!(waves.are_needed(&rotation, &[target("p1"), target("s")]));
}

#[test]
fn whatever_happens_nobody_is_let_in_before_its_turn_and_a_good_change_ends_everywhere() {
    const NAMES: [&str; 9] = ["d", "s1", "s2", "p1", "p2", "p3", "p4", "p5", "p6"];
    let steps = prop::collection::vec((0..NAMES.len(), 0..20u8), 0..80);
    proptest!(seeded(256), |(steps in steps)| {
        let mut fleet = Fleet::new(&NAMES.join(" "));
        let mut healthy_since = BTreeMap::new();
        let mut has_failed = false;
        for (position, what) in steps {
            let member = NAMES[position];
            let before = fleet.waiting();
            let step = match what {
                _ if fleet.seen[member] == Observation::Waiting => "+31".into(),
                0 => format!("{member}:bad"),
                1..4 => format!("{member}:busy"),
                _ => format!("{member}:ok"),
            };
            has_failed |= step.ends_with("bad") && !fleet.waves.rollouts.is_empty();
            if step.ends_with("ok") {
                healthy_since.entry(member).or_insert(fleet.now);
            }
            fleet.step(&step);
            let after = fleet.waiting();
            for new in before.split_whitespace().filter(|name| *name != "d" && !after.contains(name)) {
                let earlier = match new { "s1" | "s2" => 1, "p1" => 3, "p6" => 8, _ => 4 };
                let is_baked = |name| healthy_since.get(name).is_some_and(|since| *since + BAKE <= fleet.now);
                prop_assert!(!has_failed && NAMES[..earlier].iter().all(is_baked), "{new} came early");
            }
        }
        for _ in 0..8 {
            let reached = Vec::from_iter(NAMES.iter().filter(|name| fleet.seen[**name] != Observation::Waiting));
            reached.iter().for_each(|name| fleet.step(&format!("{name}:ok")));
            fleet.step("+60");
        }
        prop_assert!(has_failed || fleet.waves.rollouts.is_empty() && fleet.waiting().is_empty());
    });
}
