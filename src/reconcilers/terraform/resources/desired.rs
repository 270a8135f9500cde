//! What an account's root module has to hold. Any fault stops the whole account, since a spec left out is a deletion.

use serde_json::{Map, Value};
use smol_str::{SmolStr, format_smolstr};

use super::{NAME, values};
use crate::{
    catalog::{Field, Schema, View},
    clients::{kube::names, rds::Region},
    config,
    framework::Halt,
    model::{Code, Finding},
    reconcilers::terraform::{
        exclusions, guard,
        rules::Rules,
        specs::{Spec, Specs, rivals},
    },
};

#[derive(Debug, PartialEq, Hash)]
pub struct Account {
    pub name: SmolStr,
    pub may_apply: bool,
    pub keys_path: SmolStr,
    pub region: Region,
    /// None if it is to be taken from the Vault entry of the keys.
    pub state: Option<State>,
    pub calls: Vec<Call>,
    /// The calls that External Resources v2 has taken over.
    pub released: Vec<SmolStr>,
    pub guard: guard::Rules,
}

/// An object in S3.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct State {
    pub bucket: SmolStr,
    pub region: Region,
    pub key: SmolStr,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Call {
    /// `IDENTIFIER-PROVIDER`. It is part of each resource's address in the state, so its form can never change.
    pub name: SmolStr,
    pub source: String,
    pub values: Map<String, Value>,
    /// Where Vault keeps its outputs.
    pub stored_path: String,
}

impl Account {
    pub fn read<'a>(view: &View<'a>, account: Field<'a>, settings: &config::Terraform) -> Result<Self, Halt> {
        Halt::if_disabled(view.disables(account, Some(NAME))?)?;
        let (specs, sources) = Specs::read(view, account);
        let mut faults = [exclusions::faults(&Rules::read(view, account), &specs), sources.erv2_faults].concat();
        let names: Vec<SmolStr> =
            specs.all.iter().map(|spec| format_smolstr!("{}-{}", spec.identifier, spec.provider)).collect();
        let mut calls = Vec::new();
        let mut released = Vec::new();
        for (((spec, (item, namespace)), name), rival) in
            specs.all.iter().zip(sources.items).zip(&names).zip(rivals(names.iter()))
        {
            match rival.map(|other| &specs.all[other]) {
                _ if spec.is_erv2 => released.extend(is_call_name(name).then(|| name.clone())),
                Some(other) if other.provider != spec.provider => faults.push(item.invalid(&format!(
                    "has the name `{name}` in Terraform, and so has the resource at {}",
                    other.place
                ))),
                _ => calls.extend(
                    Call::read(view, name, spec, item, namespace, settings).map_err(|fault| faults.push(fault)),
                ),
            }
        }
        if !faults.is_empty() {
            return Err(Halt::Faulty(faults));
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
        let home = namespace.name("name")?;
        if !is_call_name(name) {
            return Err(item.invalid("has an `identifier` that does not start with a letter or `_`, or holds more than those, digits and `-`"));
        } else if !names::is_dns_subdomain(&spec.output_name) || !names::is_dns_label(&home) || cluster.contains('/') {
            return Err(item.invalid(&format!(
                "has outputs for `{cluster}/{home}/{}`, which cannot be the name of a Secret",
                spec.output_name
            )));
        }
        let stored_path = settings.stored_path(&cluster, &home, &spec.output_name);
        Ok(Self { name: name.clone(), source, values: values::of(view, item, namespace, &cluster)?, stored_path })
    }
}

fn is_call_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|char| char.is_ascii_alphanumeric() || "_-".contains(char))
}

impl State {
    /// `None` for text that OpenTofu could take for an expression.
    pub fn new(bucket: &str, region: &str, key: &str) -> Option<Self> {
        let is_plain = |text: &str| {
            !text.is_empty() && text.chars().all(|char| char.is_ascii_alphanumeric() || "-_./".contains(char))
        };
        Some(Self { bucket: bucket.into(), region: Region::new(region)?, key: key.into() })
            .filter(|_| is_plain(bucket) && is_plain(key))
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
