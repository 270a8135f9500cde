//! Tables, and a model of a stage and a production namespace under pushes, crashes, rollbacks and outages.

use proptest::prelude::*;

use super::*;
use crate::{
    model::{Code, Order, Request, Rollback},
    reconcilers::deploy::{
        record::Edit,
        saas::{Parameter, Schedule},
    },
    testing::{seeded, with_file},
};

const WEB: &str = "web/default";
const EXTRA: &str = "extra/default";
const STAGE: &str = "prod/stage/shop";
const HOUR: i64 = 3600;

/// A commit descends from all that have a lower number.
fn commit(number: u32) -> Commit {
    format!("{number:07}{}", "a".repeat(33)).parse().unwrap()
}

fn number(commit: &Commit) -> u32 {
    commit.as_str()[..7].parse().unwrap()
}

/// Production has the entry `web`, which subscribes to stage and soaks for a day, and `extra`, which follows a branch.
fn production() -> Deploy {
    let namespace =
        |name| format!("{{$schema: /openshift/namespace-1.yml, name: {name}, cluster: {{$ref: /prod.yml}}}}");
    let cluster = "{$schema: /openshift/cluster-1.yml, name: prod, serverUrl: 'https://127.0.0.1:1', automationToken: {path: secret/t, field: t}}";
    let saas = format!(
        "$schema: /app-sre/saas-file-2.yml
name: shop
app: {{$ref: /app.yml}}
allowedSecretParameterPaths: [secret/shop]
resourceTemplates:
- name: web
  url: https://git.example.com/shop
  path: /web.yml
  targets:
  - {{namespace: {{$ref: /stage.yml}}, ref: main, promotion: {{publish: [staged]}}}}
  - {{namespace: {{$ref: /live.yml}}, ref: {}, slos: [{{$ref: /slo.yml}}], promotion: {{subscribe: [staged], soakDays: 1}}}}
- {{name: extra, url: 'https://git.example.com/shop', path: /extra.yml, targets: [{{namespace: {{$ref: /live.yml}}, ref: main}}]}}",
        commit(1)
    );
    let stage = namespace("stage");
    let live = namespace("live");
    let app = "{$schema: /app-sre/app-1.yml, name: shop}";
    let slo = "{$schema: /app-sre/slo-document-1.yml, name: web,
        namespaces: [{namespace: {$ref: /live.yml}, prometheusAccess: {url: 'https://127.0.0.1:1'}}],
        slos: [{name: up, expr: up, SLOTarget: 1, SLOParameters: {window: 1d}}]}";
    let others =
        [("prod.yml", cluster), ("stage.yml", &stage), ("live.yml", &live), ("app.yml", app), ("slo.yml", slo)];
    with_file(&saas, &others, |view, file| Deploy::read(view, file, "prod/live/shop").unwrap())
}

#[derive(Clone)]
struct World {
    deploy: Deploy,
    stage: Record,
    record: Record,
    orders: Vec<Order>,
    /// The tip of the branch that `extra` follows.
    tip: u32,
    is_stage_down: bool,
    breach: Option<String>,
    seconds: i64,
}

impl World {
    fn new() -> Self {
        let (stage, record) = Default::default();
        Self {
            deploy: production(),
            stage,
            record,
            orders: Vec::new(),
            tip: 1,
            is_stage_down: false,
            breach: None,
            seconds: 0,
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.seconds).unwrap()
    }

    /// Plays events such as `stage:2 healthy +24 ref:2 run`, and returns what each run has come to.
    fn play(&mut self, script: &str) -> Vec<String> {
        script.split_whitespace().filter_map(|event| self.happen(event)).collect()
    }

