//! What a cluster's file says about its pools, and how to reach its organization.

use std::collections::{BTreeMap, HashMap};

use smol_str::SmolStr;

use crate::{
    catalog::{Field, FromField, Schema, View},
    clients::{
        kube::names,
        ocm::{self, Access, Effect, Flavor, Pool, Size, Taint},
    },
    framework::{Endpoint, NotRunnable},
    model::{Code, Finding, Place},
};

/// The name by which the data switches this reconciler off.
const INTEGRATION: &str = "ocm-machine-pools";

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub name: SmolStr,
    pub spec: Spec,
    pub organization: Organization,
    pub pools: Vec<Wanted>,
    /// The place of the `machinePools` list.
    pub place: Place,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Spec {
    pub product: Product,
    pub hypershift: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Product {
    Osd,
    Rosa,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Organization {
    pub id: SmolStr,
    pub access: Access,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Wanted {
    pub pool: Pool,
    pub place: Place,
}

impl Product {
    pub fn id(self) -> &'static str {
        match self {
            Self::Osd => "osd",
            Self::Rosa => "rosa",
        }
    }
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, cluster: Field<'a>) -> Result<Self, NotRunnable> {
        NotRunnable::if_disabled(view.disables(cluster, Some(INTEGRATION))?)?;
        let organization =
            cluster.required("ocm").and_then(|reference| view.follow(reference, Schema::OCM_ORGANIZATION));
        if let Ok(organization) = organization {
            NotRunnable::if_disabled(view.disables(organization, Some(INTEGRATION))?)?;
        }
        let list: Field<'_> = cluster.required("machinePools")?;
        let organization = organization.and_then(|file| Organization::read(view, file));
        match (searchable(cluster, "name"), cluster.required("spec"), organization, pools(list)) {
            (Ok(name), Ok(spec), Ok(organization), Ok(pools)) => {
                Ok(Self { name, spec, organization, pools, place: list.place() })
            }
            (name, spec, organization, pools) => {
                let others = [name.err(), spec.err(), organization.err()].into_iter().flatten();
                Err(NotRunnable::Faulty(others.chain(pools.err().unwrap_or_default()).collect()))
            }
        }
    }

    pub fn flavor(&self) -> Flavor {
        if self.spec.product == Product::Rosa && self.spec.hypershift { Flavor::Hosted } else { Flavor::Classic }
    }

    /// Finds the place of a pool in the data. For a pool that is not listed, it is the place of the list.
    pub fn place_of(&self, id: &str) -> &Place {
        self.pools.iter().find(|wanted| wanted.pool.id == id).map_or(&self.place, |wanted| &wanted.place)
    }
}

impl Organization {
    pub fn all(view: &View<'_>) -> Vec<Self> {
        view.all(Schema::OCM_ORGANIZATION)
            .into_iter()
            .flatten()
            .filter_map(|file| Self::read(view, file).ok())
            .collect()
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::Ocm(Box::new(self.access.clone()))
    }

    fn read<'a>(view: &View<'a>, file: Field<'a>) -> Result<Self, Finding> {
        let environment = view.follow(file.required("environment")?, Schema::OCM_ENVIRONMENT)?;
        let own_or_inherited = |key| file.optional::<Field<'_>>(key)?.map_or_else(|| environment.required(key), Ok);
        let access = Access {
            url: environment.required("url")?,
            token_url: own_or_inherited("accessTokenUrl")?.read()?,
            client_id: own_or_inherited("accessTokenClientId")?.read()?,
            client_secret: own_or_inherited("accessTokenClientSecret")?.read()?,
        };
        Ok(Self { id: searchable(file, "orgId")?, access })
    }
}

/// Reads a name that goes into a search of OCM.
fn searchable(file: Field<'_>, key: &str) -> Result<SmolStr, Finding> {
    let text = file.name(key)?;
    if !ocm::is_searchable(&text) {
        let field: Field<'_> = file.required(key)?;
        return Err(field.invalid("holds a quote, backslash or control character, which OCM does not allow"));
    }
    Ok(text)
}

