//! Judges an account's specs: excluded providers and duplicates. It reads nothing but the data, and changes nothing.

use std::convert::Infallible;

use super::{
    rules::{PROVIDERS, Rules},
    specs::{Spec, Specs, rivals},
};
use crate::{
    catalog::{Field, Schema, Unreadable, View, is_near_miss},
    framework::{Context, Halt, Info, Mandate, Plan, Reconciler, TargetInfo},
    k8s::write::Permit,
    model::{Code, Finding},
};

pub struct Exclusions;

#[derive(Debug, PartialEq, Hash)]
pub struct Account {
    rules: Rules,
    specs: Specs,
}

impl Reconciler for Exclusions {
    type Desired = Account;
    type Observed = ();
    type Change = Infallible;

    fn info(&self) -> Info {
        Info { mandate: Mandate::Linter, ..Info::new("terraform-exclusions", Schema::AWS_ACCOUNT) }
    }

    fn targets<'a>(&self, _: &View<'a>, account: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(vec![account.name("name")?.into()])
    }

    fn desired<'a>(&self, view: &View<'a>, account: Field<'a>, _: &str) -> Result<Account, Halt> {
        Halt::if_disabled(view.disables(account, None)?)?;
        let mut specs = Specs::read(view, account).0;
        specs.faults.extend(unreadable_namespaces(view, account));
        Ok(Account { rules: Rules::read(view, account), specs })
    }

    fn describe(Account { rules, specs }: &Account) -> TargetInfo {
        TargetInfo { findings: faults(rules, specs), ..TargetInfo::dialling(Vec::new()) }
    }

    async fn observe(&self, _: &Account, _: Context<'_, Account>) -> Result<(), Finding> {
        Ok(())
    }

    fn plan(_: &Account, (): &()) -> Plan<Infallible> {
        Plan::default()
    }

    async fn apply(&self, _: &Account, (): &(), change: &Infallible, _: Permit) -> Result<Vec<Finding>, Finding> {
        match *change {}
    }
}

/// What was not checked must not pass for sound.
fn unreadable_namespaces(view: &View<'_>, account: Field<'_>) -> Vec<Finding> {
    let path = account.place().file;
    let suspects = view.unreadable(Schema::NAMESPACE).filter(|file| file.may_refer_to(path.trim_start_matches("data")));
    let unchecked = |Unreadable { fault, .. }: &Unreadable| {
        let file = fault.file.as_deref().unwrap_or_default();
        let finding =
            Code::BROKEN_REF.finding(format!("{file} cannot be read, and may declare resources in this account"));
        Finding { file: fault.file.clone(), line: fault.line, ..finding }.help("mend that file")
    };
    suspects.map(unchecked).collect()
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
        Code::PROVIDER_EXCLUDED
            .finding(format!("{provider} `{identifier}` needs `managed_by_erv2`: the settings exclude {provider} from Terraform in this account"))
            .help("add `managed_by_erv2: true` to hand it to External Resources v2")
    });
    let same_output = spec.output_rival.as_ref().map(|rival| {
        Code::DUPLICATE_OUTPUT_NAME
            .finding(format!(
                "{provider} `{identifier}` would write the Secret `{output_name}`, and so would the resource at {rival}"
            ))
            .help("give one of them another `output_resource_name`")
    });
    let same_identifier = namesake.map(|other| {
        Code::DUPLICATE_IDENTIFIER
            .finding(format!("{provider} `{identifier}` is also declared in this account at {}", other.place))
            .help("give one of them another `identifier`")
    });
    // Only a near miss that would slip past an exclusion counts, since a team may have modules of any name.
    let near_excluded = rules.excluded.iter().find(|excluded| is_near_miss(provider, excluded));
    let misspelt = near_excluded
        .filter(|_| !PROVIDERS.contains(&&**provider) && !rules.excluded.contains(provider))
        .map(|meant| {
            Code::INVALID_DATA.finding(format!(
                "`provider` is `{provider}`, and is probably meant to be `{meant}`, which is excluded"
            ))
        });
    [excluded, misspelt, same_output, same_identifier].into_iter().flatten().map(|finding| finding.at(place))
}

#[cfg(test)]
mod tests;
