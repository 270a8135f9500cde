//! What goes wrong, and how it ends.

use serde_json::json;

use super::World;
use crate::support::{bot::Bot, ocm, process::Signal};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is replaced when the fault ends.
    KilledWorker(usize),
    FrozenWorker(usize),
    /// The leader of one of [`STREAMS`]; once it has begun, the broker that this was.
    KilledLeader(usize),
    SealedVault,
    ApiServerDown,
    OcmErrors(&'static str),
}

const STREAMS: [&str; 4] = ["TRUEUP_TASKS", "KV_TRUEUP_LEASES", "KV_TRUEUP_STATE", "TRUEUP_RESULTS"];

/// A fault of something that has none yet, and the ticks that it lasts.
pub fn choose(random: &mut fastrand::Rng, ongoing: &[(usize, Fault)]) -> (Fault, usize) {
    loop {
        let fault = match random.u8(..8) {
            0 | 1 => Fault::KilledWorker(random.usize(..3)),
            2 => Fault::FrozenWorker(random.usize(..3)),
            3 | 4 => Fault::KilledLeader(random.usize(..STREAMS.len())),
            5 => Fault::SealedVault,
            6 => Fault::ApiServerDown,
            _ => Fault::OcmErrors(if random.bool() { "PATCH" } else { "/clusters" }),
        };
        if ongoing.iter().all(|(_, other)| other.victim() != fault.victim()) {
            // Some freezes have to outlast a lease.
            return (fault, random.usize(2..if matches!(fault, Fault::FrozenWorker(_)) { 36 } else { 16 }));
        }
    }
}

impl Fault {
    fn victim(self) -> usize {
        match self {
            Self::KilledWorker(number) | Self::FrozenWorker(number) => number,
            Self::KilledLeader(_) => 3,
            Self::SealedVault => 4,
            Self::ApiServerDown => 5,
            Self::OcmErrors(_) => 6,
        }
    }

    pub(super) async fn begin(self, world: &mut World) -> Self {
        match self {
            Self::KilledWorker(number) => world.workers[number].process.kill(),
            Self::FrozenWorker(number) => world.workers[number].process.freeze(),
            Self::KilledLeader(stream) => {
                let jetstream = Bot::connect(&world.broker_urls()).await.jetstream();
                let leader = crate::support::eventually("a leader", async || {
                    jetstream.get_stream(STREAMS[stream]).await.ok()?.cached_info().cluster.clone()?.leader
                })
                .await;
                let number = world.brokers.iter().position(|broker| broker.name() == leader).unwrap();
                world.brokers[number].kill();
                return Self::KilledLeader(number);
            }
            Self::SealedVault => drop(world.site.vault.post("sys/seal", json!({})).await),
            Self::ApiServerDown => world.namespace.kube.stop().await,
            Self::OcmErrors(pattern) => {
                world.site.ocm.world().faults = vec![ocm::Fault { pattern, status: 503, times: usize::MAX }]
            }
        }
        self
    }

    pub(super) async fn end(self, world: &mut World) {
        match self {
            Self::KilledWorker(number) => {
                let successor = world.new_worker();
                world.dead.push(std::mem::replace(&mut world.workers[number], successor));
            }
            Self::FrozenWorker(number) => world.workers[number].process.signal(Signal::CONT),
            Self::KilledLeader(number) => world.brokers[number].restart().await,
            Self::SealedVault => world.site.vault.unseal().await,
            Self::ApiServerDown => world.namespace.kube.restart().await,
            Self::OcmErrors(_) => world.site.ocm.world().faults.clear(),
        }
    }
}