    fn happen(&mut self, event: &str) -> Option<String> {
        self.seconds += 1;
        let now = self.now();
        let (name, argument) = event.split_once(':').unwrap_or((event, ""));
        let given = || argument.parse::<u32>().unwrap();
        let web = &mut self.deploy.entries[0];
        match name {
            "stage" => {
                let row = Row::new(commit(given()), "staged".into(), now);
                self.stage = self.stage.edited(&[Edit::Deployed(WEB.into(), row, Config::of(web))]);
            }
            "healthy" => self.stage = self.stage.edited(&[Edit::Healthy(WEB.into(), now)]),
            "crash" => self.stage = self.stage.edited(&[Edit::Failing(WEB.into(), now)]),
            "down" | "up" => self.is_stage_down = name == "down",
            "ref" => web.source.reference = Reference::of_commit(&commit(given())),
            "hotfix" => web.gate.as_mut()?.hotfixes.push(commit(given()).as_str().into()),
            "hash" => web.gate.as_mut()?.channels[0].config_hash = Some(argument.into()),
            "mode" => {
                web.parameters = [("MODE".into(), Parameter::Plain(argument.into()))].into();
                web.config_hash = format!("mode-{argument}");
            }
            "breach" => self.breach = Some("an SLO is missed".into()),
            "hours" => web.gate.as_mut()?.schedule = Schedule::parse(&format!("* {argument} * * *")),
            "push" => self.tip = given(),
            "good" => self.record = self.record.edited(&[WEB, EXTRA].map(|entry| Edit::Healthy(entry.into(), now))),
            "bad" => self.record = self.record.edited(&[WEB, EXTRA].map(|entry| Edit::Failing(entry.into(), now))),
            "rollback" => self.order(Request::Rollback(Rollback {
                to: (!argument.is_empty()).then(|| commit(given()).as_str()[..7].into()),
                ..Rollback::default()
            })),
            "release" => {
                self.orders.clear();
                self.order(Request::Release);
            }
            "forget" => self.orders.clear(),
            "run" => return Some(self.run()),
            hours => self.seconds += hours.parse::<i64>().unwrap() * HOUR,
        }
        None
    }

    fn order(&mut self, request: Request) {
        self.orders.push(Order { id: self.now(), by: "ada".into(), reason: "test".into(), request });
    }

    fn evidence(&self) -> Evidence {
        let stage = if self.is_stage_down {
            Err(Code::UNREACHABLE.finding("down"))
        } else {
            Ok(Some(self.stage.clone()).filter(|record| !record.entries.is_empty()))
        };
        let wanted = self.deploy.entries[0].source.reference.commit().unwrap();
        Evidence {
            wanted: [(WEB.into(), wanted)].into(),
            publishers: [(STAGE.into(), stage)].into(),
            ..Evidence::default()
        }
    }

    fn decide(&self, mut evidence: Evidence) -> (Rollbacks, Record, Vec<Choice>) {
        let rollbacks = Rollbacks::of(&self.deploy, &self.record, &self.orders);
        let record = self.record.edited(&rollbacks.edits);
        loop {
            let deploy = &self.deploy;
            let is_ordered = rollbacks.is_ordered;
            let now = self.now();
            let decision = decide(&Situation {
                deploy,
                record: &record,
                is_ordered,
                evidence: &evidence,
                terms: Terms::default(),
                now,
            });
            if decision.questions.is_empty() {
                return (rollbacks, record, decision.choices);
            }
            for question in decision.questions {
                match question {
                    Question::Descent(descent) => {
                        let descends = number(&descent.earlier) < number(&descent.later);
                        evidence.descents.insert(descent, descends);
                    }
                    Question::Slos(entry) => evidence.breaches.extend([(entry, self.breach.clone())]),
                }
            }
        }
    }

    fn commit_of(&self, entry: &Entry) -> Commit {
        entry.reference().commit().unwrap_or(commit(self.tip))
    }

