//! One model of a pool, and the two ways in which OCM spells it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Classic,
    Hosted,
}

impl Flavor {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Classic => "MachinePool",
            Self::Hosted => "NodePool",
        }
    }

    pub(super) fn collection(self) -> &'static str {
        match self {
            Self::Classic => "machine_pools",
            Self::Hosted => "node_pools",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Pool {
    pub id: SmolStr,
    pub instance_type: SmolStr,
    pub subnet: Option<SmolStr>,
    pub size: Size,
    /// How many availability zones a live machine pool spans, if OCM says.
    pub zones: Option<u32>,
    pub labels: BTreeMap<SmolStr, SmolStr>,
    pub taints: BTreeSet<Taint>,
}

/// A patch holds the fields to replace, and replaces each of them whole.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolPatch {
    pub id: SmolStr,
    pub size: Option<Size>,
    pub labels: Option<BTreeMap<SmolStr, SmolStr>>,
    pub taints: Option<BTreeSet<Taint>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Size {
    Fixed(u32),
    Autoscale { min: u32, max: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: SmolStr,
    #[serde(default)]
    pub value: SmolStr,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// This stands for an effect that only a newer OCM knows. It is never sent.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// A machine pool or node pool as JSON. What is `None` is not sent.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Wire {
    id: SmolStr,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_type: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aws_node_pool: Option<AwsNodePool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    autoscaling: Option<Bounds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<BTreeMap<SmolStr, SmolStr>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taints: Option<BTreeSet<Taint>>,
    #[serde(skip_serializing)]
    availability_zones: Option<Vec<SmolStr>>,
}

#[derive(Serialize, Deserialize)]
struct AwsNodePool {
    instance_type: SmolStr,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Bounds {
    Classic {
        #[serde(default)]
        min_replicas: u32,
        max_replicas: u32,
    },
    Hosted {
        #[serde(default)]
        min_replica: u32,
        max_replica: u32,
    },
}

impl Wire {
    pub fn whole(pool: &Pool, flavor: Flavor) -> Self {
        let mutable = PoolPatch {
            id: pool.id.clone(),
            size: Some(pool.size),
            labels: Some(pool.labels.clone()).filter(|labels| !labels.is_empty()),
            taints: Some(pool.taints.clone()).filter(|taints| !taints.is_empty()),
        };
        let rest = Self::patch(&mutable, flavor);
        let instance_type = pool.instance_type.clone();
        match flavor {
            Flavor::Classic => Self { instance_type: Some(instance_type), ..rest },
            Flavor::Hosted => {
                Self { aws_node_pool: Some(AwsNodePool { instance_type }), subnet: pool.subnet.clone(), ..rest }
            }
        }
    }

    pub fn patch(patch: &PoolPatch, flavor: Flavor) -> Self {
        let (replicas, autoscaling) = match (patch.size, flavor) {
            (None, _) => (None, None),
            (Some(Size::Fixed(replicas)), _) => (Some(replicas), None),
            (Some(Size::Autoscale { min, max }), Flavor::Classic) => {
                (None, Some(Bounds::Classic { min_replicas: min, max_replicas: max }))
            }
            (Some(Size::Autoscale { min, max }), Flavor::Hosted) => {
                (None, Some(Bounds::Hosted { min_replica: min, max_replica: max }))
            }
        };
        Self {
            id: patch.id.clone(),
            replicas,
            autoscaling,
            labels: patch.labels.clone(),
            taints: patch.taints.clone(),
            ..Self::default()
        }
    }
}

/// Replies leave out what is empty or zero.
impl From<Wire> for Pool {
    fn from(wire: Wire) -> Self {
        let size = match wire.autoscaling {
            Some(
                Bounds::Classic { min_replicas: min, max_replicas: max }
                | Bounds::Hosted { min_replica: min, max_replica: max },
            ) => Size::Autoscale { min, max },
            None => Size::Fixed(wire.replicas.unwrap_or_default()),
        };
        Self {
            id: wire.id,
            instance_type: wire.aws_node_pool.map(|aws| aws.instance_type).or(wire.instance_type).unwrap_or_default(),
            subnet: wire.subnet,
            zones: wire.availability_zones.map(|zones| zones.len() as u32),
            size,
            labels: wire.labels.unwrap_or_default(),
            taints: wire.taints.unwrap_or_default(),
        }
    }
}
