//! What an account's root module has to hold. Any fault stops the whole account, since a spec left out is a deletion.

use serde_json::{Map, Value};
use smol_str::{SmolStr, format_smolstr};

use super::{NAME, values};
use crate::{
    catalog::{Field, Schema, View},
    clients::{kube::names, rds::Region},
    config,
    framework::NotRunnable,
    model::{Code, Finding},
    reconcilers::terraform::{
        exclusions, guard,
        rules::ExcludedProviders,
        specs::{Spec, Specs, rivals},
    },
};

#[derive(Debug, PartialEq, Hash)]
pub struct Account {
    pub name: SmolStr,
    pub may_apply: bool,
    pub keys_path: SmolStr,
    pub region: Region,
    /// Without a state here, its location is taken from the Vault entry of the keys.
    pub state: Option<State>,
    pub calls: Vec<Call>,
    /// The calls that External Resources v2 has taken over.
    pub released: Vec<SmolStr>,
    pub guard: guard::Rules,
}

/// The location of a Terraform state, which is an object in S3.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct State {
    pub bucket: SmolStr,
    pub region: Region,
    pub key: SmolStr,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Call {
    /// The name is `IDENTIFIER-PROVIDER`. It is part of each resource's address in the state, so its form can never
    /// change.
    pub name: SmolStr,
    pub source: String,
    pub values: Map<String, Value>,
    /// The path at which Vault keeps the call's outputs.
    pub stored_path: String,
}

impl Account {
    pub fn read<'a>(view: &View<'a>, account: Field<'a>, settings: &config::Terraform) -> Result<Self, NotRunnable> {
        NotRunnable::if_disabled(view.disables(account, Some(NAME))?)?;
        let (specs, sources) = Specs::read(view, account);
        let mut faults =
            [exclusions::faults(&ExcludedProviders::read(view, account), &specs), sources.erv2_faults].concat();
        let names: Vec<SmolStr> =
            specs.all.iter().map(|spec| format_smolstr!("{}-{}", spec.identifier, spec.provider)).collect();
        let mut calls = Vec::new();
        let mut released = Vec::new();
        let rivals = rivals(names.iter());
        for (position, spec) in specs.all.iter().enumerate() {
            let name = &names[position];
            let (item, namespace) = sources.items[position];
            if spec.is_erv2 {
                if is_call_name(name) {
                    released.push(name.clone());
                }
                continue;
            }
            // A rival with the same provider has the same identifier too, which the exclusions have reported.
            if let Some(rival) = rivals[position].map(|other| &specs.all[other])
                && rival.provider != spec.provider
            {
                let why = format!("has the name `{name}` in Terraform, and so has the resource at {}", rival.place);
                faults.push(item.invalid(&why));
                continue;
            }
            match Call::read(view, name, spec, item, namespace, settings) {
                Ok(call) => calls.push(call),
                Err(fault) => faults.push(fault),
            }
        }
        if !faults.is_empty() {
            return Err(NotRunnable::Faulty(faults));
        }
        released.sort();
        released.dedup();
        let name = account.name("name")?;
        let guard = guard::Rules::read(account)?;
        let keys_path = guard.keys_path.clone()?;
        let region = guard.region.clone()?;
        Ok(Self {
            may_apply: settings.applies(&name),
            state: State::read(view, account)?,
            name,
            keys_path,
            region,
            calls,
            released,
            guard,
        })
    }
}

impl Call {
    fn read<'a>(
        view: &View<'a>,
        name: &SmolStr,
        spec: &Spec,
        item: Field<'a>,
        namespace: Field<'a>,
        settings: &config::Terraform,
    ) -> Result<Self, Finding> {
        let no_module = || {
            Code::NO_MODULE
                .finding(format!("terraform.modules has no module for {} `{}`", spec.provider, spec.identifier))
                .at(&spec.place)
        };
        let source = settings.modules.get(&*spec.provider).ok_or_else(no_module)?.clone();
        let cluster = view.follow(namespace.required("cluster")?, Schema::CLUSTER)?.name("name")?;
        let namespace_name = namespace.name("name")?;
        if !is_call_name(name) {
            let why = "has an `identifier` that does not start with a letter or `_`, \
                or holds more than those, digits and `-`";
            return Err(item.invalid(why));
        }
        if !names::is_dns_subdomain(&spec.output_name) || !names::is_dns_label(&namespace_name) || cluster.contains('/')
        {
            return Err(item.invalid(&format!(
                "has outputs for `{cluster}/{namespace_name}/{}`, which cannot be the name of a Secret",
                spec.output_name
            )));
        }
        let stored_path = settings.stored_path(&cluster, &namespace_name, &spec.output_name);
        Ok(Self { name: name.clone(), source, values: values::of(view, item, namespace, &cluster)?, stored_path })
    }
}

fn is_call_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|char| char.is_ascii_alphanumeric() || "_-".contains(char))
}

impl State {
    /// Text that OpenTofu could take for an expression is refused.
    pub fn new(bucket: &str, region: &str, key: &str) -> Option<Self> {
        let is_plain = |text: &str| {
            !text.is_empty() && text.chars().all(|char| char.is_ascii_alphanumeric() || "-_./".contains(char))
        };
        if !is_plain(bucket) || !is_plain(key) {
            return None;
        }
        Some(Self { bucket: bucket.into(), region: Region::new(region)?, key: key.into() })
    }

    fn read<'a>(view: &View<'a>, account: Field<'a>) -> Result<Option<Self>, Finding> {
        let Some(state) = account.optional::<Field<'a>>("terraformState")? else { return Ok(None) };
        let state = if state.reference().is_some() { view.follow_any(state)? } else { state };
        for item in state.or_default::<Vec<Field<'_>>>("integrations")? {
            // qontract-reconcile takes either spelling.
            if item.required::<Field<'_>>("integration")?.among(&[NAME, "terraform_resources"])?.is_some() {
                let read = Self::new(state.required("bucket")?, state.required("region")?, item.required("key")?);
                return read
                    .map(Some)
                    .ok_or_else(|| item.invalid("needs a bucket, region and key of only letters, digits and `-_./`"));
            }
        }
        Ok(None)
    }
}
