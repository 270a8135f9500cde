//! Judges an account's specs: excluded providers and duplicates. It reads nothing but the data, and changes nothing.

use std::convert::Infallible;

use super::{
    rules::Rules,
    specs::{Spec, Specs, rivals},
};
use crate::{
    catalog::{Field, Schema, View},
    model::{Code, Finding},
    reconcile::{Context, Endpoint, Halt, Plan, Reconciler},
};

const PROVIDER_EXCLUDED: Code = Code::rejection("provider-excluded");
const DUPLICATE_OUTPUT_NAME: Code = Code::rejection("duplicate-output-name");
const DUPLICATE_IDENTIFIER: Code = Code::rejection("duplicate-identifier");

pub struct Exclusions;

#[derive(Debug, PartialEq)]
pub struct Account {
    rules: Rules,
    specs: Specs,
}

impl Reconciler for Exclusions {
    const NAME: &'static str = "terraform-exclusions";
    const DEFINED_BY: Schema = Schema::AWS_ACCOUNT;
    type Desired = Account;
    type Observed = ();
    type Change = Infallible;

    fn targets<'a>(&self, _: &View<'a>, account: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(vec![account.name("name")?.into()])
    }

    fn desired<'a>(&self, view: &View<'a>, account: Field<'a>, _: &str) -> Result<Account, Halt> {
        Ok(Account { rules: Rules::read(view, account), specs: Specs::read(view, account).0 })
    }

    fn check(Account { rules, specs }: &Account) -> Vec<Finding> {
        faults(rules, specs)
    }

    fn endpoints(_: &Account) -> Vec<Endpoint> {
        Vec::new()
    }

    async fn observe(&self, _: &Account, _: Context<'_, Account>) -> Result<(), Finding> {
        Ok(())
    }

    fn plan(_: &Account, (): &()) -> Plan<Infallible> {
        Plan::default()
    }

    async fn apply(&self, _: &Account, (): &(), change: &Infallible) -> Result<Vec<Finding>, Finding> {
        match *change {}
    }
}

pub(super) fn faults(rules: &Rules, specs: &Specs) -> Vec<Finding> {
    let mut findings = [&rules.faults[..], &specs.faults[..]].concat();
    let namesakes = rivals(specs.all.iter().map(|spec| (&spec.provider, &spec.identifier)));
    for (spec, namesake) in specs.all.iter().zip(namesakes).filter(|(spec, _)| !spec.is_erv2) {
        findings.extend(judge(spec, rules, namesake.map(|index| &specs.all[index])));
    }
    findings
}

fn judge(spec: &Spec, rules: &Rules, namesake: Option<&Spec>) -> impl Iterator<Item = Finding> {
    let Spec { provider, identifier, output_name, place, .. } = spec;
    let excluded = rules.excluded.contains(provider).then(|| {
        PROVIDER_EXCLUDED
            .finding(format!("{provider} `{identifier}` needs `managed_by_erv2`: the settings exclude {provider} from Terraform in this account"))
            .help("add `managed_by_erv2: true` to hand it to External Resources v2")
    });
    let same_output = spec.output_rival.as_ref().map(|rival| {
        DUPLICATE_OUTPUT_NAME
            .finding(format!(
                "{provider} `{identifier}` would write the Secret `{output_name}`, and so would the resource at {rival}"
            ))
            .help("give one of them another `output_resource_name`")
    });
    let same_identifier = namesake.map(|other| {
        DUPLICATE_IDENTIFIER
            .finding(format!("{provider} `{identifier}` is also declared in this account at {}", other.place))
            .help("give one of them another `identifier`")
    });
    [excluded, same_output, same_identifier].into_iter().flatten().map(|finding| finding.at(place))
}

#[cfg(test)]
mod tests;
