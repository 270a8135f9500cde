//! The providers that the settings file excludes for an account.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use crate::{
    catalog::{Field, FromField, Schema, View},
    model::Finding,
};

const BY_PROVIDER: &str = "terraformResourcesProviderExclusions";
/// This key is deprecated, and still honoured.
const BY_PROVISIONER: &str = "terraformResourcesProviderExclusionsByProvisioner";

/// The AWS providers of qontract-reconcile that teams exclude, by which a misspelt one is told from a real one.
pub const PROVIDERS: [&str; 18] = [
    "acm",
    "alb",
    "asg",
    "aws-iam-role",
    "aws-iam-service-account",
    "cloudwatch",
    "dynamodb",
    "ecr",
    "elasticache",
    "elasticsearch",
    "kinesis",
    "kms",
    "msk",
    "rds",
    "s3",
    "secrets-manager",
    "sns",
    "sqs",
];

/// The entries of the settings add up. An entry that cannot be read is a fault of every account, since it may have
/// meant any of them.
#[derive(Debug, Default, PartialEq, Hash)]
pub struct ExcludedProviders {
    pub excluded: BTreeSet<SmolStr>,
    pub faults: Vec<Finding>,
}

impl ExcludedProviders {
    pub fn read(view: &View<'_>, account: Field<'_>) -> Self {
        let mut providers = Self::default();
        for settings in providers.unless_faulty(view.all(Schema::SETTINGS)) {
            for entry in providers.unless_faulty(list::<Field<'_>>(settings, BY_PROVIDER)) {
                providers.add_by_provider(view, entry, account);
            }
            for entry in providers.unless_faulty(list::<Field<'_>>(settings, BY_PROVISIONER)) {
                providers.add_by_provisioner(view, entry, account);
            }
        }
        providers
    }

    /// Such an entry excludes one provider, in all accounts or in some.
    fn add_by_provider(&mut self, view: &View<'_>, entry: Field<'_>, account: Field<'_>) {
        let mut applies: bool = self.unless_faulty(entry.or_default("excludeAllProvisioners"));
        for reference in self.unless_faulty(list(entry, "excludeProvisioners")) {
            applies |= self.unless_faulty(leads_to(view, reference, account));
        }
        let provider = self.unless_faulty(entry.required("provider").and_then(provider).map(Some));
        if applies && let Some(provider) = provider {
            self.excluded.insert(provider);
        }
    }

    /// Such an entry excludes several providers in one account.
    fn add_by_provisioner(&mut self, view: &View<'_>, entry: Field<'_>, account: Field<'_>) {
        let applies = entry.required("provisioner").and_then(|reference| leads_to(view, reference, account));
        if !self.unless_faulty(applies) {
            return;
        }
        let listed = list(entry, "excludedProviders").and_then(|items| items.into_iter().map(provider).collect());
        let providers: Vec<_> = self.unless_faulty(listed);
        self.excluded.extend(providers);
    }

    fn unless_faulty<T: Default>(&mut self, read: Result<T, Finding>) -> T {
        read.unwrap_or_else(|fault| {
            if self.faults.last() != Some(&fault) {
                self.faults.push(fault);
            }
            T::default()
        })
    }
}

fn provider(field: Field<'_>) -> Result<SmolStr, Finding> {
    field.among(&PROVIDERS)?;
    let name: SmolStr = field.read()?;
    if name.is_empty() {
        return Err(field.invalid("is empty"));
    }
    Ok(name)
}

fn leads_to(view: &View<'_>, reference: Field<'_>, account: Field<'_>) -> Result<bool, Finding> {
    Ok(view.follow(reference, Schema::AWS_ACCOUNT)?.place().file == account.place().file)
}

/// Missing, null and false are all an empty list.
fn list<'a, T: FromField<'a>>(holder: Field<'a>, key: &str) -> Result<Vec<T>, Finding> {
    if holder.optional(key) == Ok(Some(false)) { Ok(Vec::new()) } else { holder.or_default(key) }
}
