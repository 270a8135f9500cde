//! Judges a saved Terraform plan. A plan holds secrets in clear, so only addresses, action words and versions are
//! quoted.

mod database;
mod deletions;
mod plan;
#[cfg(test)]
mod tests;

use deletions::Approval;
use jiff::{Timestamp, tz::TimeZone};
pub use plan::MAX_PLAN_BYTES;
use plan::{Operation, ResourceChange, SavedPlan};
use smol_str::SmolStr;

use crate::{
    catalog::{Field, Schema, View},
    clients::rds::{Rds, Region, Session},
    model::{Action, Code, Finding, Place, Verb, clipped},
};

/// The kind of an action on one of a plan's outputs.
pub const OUTPUT: &str = "output";

/// What an account's file says about plans.
#[derive(Debug, PartialEq, Hash)]
pub struct Rules {
    allows_deletion: bool,
    approvals: Vec<Approval>,
    warnings: Vec<Finding>,
    /// A fault in `keys_path` or `region` counts only when the value is needed.
    pub keys_path: Result<SmolStr, Finding>,
    pub region: Result<Region, Finding>,
    place: Place,
}

impl Rules {
    /// Reads the rules of the account with that name. The result is `None` if no file has it.
    pub fn named(view: &View<'_>, name: &str) -> Option<Result<Self, Finding>> {
        let mut files = view.all(Schema::AWS_ACCOUNT).ok()?;
        files.retain(|file| file.required("name") == Ok(name));
        match files[..] {
            [] => None,
            [file] => Some(Self::read(file)),
            [one, other, ..] => {
                Some(Err(other.invalid(&format!("defines `{name}`, and so does {}", one.place().file))))
            }
        }
    }

    pub fn read(account: Field<'_>) -> Result<Self, Finding> {
        let mut warnings = Vec::new();
        let mut approvals = Vec::new();
        for item in account.or_default::<Vec<Field<'_>>>("deletionApprovals")? {
            match Approval::read(item) {
                Ok(approval) => approvals.push(approval),
                Err(warning) => warnings.push(warning),
            }
        }
        let region =
            |field: Field<'_>| Region::new(field.read()?).ok_or_else(|| field.mismatch("the name of a region"));
        Ok(Self {
            allows_deletion: account.or_default("enableDeletion")?,
            approvals,
            keys_path: account.required::<Field<'_>>("automationToken").and_then(|token| token.name("path")),
            region: account.required("resourcesDefaultRegion").and_then(region),
            place: account.place(),
            warnings,
        })
    }
}

/// A plan is applied whole, so after any error there are no actions.
pub async fn judge(json: &[u8], rules: &Rules, rds: &Rds) -> (Vec<Action>, Vec<Finding>) {
    let text = plan::text(json);
    let plan = match text.as_deref().map_err(Finding::clone).and_then(SavedPlan::read) {
        Ok(plan) => plan,
        Err(fault) => return (Vec::new(), vec![fault]),
    };
    let aws = rds.session(rules.keys_path.as_deref());
    let mut actions = Vec::new();
    let mut findings = rules.warnings.clone();
    for resource in plan.resources.iter().filter(|resource| !resource.is_data()) {
        if let Some(verb) = judge_resource(resource, rules, &aws, &mut findings).await {
            actions.push(Action {
                address: Some(resource.address.to_string()),
                ..Action::new(verb, &resource.kind, &resource.name, Vec::new())
            });
        }
    }
    for (name, change) in &plan.outputs {
        match change.operation() {
            Operation::Does(verb) => actions.push(Action::new(verb, OUTPUT, name, Vec::new())),
            Operation::Forgets | Operation::Unknown => {
                findings.push(unknown_action(&format!("output.{name}"), change.actions()))
            }
            Operation::Reads => actions.push(Action::new(Verb::Update, OUTPUT, name, Vec::new())),
            Operation::Nothing => {}
        }
    }
    if findings.iter().any(Finding::is_error) {
        actions.clear();
    }
    (actions, findings)
}

/// Adds the findings about one resource, and returns the verb of its action, if it has one.
async fn judge_resource(
    resource: &ResourceChange<'_>,
    rules: &Rules,
    aws: &Session<'_>,
    findings: &mut Vec<Finding>,
) -> Option<Verb> {
    let address = &resource.address;
    match resource.change.operation() {
        Operation::Unknown => findings.push(unknown_action(address, resource.change.actions())),
        Operation::Reads => {}
        Operation::Nothing => return resource.moves_in_state().then_some(Verb::Update),
        Operation::Forgets => {
            findings.push(Code::RESOURCE_FORGOTTEN.finding(format!("{address} leaves the state, and lives on")));
            return Some(if resource.change.actions().len() > 1 { Verb::Create } else { Verb::Update });
        }
        Operation::Does(verb @ (Verb::Delete | Verb::Replace)) => {
            let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
            findings.extend(deletions::faults(resource, verb, rules, today));
            return Some(verb);
        }
        Operation::Does(Verb::Update) if resource.is_database() => {
            match database::needs_update(&resource.change, &rules.region, aws).await {
                Ok(is_needed) => return (is_needed || resource.moves_in_state()).then_some(Verb::Update),
                Err(fault) => findings.push(fault.about(address)),
            }
        }
        Operation::Does(verb) => return Some(verb),
    }
    None
}

fn unknown_action(address: &str, words: &[SmolStr]) -> Finding {
    Code::UNKNOWN_ACTION
        .finding(format!("{address} has the actions [{}], which cannot be judged", clipped(words.join(", "), 100)))
}
