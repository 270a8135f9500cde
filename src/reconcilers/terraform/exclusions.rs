//! Judges an account's specs: excluded providers and duplicates. It reads nothing but the data, and changes nothing.

use std::convert::Infallible;

use super::{
    rules::{ExcludedProviders, PROVIDERS},
    specs::{Spec, Specs, rivals},
};
use crate::{
    catalog::{Field, Schema, Unreadable, View, is_near_miss},
    framework::{Context, Info, NotRunnable, Plan, Reconciler, ReconcilerKind, TargetInfo},
    k8s::write::Permit,
    model::{Code, Finding},
};

pub struct Exclusions;

#[derive(Debug, PartialEq, Hash)]
pub struct Account {
    providers: ExcludedProviders,
    specs: Specs,
}

impl Reconciler for Exclusions {
    type Desired = Account;
    type Observed = ();
    type Change = Infallible;

    fn info(&self) -> Info {
        Info { kind: ReconcilerKind::Linter, ..Info::new("terraform-exclusions", Schema::AWS_ACCOUNT) }
    }

    fn targets<'a>(&self, _: &View<'a>, account: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(vec![account.name("name")?.into()])
    }

    fn desired<'a>(&self, view: &View<'a>, account: Field<'a>, _: &str) -> Result<Account, NotRunnable> {
        NotRunnable::if_disabled(view.disables(account, None)?)?;
        let mut specs = Specs::read(view, account).0;
        specs.faults.extend(unreadable_namespaces(view, account));
        Ok(Account { providers: ExcludedProviders::read(view, account), specs })
    }

    fn describe(Account { providers, specs }: &Account) -> TargetInfo {
        TargetInfo { findings: faults(providers, specs), ..TargetInfo::with_endpoints(Vec::new()) }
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

/// A namespace that cannot be read is a fault of each account that it may name, since what was not checked must not
/// pass for sound.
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

pub(super) fn faults(providers: &ExcludedProviders, specs: &Specs) -> Vec<Finding> {
    let mut findings = [&providers.faults[..], &specs.faults[..]].concat();
    let namesakes = rivals(specs.all.iter().map(|spec| (&spec.provider, &spec.identifier)));
    for (spec, namesake) in specs.all.iter().zip(namesakes).filter(|(spec, _)| !spec.is_erv2) {
        findings.extend(judge(spec, providers, namesake.map(|index| &specs.all[index])));
    }
    findings
}

/// `namesake` is another spec of the account with the same provider and identifier.
fn judge(spec: &Spec, providers: &ExcludedProviders, namesake: Option<&Spec>) -> impl Iterator<Item = Finding> {
    let Spec { provider, identifier, output_name, place, .. } = spec;
    let subject = format!("{provider} `{identifier}`");
    let mut findings = Vec::new();
    if providers.excluded.contains(provider) {
        let message = format!(
            "{subject} needs `managed_by_erv2`: the settings exclude {provider} from Terraform in this account"
        );
        let help = "add `managed_by_erv2: true` to hand it to External Resources v2";
        findings.push(Code::PROVIDER_EXCLUDED.finding(message).help(help));
    } else if let Some(meant) = misspelt_exclusion(provider, providers) {
        let message = format!("`provider` is `{provider}`, and is probably meant to be `{meant}`, which is excluded");
        findings.push(Code::INVALID_DATA.finding(message));
    }
    if let Some(rival) = &spec.output_rival {
        let message = format!("{subject} would write the Secret `{output_name}`, and so would the resource at {rival}");
        let help = "give one of them another `output_resource_name`";
        findings.push(Code::DUPLICATE_OUTPUT_NAME.finding(message).help(help));
    }
    if let Some(other) = namesake {
        let message = format!("{subject} is also declared in this account at {}", other.place);
        findings.push(Code::DUPLICATE_IDENTIFIER.finding(message).help("give one of them another `identifier`"));
    }
    findings.into_iter().map(|finding| finding.at(place))
}

/// Only a near miss that would slip past an exclusion counts, since a team may have modules of any name.
fn misspelt_exclusion<'a>(provider: &str, providers: &'a ExcludedProviders) -> Option<&'a str> {
    if PROVIDERS.contains(&provider) {
        return None;
    }
    let meant = providers.excluded.iter().find(|excluded| is_near_miss(provider, excluded))?;
    Some(meant)
}

#[cfg(test)]
mod tests;