    /// Deploys what is decided. Returns each entry's release, and the codes of the findings.
    fn run(&mut self) -> String {
        let (rollbacks, mut record, choices) = self.decide(self.evidence());
        let mut words = Vec::new();
        for choice in &choices {
            let Some(entry) = &choice.entry else {
                words.push("-".into());
                continue;
            };
            let row = Row::new(self.commit_of(entry), entry.config_hash.clone(), self.now());
            let mode = entry.config_hash.strip_prefix("mode").unwrap_or_default();
            words.push(format!("{}{mode}", number(&row.commit)));
            record = record.edited(&[Edit::Deployed(entry.key.clone(), row, Config::of(entry))]);
        }
        let findings = choices.iter().flat_map(|choice| &choice.findings).chain(&rollbacks.findings);
        words.extend(findings.map(|finding| finding.code.to_string()));
        words
            .extend(choices.iter().flat_map(|choice| &choice.promotion).map(|next| format!("to:{}", number(&next.to))));
        self.orders.retain(|order| rollbacks.finished.iter().all(|finished| finished.id != order.id));
        self.record = record.trimmed().unwrap();
        words.join(" ")
    }
}

/// Commit 1 has soaked in stage, and is healthy in production.
fn settled() -> World {
    let mut world = World::new();
    assert_eq!(world.play("stage:1 healthy +24 run good"), ["1 1"]);
    world
}

#[test]
fn a_commit_passes_its_gate_only_with_unbroken_healthy_time() {
    assert_eq!(World::new().play("run"), ["- 1 gate-unknown"]);
    for (script, expected) in [
        ("stage:2 ref:2", "1 1 not-promoted"),
        ("stage:2 healthy +23 ref:2", "1 1 soaking"),
        ("stage:2 healthy +24", "1 1 to:2"),
        ("stage:2 healthy +24 ref:2", "2 1"),
        ("stage:2 healthy +24 crash ref:2", "1 1 not-promoted"),
        ("stage:2 healthy +20 crash healthy +20 ref:2", "1 1 soaking"),
        ("stage:2 healthy +1 stage:3 +48 ref:2", "1 1 soaking"),
        ("stage:2 healthy +25 stage:3 crash ref:2", "2 1"),
        ("stage:2 healthy +24 down ref:2 push:2", "1 2 gate-unknown"),
        ("down hotfix:2 ref:2", "2 1"),
        ("stage:2 ref:2 mode:new", "1 1 not-promoted"),
        ("stage:2 healthy +24 hash:peers ref:2", "2 1 unknown-config-hash"),
        ("stage:2 healthy +24 hotfix:3 ref:3 run", "3 1"),
        ("stage:2 healthy +24 ref:2 run ref:1 down", "1 1"),
        ("breach", "1 1"),
        ("stage:2 healthy +24 breach", "1 1"),
        ("stage:2 healthy +24 breach ref:2 push:2", "1 2 slo-not-met"),
        ("breach mode:new", "1 1 slo-not-met"),
        ("breach hotfix:2 ref:2", "2 1"),
        ("stage:2 healthy +24 ref:2 run breach ref:1", "1 1"),
        ("stage:2 healthy +24 hours:9", "1 1"),
        ("stage:2 healthy +33 hours:9", "1 1 to:2"),
        ("stage:2 healthy +24 hours:9 ref:2", "2 1"),
    ] {
        assert_eq!(settled().play(&format!("{script} run")).last().unwrap(), expected, "{script}");
    }
}

