//! The deletion brake of one `apply`. A first pass takes the steps that have no risk, and counts. A second one takes the rest.

use std::{collections::BTreeSet, sync::OnceLock};

use futures::{FutureExt, future::BoxFuture};

use crate::{
    framework::{Brake, Deletions},
    model::{Code, Finding, Report, Target},
};

/// Lets only `allowed` through, and notes what it has kept back.
#[derive(Default)]
struct Gate {
    allowed: BTreeSet<String>,
    planned: OnceLock<Deletions>,
    kept_back: OnceLock<Deletions>,
}

impl Brake for Gate {
    fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
        self.planned.get_or_init(|| deletions);
        async { Ok(()) }.boxed()
    }

    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
        let excess = self.planned.get().filter(|planned| !planned.all.is_subset(&self.allowed));
        let finding = excess.map(|planned| {
            self.kept_back.get_or_init(|| planned.clone());
            Code::DELETIONS_HELD.finding("more is to be deleted than was counted").help("run `apply` again")
        });
        async { finding }.boxed()
    }
}

/// A target after the first pass.
pub struct Counted {
    pub report: Report,
    /// Those that were kept back.
    pub deletions: Deletions,
    /// All that its plan has.
    planned: BTreeSet<String>,
}

impl Counted {
    pub async fn of(run: impl AsyncFn(&dyn Brake) -> Report) -> Self {
        let gate = Gate::default();
        let report = run(&gate).await;
        let planned = gate.planned.into_inner().unwrap_or_default().all;
        Self { report, deletions: gate.kept_back.into_inner().unwrap_or_default(), planned }
    }

    /// Adds its deletions to those of the other targets.
    pub fn add_to(&self, total: &mut BTreeSet<(Option<Target>, String)>) {
        let own = |deletion: &String| (!Deletions::is_shared(deletion)).then(|| self.report.target.clone());
        total.extend(self.planned.iter().map(|deletion| (own(deletion), deletion.clone())));
    }

    /// The report of both passes. `total` is the number of deletions over all targets.
    pub async fn finish(self, run: impl AsyncFn(&dyn Brake) -> Report, total: usize, limit: usize) -> Report {
        let Self { report: mut first, deletions, .. } = self;
        first.findings.retain(|finding| !Code::DELETIONS_HELD.is_of(finding));
        let why = match deletions.with_data.first() {
            Some(object) => {
                Some(format!("deleting {object} always needs an approval, so nothing of this target is deleted"))
            }
            None => (total > limit).then(|| {
                format!("this run would delete {total} live things, which is more than {limit}, so it deletes none")
            }),
        };
        if let Some(why) = why {
            let finding = Code::DELETIONS_HELD.finding(why);
            first.findings.push(finding.help("if that is meant, pass --approve-deletions"));
            return first;
        }
        first.findings.retain(|finding| !Code::ACCESS_LINGERS.is_of(finding));
        joined(first, run(&Gate { allowed: deletions.all, ..Gate::default() }).await)
    }
}

/// One report for two runs of a target.
pub fn joined(mut first: Report, second: Report) -> Report {
    let actions = first.actions.into_iter().filter(|action| action.done).chain(second.actions).collect();
    first.findings.retain(|finding| !second.findings.contains(finding));
    let both = Report::new(first.target, first.commit, false, actions, [first.findings, second.findings].concat());
    Report { owner: first.owner, cluster: first.cluster, facts: second.facts, shadowed: first.shadowed, ..both }
}
