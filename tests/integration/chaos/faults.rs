//! What goes wrong, and how it ends.

use async_nats::jetstream::stream::Config;
use serde_json::json;

use super::World;
use crate::support::{bot::Bot, ocm, process::Signal, site::Site};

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
    /// Every fetch from any repository stalls.
    HungGit,
    /// One of [`STREAMS`] refuses every write, as a full one does.
    FullStream(usize),
}

const STREAMS: [&str; 4] = ["TRUEUP_TASKS", "KV_TRUEUP_LEASES", "KV_TRUEUP_STATE", "TRUEUP_RESULTS"];

/// A fault of something that has none yet, and the ticks that it lasts.
pub fn choose(random: &mut fastrand::Rng, ongoing: &[(usize, Fault)]) -> (Fault, usize) {
    loop {
        let fault = match random.u8(..10) {
            0 | 1 => Fault::KilledWorker(random.usize(..3)),
            2 => Fault::FrozenWorker(random.usize(..3)),
            3 | 4 => Fault::KilledLeader(random.usize(..STREAMS.len())),
            5 => Fault::SealedVault,
            6 => Fault::ApiServerDown,
            7 => Fault::HungGit,
            8 => Fault::FullStream(random.usize(..STREAMS.len())),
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
            Self::KilledLeader(_) | Self::FullStream(_) => 3,
            Self::HungGit => 7,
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
            Self::HungGit => drop(world.site.file("git-hangs", "")),
            Self::FullStream(stream) => limit_messages(world, STREAMS[stream], 1).await,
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
            Self::HungGit => std::fs::remove_file(world.site.folder.path().join("git-hangs")).unwrap(),
            Self::FullStream(stream) => limit_messages(world, STREAMS[stream], -1).await,
        }
    }
}

/// A 2.9 broker that restarts can bring back a stream's earlier limit, and with it a fault that has ended.
pub(super) async fn confirm_ends(world: &World, past: impl Iterator<Item = Fault>) {
    for fault in past {
        if let Fault::FullStream(stream) = fault {
            limit_messages(world, STREAMS[stream], -1).await;
        }
    }
}

/// Makes git wait before it sends a pack, for as long as [`Fault::HungGit`] lasts.
pub fn let_git_hang(site: &Site) {
    let flag = site.folder.path().join("git-hangs");
    let hook = site.file("pack.sh", &format!("while [ -e {flag:?} ]; do sleep 0.1; done\nexec \"$@\"\n"));
    let settings = std::fs::read_to_string(site.folder.path().join(".gitconfig")).unwrap();
    site.file(".gitconfig", &format!("{settings}[uploadpack]\npackObjectsHook = sh {}\n", hook.display()));
}

/// A lower `max_bytes` would drop what the stream holds.
async fn limit_messages(world: &World, stream: &str, max_message_size: i32) {
    let jetstream = Bot::connect(&world.broker_urls()).await.jetstream();
    crate::support::eventually("the stream's new limit", async || {
        let config = jetstream.get_stream(stream).await.ok()?.cached_info().config.clone();
        jetstream.update_stream(Config { max_message_size, ..config }).await.ok()
    })
    .await;
}