#[test]
fn a_rollback_restores_the_last_healthy_release_of_the_entry_that_is_to_blame() {
    for (script, expected) in [
        ("rollback", "1 1 no-rollback"),
        ("push:2 run rollback", "1 1 rolled-back"),
        ("push:2 run good push:3 run bad rollback", "1 2 rolled-back"),
        ("push:2 run push:3 run rollback", "1 1 rolled-back"),
        ("mode:wrong run bad rollback", "1 1 rolled-back"),
        ("mode:wrong run bad rollback run good mode:right", "1-right 1 rollback-ended"),
        ("push:2 run rollback run good push:3", "1 1 rolled-back"),
        ("push:2 run rollback run good mode:new", "1-new 1 rolled-back"),
        ("push:2 run mode:new rollback", "1 1 rolled-back"),
        ("push:2 run rollback run good release", "1 2"),
        ("push:2 run rollback run good forget", "1 - rolled-back"),
        ("push:2 run good push:3 run rollback run rollback", "1 2 rolled-back"),
        ("push:2 run good push:3 run rollback run good rollback", "1 1 rolled-back"),
        ("push:2 run good push:3 run good rollback:1", "1 1 rolled-back"),
        ("push:2 run good push:3 run good push:2 run good rollback run good rollback", "1 1 rolled-back"),
        ("push:2 run rollback:7", "1 2 no-rollback"),
        ("hotfix:2 ref:2 run bad down rollback run good ref:3", "1 1 gate-unknown rollback-ended"),
    ] {
        assert_eq!(settled().play(&format!("{script} run")).last().unwrap(), expected, "{script}");
    }
}

fn any_event() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => "run",
        3 => "(stage|ref|push):[1-4]",
        3 => "healthy|good",
        2 => "\\+(1|13|25)",
        2 => "crash|bad|down|up|mode:[ab]",
        1 => "rollback|rollback|release",
    ]
}

/// The model's own account of stage, which shares no code with the gate.
#[derive(Default)]
struct Truth {
    running: u32,
    healthy_since: Option<i64>,
    /// How long each commit had been healthy when it was last replaced.
    earned: BTreeMap<u32, i64>,
}

impl Truth {
    fn note(&mut self, event: &str, now: i64) {
        match event.split_once(':').unwrap_or((event, "")) {
            ("stage", next) if next != self.running.to_string() => {
                self.earned.insert(self.running, self.soak(self.running, now));
                (self.running, self.healthy_since) = (next.parse().unwrap(), None);
            }
            ("healthy", _) => self.healthy_since = self.healthy_since.or(Some(now)),
            ("crash", _) => self.healthy_since = None,
            _ => {}
        }
    }

    fn soak(&self, commit: u32, now: i64) -> i64 {
        if commit == self.running {
            self.healthy_since.map_or(0, |since| now - since)
        } else {
            self.earned.get(&commit).copied().unwrap_or(0)
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn nothing_passes_unearned_or_returns_unasked_and_a_rollback_needs_nothing_else(
        events in prop::collection::vec(any_event(), 1..60),
    ) {
        let mut world = settled();
        let mut truth = Truth { running: 1, healthy_since: Some(2), ..Truth::default() };
        let mut has_run = BTreeSet::from([1]);
        // For each entry, the release that it is held at since a rollback.
        let mut held = BTreeMap::<&str, (Commit, String)>::new();
        for event in &events {
            let data = |world: &World| (world.deploy.entries[0].source.reference.clone(), world.deploy.entries[0].config_hash.clone());
            let before = data(&world);
            if event == "run" {
                let rendered = |evidence| {
                    let choices = world.decide(evidence).2.into_iter();
                    Vec::from_iter(choices.filter(|choice| choice.basis == Basis::Rollback).map(|choice| choice.entry))
                };
                prop_assert_eq!(rendered(world.evidence()), rendered(Evidence::default()));
            }
            let is_new_order = event == "rollback";
            world.happen(event);
            truth.note(event, world.seconds);
            held.retain(|entry, _| !(is_new_order || event == "release" || *entry == WEB && before != data(&world)));
            if event != "run" {
                continue;
            }
            let running = number(&world.record.newest(WEB).unwrap().commit);
            prop_assert!(!has_run.insert(running) || truth.soak(running, world.seconds) >= 24 * HOUR, "{running} is unearned");
            for entry in [WEB, EXTRA] {
                let row = world.record.newest(entry).unwrap();
                let release = (row.commit.clone(), row.config_hash.clone());
                if world.record.pin(entry).is_some() {
                    held.entry(entry).or_insert(release.clone());
                }
                prop_assert!(held.get(entry).is_none_or(|pinned| *pinned == release), "{entry} has left its rollback");
            }
        }
    }
}
