//! The deletion brake of one `apply`. The first pass takes the steps that have no risk, and counts the deletions. The
//! second pass takes the rest.

use std::{collections::BTreeSet, sync::OnceLock};

use futures::{FutureExt, future::BoxFuture};

use crate::{
    framework::{Brake, Deletions},
    model::{Code, Finding, Report, Target},
};

/// A brake that lets only the `allowed` deletions through, and notes what it has kept back.
#[derive(Default)]
struct CountingBrake {
    allowed: BTreeSet<String>,
    planned: OnceLock<Deletions>,
    kept_back: OnceLock<Deletions>,
}

impl Brake for CountingBrake {
    fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
        self.planned.get_or_init(|| deletions);
        async { Ok(()) }.boxed()
    }

    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
        let mut finding = None;
        if let Some(planned) = self.planned.get()
            && !planned.all.is_subset(&self.allowed)
        {
            self.kept_back.get_or_init(|| planned.clone());
            let held = Code::DELETIONS_HELD.finding("more is to be deleted than was counted");
            finding = Some(held.help("run `apply` again"));
        }
        async { finding }.boxed()
    }
}

/// A target after the first pass.
pub struct Counted {
    pub report: Report,
    /// The deletions that were kept back.
    pub deletions: Deletions,
    /// All the deletions of its plan.
    planned: BTreeSet<String>,
}

impl Counted {
    pub async fn of(run: impl AsyncFn(&dyn Brake) -> Report) -> Self {
        let brake = CountingBrake::default();
        let report = run(&brake).await;
        let planned = brake.planned.into_inner().unwrap_or_default().all;
        Self { report, deletions: brake.kept_back.into_inner().unwrap_or_default(), planned }
    }

    /// Adds its deletions to those of the other targets. A deletion that targets share is counted once.
    pub fn add_to(&self, total: &mut BTreeSet<(Option<Target>, String)>) {
        for deletion in &self.planned {
            let owner = if Deletions::is_shared(deletion) { None } else { Some(self.report.target.clone()) };
            total.insert((owner, deletion.clone()));
        }
    }

    /// Makes the second pass, and returns the report of both. `total` is the number of deletions over all targets.
    pub async fn finish(self, run: impl AsyncFn(&dyn Brake) -> Report, total: usize, limit: usize) -> Report {
        let Self { report: mut first, deletions, .. } = self;
        first.findings.retain(|finding| !Code::DELETIONS_HELD.is_of(finding));
        if let Some(why) = why_held(&deletions, total, limit) {
            let finding = Code::DELETIONS_HELD.finding(why);
            first.findings.push(finding.help("if that is meant, pass --approve-deletions"));
            return first;
        }
        first.findings.retain(|finding| !Code::ACCESS_LINGERS.is_of(finding));
        joined(first, run(&CountingBrake { allowed: deletions.all, ..CountingBrake::default() }).await)
    }
}

/// Says why a target's deletions need an approval, if they do.
fn why_held(deletions: &Deletions, total: usize, limit: usize) -> Option<String> {
    if let Some(object) = deletions.with_data.first() {
        return Some(format!("deleting {object} always needs an approval, so nothing of this target is deleted"));
    }
    if total > limit {
        return Some(format!(
            "this run would delete {total} live things, which is more than {limit}, so it deletes none"
        ));
    }
    None
}

/// Merges the reports of two runs of one target.
pub fn joined(mut first: Report, second: Report) -> Report {
    let actions = first.actions.into_iter().filter(|action| action.done).chain(second.actions).collect();
    first.findings.retain(|finding| !second.findings.contains(finding));
    let both = Report::new(first.target, first.commit, false, actions, [first.findings, second.findings].concat());
    Report { owner: first.owner, cluster: first.cluster, facts: second.facts, shadowed: first.shadowed, ..both }
}