fn pools(list: Field<'_>) -> Result<Vec<Wanted>, Vec<Finding>> {
    let items: Vec<Field<'_>> = list.read()?;
    if items.is_empty() {
        let finding =
            Code::NO_POOLS.finding("`machinePools` is empty, and a cluster cannot run without nodes").at(&list.place());
        return Err(finding.help("list a pool, or remove the key to leave the pools unmanaged").into());
    }
    let mut pools = Vec::new();
    let mut faults = Vec::new();
    let mut lines = HashMap::new();
    for item in items {
        let place = item.place();
        if let Ok(id) = item.name("id")
            && let Some(earlier) = lines.insert(id.clone(), place.line)
        {
            let finding =
                Code::DUPLICATE_POOL.finding(format!("pool `{id}` is also listed on line {earlier}")).at(&place);
            faults.push(finding.help("give each pool its own `id`"));
        }
        match item.read() {
            Ok(pool) => pools.push(Wanted { pool, place }),
            Err(fault) => faults.push(fault),
        }
    }
    if faults.is_empty() { Ok(pools) } else { Err(faults) }
}

impl FromField<'_> for Spec {
    fn from_field(spec: Field<'_>) -> Result<Self, Finding> {
        let product: Field<'_> = spec.required("product")?;
        Ok(Self {
            product: product.one_of(&[Product::Osd, Product::Rosa].map(|product| (product.id(), product)))?,
            hypershift: spec.or_default("hypershift")?,
            place: product.place(),
        })
    }
}

impl FromField<'_> for Pool {
    fn from_field(pool: Field<'_>) -> Result<Self, Finding> {
        let size = match (pool.optional("replicas")?, pool.optional("autoscale")?) {
            (Some(replicas), None) => Size::Fixed(replicas),
            (None, Some(bounds)) => autoscale(bounds)?,
            _ => return Err(pool.invalid("must have exactly one of `replicas` and `autoscale`")),
        };
        let labels: BTreeMap<SmolStr, SmolStr> = pool.or_default("labels")?;
        for (key, value) in &labels {
            if !names::is_label_key(key) || !names::is_label_value(value) {
                let field: Field<'_> = pool.required("labels")?;
                return Err(field.invalid(&format!("has `{key}`, whose key or value Kubernetes does not allow")));
            }
        }
        Ok(Self {
            zones: None,
            id: pool.name("id")?,
            instance_type: pool.name("instance_type")?,
            subnet: pool.optional::<SmolStr>("subnet")?.filter(|subnet| !subnet.is_empty()),
            size,
            labels,
            taints: pool.or_default::<Vec<Taint>>("taints")?.into_iter().collect(),
        })
    }
}

fn autoscale(bounds: Field<'_>) -> Result<Size, Finding> {
    let lower: Field<'_> = bounds.required("min_replicas")?;
    let min: u32 = lower.read()?;
    let max: u32 = bounds.required("max_replicas")?;
    if min == 0 {
        return Err(lower.mismatch("1 or more"));
    }
    if min > max {
        return Err(lower.invalid(&format!("is {min}, which is above `max_replicas`, {max}")));
    }
    Ok(Size::Autoscale { min, max })
}

impl FromField<'_> for Taint {
    fn from_field(taint: Field<'_>) -> Result<Self, Finding> {
        let effects = [
            ("NoSchedule", Effect::NoSchedule),
            ("PreferNoSchedule", Effect::PreferNoSchedule),
            ("NoExecute", Effect::NoExecute),
        ];
        let key = taint.name("key")?;
        let value: SmolStr = taint.or_default("value")?;
        if !names::is_label_key(&key) || !names::is_label_value(&value) {
            return Err(taint.invalid(&format!("has the key `{key}`, or a value, that Kubernetes does not allow")));
        }
        Ok(Self { key, value, effect: taint.required::<Field<'_>>("effect")?.one_of(&effects)? })
    }
}

#[cfg(test)]
pub(super) mod tests;
