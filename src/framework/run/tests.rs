use std::sync::{
    Arc, Mutex,
    atomic::{AtomicI32, Ordering},
};

use futures::future::BoxFuture;

use super::*;
use crate::{
    catalog::{Field, Schema, View},
    framework::{Context, Deletions, Info, Plan, Reconciler, Registry, Risk, Step, TargetInfo},
    k8s::write::Permit,
    model::{Action, Finding, Verb},
    testing::edit,
};

/// Does what the names of its steps say, and logs the ones that succeed.
struct Scripted(Arc<Mutex<Vec<String>>>);

impl Reconciler for Scripted {
    type Desired = Vec<Vec<String>>;
    type Observed = ();
    type Change = String;

    fn info(&self) -> Info {
        Info::new("scripted", Schema("/script.yml"))
    }

    fn targets<'a>(&self, _: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(vec![file.name("name")?.into()])
    }

    fn desired<'a>(&self, _: &View<'a>, file: Field<'a>, name: &str) -> Result<Self::Desired, NotRunnable> {
        assert_ne!(name, "cursed");
        let groups: Vec<Vec<&str>> = file.required("groups")?;
        Ok(groups.iter().map(|group| group.iter().map(ToString::to_string).collect()).collect())
    }

    fn describe(want: &Self::Desired) -> TargetInfo {
        let findings =
            want.iter().filter(|group| group.is_empty()).map(|_| Code::INVALID_DATA.finding("refused")).collect();
        TargetInfo { findings, ..TargetInfo::with_endpoints(Vec::new()) }
    }

    async fn observe(&self, _: &Self::Desired, _: Context<'_, Self::Desired>) -> Result<(), Finding> {
        Ok(())
    }

    fn plan(want: &Self::Desired, (): &()) -> Plan<String> {
        let step = |name: &String| {
            let risk = match name.as_str() {
                "replace" | "prune" => Risk::Destructive,
                "dependent" => Risk::Dependent,
                _ => Risk::None,
            };
            Step::new(Action::new(Verb::Update, "Thing", name, Vec::new()), name.clone()).with_risk(risk)
        };
        let mut plan = Plan::default();
        plan.then(want.iter().map(|group| group.iter().map(step).collect()));
        plan.then_on_success([step(&"prune".into())]);
        plan
    }

    async fn apply(&self, _: &Self::Desired, (): &(), change: &String, _: Permit) -> Result<Vec<Finding>, Finding> {
        match change.as_str() {
            "fail" => return Err(Code::UNREACHABLE.finding("failed")),
            "panic" => panic!("tulip-9"),
            "hang" => std::future::pending().await,
            _ => self.0.lock().unwrap().push(change.clone()),
        }
        Ok(Vec::new())
    }
}

/// Lets so many writes through.
struct Countdown(AtomicI32);

impl Fence for Countdown {
    fn objection<'a>(&'a self, _: crate::framework::Proposal<'a>) -> BoxFuture<'a, Option<Finding>> {
        async { None }.boxed()
    }

    fn has_lease(&self) -> bool {
        self.0.fetch_sub(1, Ordering::Relaxed) > 0
    }
}

/// The report, and the writes that were really made.
async fn run(name: &str, groups: &str, mode: Mode<'_>) -> (Report, Vec<String>) {
    run_with(None, name, groups, mode).await
}

async fn run_with(brake: Option<&dyn Brake>, name: &str, groups: &str, mode: Mode<'_>) -> (Report, Vec<String>) {
    let mut registry = Registry::new(&Default::default());
    let writes = Arc::new(Mutex::default());
    registry.add(Scripted(Arc::clone(&writes)));
    let file = edit("script.yml", &format!("{{$schema: /script.yml, name: {name}, groups: {groups}}}"));
    let desired_state = DesiredState::empty(Arc::new(registry)).edited(vec![file]);
    let target = Target::new("scripted", name);
    let report = Run {
        desired_state: &desired_state,
        commit: None,
        mode,
        brake,
        options: Default::default(),
        timeout: Duration::from_millis(50),
    }
    .report(&target)
    .await;

    let writes = writes.lock().unwrap().clone();
    let done: Vec<_> = report.actions.iter().filter(|action| action.done).map(|action| action.name.clone()).collect();
    assert_eq!(done, writes, "the report must say exactly what was done");
    (report, writes)
}

#[tokio::test]
async fn a_plan_writes_nothing_and_an_apply_prunes_last() {
    let (report, writes) = run("t", "[[a, b], [c]]", Mode::Plan).await;
    assert_eq!((report.status, report.actions.len(), writes.len()), (Status::Planned, 4, 0));

    let (report, writes) = run("t", "[[a, b], [c]]", Mode::Apply(&Countdown(i32::MAX.into()))).await;
    assert_eq!((report.status, writes.join(" ")), (Status::Applied, "a b c prune".into()));
}

#[tokio::test]
async fn a_failure_ends_its_own_group_and_the_pruning() {
    let (report, writes) = run("t", "[[a, fail, b], [c]]", Mode::Apply(&Countdown(i32::MAX.into()))).await;
    assert_eq!((report.status, writes.join(" ")), (Status::Failed, "a c".into()));
}

#[tokio::test]
async fn after_a_refusal_pruning_is_not_even_planned() {
    let (report, writes) = run("t", "[[], [a]]", Mode::Apply(&Countdown(i32::MAX.into()))).await;
    assert_eq!((report.status, report.actions.len(), writes.join(" ")), (Status::Rejected, 1, "a".into()));
}

#[tokio::test]
async fn a_panic_or_a_time_out_fails_the_run_and_tells_what_was_done() {
    for (name, groups, code, done) in [
        ("t", "[[a, panic]]", "internal-error", "a"),
        ("t", "[[a, hang]]", "timed-out", "a"),
        ("cursed", "[]", "internal-error", ""),
    ] {
        let (report, writes) = run(name, groups, Mode::Apply(&Countdown(i32::MAX.into()))).await;
        assert_eq!((report.status, &*report.findings[0].code, &*writes.join(" ")), (Status::Failed, code, done));
        assert!(!format!("{report:?}").contains("tulip-9"));
    }
}

#[tokio::test]
async fn nothing_is_written_once_the_fence_gives_way() {
    let (report, writes) = run("t", "[[a, b], [c]]", Mode::Apply(&Countdown(1.into()))).await;
    assert_eq!((report.status, writes.join(" ")), (Status::Failed, "a".into()));
}

#[tokio::test]
async fn the_brake_counts_the_whole_plan_and_holds_back_what_depends_on_a_replacement() {
    #[derive(Default)]
    struct Holding(Mutex<Deletions>);

    impl Brake for Holding {
        fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
            *self.0.lock().unwrap() = deletions;
            async { Ok(()) }.boxed()
        }

        fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
            async { Some(Code::DELETIONS_HELD.finding("held")) }.boxed()
        }
    }

    let brake = Holding::default();
    let (report, writes) =
        run_with(Some(&brake), "t", "[[a, dependent, replace, b]]", Mode::Apply(&Countdown(i32::MAX.into()))).await;
    assert_eq!((report.status, writes.join(" ")), (Status::Held, "a b".into()));
    assert_eq!(Vec::from_iter(&brake.0.lock().unwrap().all), ["Thing/prune", "Thing/replace"]);
}

#[tokio::test]
async fn no_step_with_a_risk_follows_a_failure() {
    let (_, writes) = run("t", "[[fail], [dependent], [replace], [a]]", Mode::Apply(&Countdown(i32::MAX.into()))).await;
    assert_eq!(writes, ["a"]);
}
