//! The providers that the settings file excludes for an account.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use crate::{
    catalog::{Field, FromField, Schema, View},
    model::Finding,
};

const BY_PROVIDER: &str = "terraformResourcesProviderExclusions";
/// Deprecated, and still honoured.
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

/// All entries add up. One that cannot be read is a fault of every account, since it may have meant any of them.
#[derive(Debug, Default, PartialEq, Hash)]
pub struct Rules {
    pub excluded: BTreeSet<SmolStr>,
    pub faults: Vec<Finding>,
}

impl Rules {
    pub fn read(view: &View<'_>, account: Field<'_>) -> Self {
        let mut rules = Self::default();
        for settings in rules.noting(view.all(Schema::SETTINGS)) {
            for entry in rules.noting(list::<Field<'_>>(settings, BY_PROVIDER)) {
                let mut applies = rules.noting(entry.or_default("excludeAllProvisioners"));
                for reference in rules.noting(list(entry, "excludeProvisioners")) {
                    applies |= rules.noting(leads_to(view, reference, account));
                }
                let provider = rules.noting(entry.required("provider").and_then(provider).map(Some));
                rules.excluded.extend(provider.filter(|_| applies));
            }
            for entry in rules.noting(list::<Field<'_>>(settings, BY_PROVISIONER)) {
                if rules.noting(entry.required("provisioner").and_then(|reference| leads_to(view, reference, account)))
                {
                    let providers: Vec<_> = rules.noting(
                        list(entry, "excludedProviders").and_then(|items| items.into_iter().map(provider).collect()),
                    );
                    rules.excluded.extend(providers);
                }
            }
        }
        rules
    }

    fn noting<T: Default>(&mut self, read: Result<T, Finding>) -> T {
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
    Some(field.read::<SmolStr>()?).filter(|name| !name.is_empty()).ok_or_else(|| field.invalid("is empty"))
}

fn leads_to(view: &View<'_>, reference: Field<'_>, account: Field<'_>) -> Result<bool, Finding> {
    Ok(view.follow(reference, Schema::AWS_ACCOUNT)?.place().file == account.place().file)
}

/// Missing, null and false are all an empty list.
fn list<'a, T: FromField<'a>>(holder: Field<'a>, key: &str) -> Result<Vec<T>, Finding> {
    if holder.optional(key) == Ok(Some(false)) { Ok(Vec::new()) } else { holder.or_default(key) }
}
