//! Vault, the third source of events. One worker asks for the newest version of each entry that some target follows,
//! and wakes the targets whose last run read another.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};
use tracing::{Instrument, debug, info_span};

use super::settings::Settings;
use crate::{
    bus::{Bus, Lane, Trigger, VaultReads},
    clients::vault::{Revision, Vault, VaultError},
    model::Target,
};

/// However few the paths are, none is asked for more often.
const ROUND: Duration = Duration::from_secs(10);
/// Between two looks for paths that are new or due.
const REST: Duration = Duration::from_secs(1);
/// How long a denial of metadata is believed.
const DENIAL_LIFETIME: Duration = Duration::from_secs(600);

pub struct Poller {
    pub bus: Bus,
    pub vault: Arc<Vault>,
    pub settings: Arc<Settings>,
}

#[derive(Default)]
struct Memory {
    /// When each path was found to have values that we may read, and no metadata.
    without_metadata: HashMap<String, Instant>,
    /// KV v1 has no versions, so its values are compared. The hash has a random key, so it gives no weak secret away.
    hashes: HashMap<String, u64>,
    key: RandomState,
    /// The version for which each reader was last woken, so that one that is slow or failing is woken once.
    woken: HashMap<(String, Target), u32>,
    due: HashMap<String, Instant>,
    newest: HashMap<String, Revision>,
}

enum Seen {
    Version(u32),
    /// Under the same number. In KV v1, that is also said when there is no last round to compare with.
    Changed,
    Nothing,
}

impl Memory {
    fn seen(&mut self, path: &str, newest: Revision) -> Seen {
        match self.newest.insert(path.into(), newest.clone()) {
            Some(last) if last.number == newest.number && last != newest => Seen::Changed,
            _ => Seen::Version(newest.number),
        }
    }
}

impl Poller {
    /// Never ends.
    pub async fn run(&self) {
        loop {
            if let Ok(Some(lease)) = self.bus.poll_lease(&self.settings.reconcilers.join(" ")).await {
                if let Some(Err(error)) = lease.guard(None, self.poll()).await {
                    debug!("cannot poll Vault: {error:#}");
                }
                lease.release(0).await.ok();
            }
            sleep(5 * REST).await;
        }
    }

    async fn poll(&self) -> Result<()> {
        let (mut replica, mut reads, mut memory) =
            (self.bus.replica_of_vault_reads(), HashMap::<String, VaultReads>::new(), Memory::default());
        let mut pace = interval(Duration::from_secs(1) / u32::from(self.settings.config.vault.polls_per_second.max(1)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_failed = String::new();
        loop {
            let (next_round, changes) = (Instant::now() + REST, replica.changes().await?);
            reads.retain(|_, _| !changes.is_whole);
            reads.extend(changes.values.into_iter().filter_map(|(key, read)| Some((key, read?))));
            let mut readers = BTreeMap::<&String, Vec<(&Target, u32)>>::new();
            for VaultReads { target, versions } in
                reads.values().filter(|read| self.settings.reconcilers.contains(&read.target.reconciler))
            {
                versions.iter().for_each(|(path, version)| readers.entry(path).or_default().push((target, *version)));
            }
            memory.woken.retain(|(path, target), woken| {
                readers.get(path).is_some_and(|all| all.iter().any(|(one, read)| *one == target && read != woken))
            });
            memory.without_metadata.retain(|_, found| found.elapsed() < DENIAL_LIFETIME);
            memory.hashes.retain(|path, _| readers.contains_key(path));
            memory.newest.retain(|path, _| readers.contains_key(path));
            memory.due.retain(|path, due| *due > Instant::now() && readers.contains_key(path));
            // A path that always fails must not keep those behind it from their turn.
            let mut round = Vec::from_iter(readers.into_iter().filter(|(path, _)| !memory.due.contains_key(*path)));
            let first = round.partition_point(|(path, _)| **path <= last_failed);
            round.rotate_left(first);
            for (path, readers) in round {
                pace.tick().await;
                memory.due.insert(path.clone(), Instant::now() + ROUND);
                let stale: Vec<Target> = match self.look(path, &mut memory).await {
                    Ok(Seen::Version(newest)) => {
                        let behind =
                            readers.into_iter().filter(|(_, read)| *read != newest).map(|(target, _)| target.clone());
                        behind
                            .filter(|target| {
                                memory.woken.insert((path.clone(), target.clone()), newest) != Some(newest)
                            })
                            .collect()
                    }
                    Ok(Seen::Changed) => readers.into_iter().map(|(target, _)| target.clone()).collect(),
                    // The runs report an outage, and the rest of the round would only add to it.
                    Err(VaultError::Unreachable(_)) => {
                        last_failed.clone_from(path);
                        break;
                    }
                    Ok(Seen::Nothing) | Err(_) => continue,
                };
                if !stale.is_empty() {
                    self.bus
                        .wake_all(Lane::Changes, Trigger::Vault, stale)
                        .instrument(info_span!(parent: None, "rotation"))
                        .await?;
                }
            }
            sleep_until(next_round).await;
        }
    }

    async fn look(&self, path: &str, memory: &mut Memory) -> Result<Seen, VaultError> {
        if !memory.without_metadata.contains_key(path) {
            match self.vault.newest_version(path).await {
                Ok(Some(newest)) => return Ok(memory.seen(path, newest)),
                Err(VaultError::Absent(_)) => return Ok(Seen::Version(0)),
                Ok(None) | Err(VaultError::Denied(_)) => {}
                Err(other) => return Err(other),
            }
        }
        let read = self.vault.read_versioned(path, None).await;
        // A refused login or an expired token denies the values too, and says nothing about the policy.
        if matches!(read, Ok(_) | Err(VaultError::Absent(_))) {
            memory.without_metadata.entry(path.into()).or_insert_with(Instant::now);
        }
        let values = match read {
            Ok((_, newest)) if newest.number > 0 => return Ok(memory.seen(path, newest)),
            Ok((values, _)) => Some(values.0),
            Err(VaultError::Absent(_)) => None,
            Err(other) => return Err(other),
        };
        let hash = memory.key.hash_one(&values);
        Ok(match memory.hashes.insert(path.into(), hash) {
            Some(old) if old != hash => Seen::Changed,
            _ if values.is_none() => Seen::Version(0),
            None => Seen::Changed,
            Some(_) => Seen::Nothing,
        })
    }
}
