//! The deletion brake of one `apply`. A first pass does all but delete, and counts. A second one deletes.

use std::{collections::BTreeSet, sync::OnceLock};

use futures::{FutureExt, future::BoxFuture};

use crate::{
    framework::{Brake, Deletions, Run},
    model::{Code, Finding, Report, Target},
};

/// Lets only `allowed` through, and notes what it has kept back.
#[derive(Default)]
struct Gate {
    allowed: BTreeSet<String>,
    kept_back: OnceLock<Deletions>,
}

impl Brake for Gate {
    fn judge(&self, deletions: Deletions, is_imminent: bool) -> BoxFuture<'_, Option<Finding>> {
        let is_stopped =
            is_imminent && !deletions.all.is_subset(&self.allowed) && self.kept_back.set(deletions).is_ok();
        let finding = is_stopped
            .then(|| Code::DELETIONS_HELD.finding("more is to be deleted than was counted").help("run `apply` again"));
        async { finding }.boxed()
    }
}

/// A target after the first pass.
pub struct Counted {
    pub report: Report,
    pub deletions: Deletions,
}

impl Counted {
    pub async fn of(run: Run<'_>, target: &Target) -> Self {
        let gate = Gate::default();
        let report = Run { brake: Some(&gate), ..run }.report(target).await;
        Self { report, deletions: gate.kept_back.into_inner().unwrap_or_default() }
    }

    /// The report of both passes. `total` is the number of deletions over all targets.
    pub async fn finish(self, run: Run<'_>, total: usize, limit: usize) -> Report {
        let Self { report: mut first, deletions } = self;
        first.findings.retain(|finding| !Code::DELETIONS_HELD.is_of(finding));
        let why = match deletions.with_data.first() {
            Some(object) => {
                Some(format!("deleting {object} can lose data for good, so nothing of this target is deleted"))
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
        let second =
            Run { brake: Some(&Gate { allowed: deletions.all, ..Gate::default() }), ..run }.report(&first.target).await;
        let actions = first.actions.into_iter().filter(|action| action.done).chain(second.actions).collect();
        first.findings.retain(|finding| !second.findings.contains(finding));
        let both = Report::new(first.target, first.commit, false, actions, [first.findings, second.findings].concat());
        Report { owner: first.owner, cluster: first.cluster, facts: second.facts, shadowed: first.shadowed, ..both }
    }
}
