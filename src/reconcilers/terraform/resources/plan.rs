//! From a judged Terraform plan to steps. Pure.

use super::desired::Call;
use crate::{
    clients::vault,
    framework::{Plan, Risk, Step},
    model::{Action, Finding, Verb},
    reconcilers::terraform::guard::OUTPUT,
};

pub struct Preview {
    pub actions: Vec<Action>,
    pub findings: Vec<Finding>,
    /// The list has an item for each call, or is empty if no outputs are handed over.
    pub stored: Vec<Stored>,
}

/// How Vault's copy of a call's outputs stands to the state.
#[derive(Clone, Copy, PartialEq)]
pub enum Stored {
    Current,
    Outdated,
    Absent { is_known: bool },
}

#[derive(Debug, PartialEq)]
pub enum Change {
    /// The first action applies the whole saved plan, and each other action is a part of that.
    Apply,
    PartOfApply,
    HandOver {
        call: usize,
        is_after_apply: bool,
    },
}

impl Preview {
    pub fn destroys(&self) -> bool {
        self.actions.iter().any(|action| matches!(action.verb, Verb::Delete | Verb::Replace) && action.kind != OUTPUT)
    }
}

pub fn plan(calls: &[Call], preview: &Preview) -> Plan<Change> {
    let mut plan = Plan { findings: preview.findings.clone(), ..Plan::default() };
    if plan.findings.iter().any(Finding::is_error) {
        return plan;
    }
    // An output is no live thing, and is worth a line only when nothing else changes.
    let has_resources = preview.actions.iter().any(|action| action.kind != OUTPUT);
    let mut apply = Vec::new();
    for action in preview.actions.iter().filter(|action| action.kind != OUTPUT || !has_resources) {
        let change = if apply.is_empty() { Change::Apply } else { Change::PartOfApply };
        apply.push(Step::new(action.clone(), change));
    }

    for (position, (call, stored)) in calls.iter().zip(&preview.stored).enumerate() {
        let is_after_apply = preview.actions.iter().any(|action| action.kind == OUTPUT && action.name == call.name);
        let verb = if matches!(stored, Stored::Absent { .. }) { Verb::Create } else { Verb::Update };
        let step = Step::new(
            Action::new(verb, vault::ENTRY, &call.stored_path, Vec::new()),
            Change::HandOver { call: position, is_after_apply },
        );
        if is_after_apply {
            apply.push(step);
        } else if matches!(stored, Stored::Outdated | Stored::Absent { is_known: true }) {
            plan.then([vec![step]]);
        }
    }
    // A saved plan cannot be split, so the brake holds its creates and updates too.
    if preview.destroys() {
        let with_the_deletions = |step: Step<Change>| match step.risk {
            Risk::None => step.with_risk(Risk::Dependent),
            _ => step,
        };
        plan.then_on_success(apply.into_iter().map(with_the_deletions));
    } else {
        plan.then([apply.into_iter().map(|step| step.with_risk(Risk::None)).collect()]);
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_handed_over_when_the_plan_changes_them_or_vault_lags() {
        let calls = [Call {
            name: "db-rds".into(),
            source: String::new(),
            values: Default::default(),
            stored_path: "out/db".into(),
        }];
        let database = Action::new(Verb::Create, "aws_db_instance", "this", Vec::new());
        let output = Action::new(Verb::Create, OUTPUT, "db-rds", Vec::new());
        let hand_over = |is_after_apply| Change::HandOver { call: 0, is_after_apply };
        for (actions, stored, expected) in [
            (vec![], Stored::Current, vec![]),
            (vec![], Stored::Absent { is_known: false }, vec![]),
            (vec![], Stored::Absent { is_known: true }, vec![hand_over(false)]),
            (vec![], Stored::Outdated, vec![hand_over(false)]),
            (vec![output.clone()], Stored::Current, vec![Change::Apply, hand_over(true)]),
            (
                vec![database.clone(), database, output],
                Stored::Current,
                vec![Change::Apply, Change::PartOfApply, hand_over(true)],
            ),
        ] {
            let plan = plan(&calls, &Preview { actions, findings: Vec::new(), stored: vec![stored] });
            assert_eq!(Vec::from_iter(plan.steps().map(|step| &step.change)), Vec::from_iter(&expected));
        }
    }
}
