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
    bus::{Bus, Lane, PollOutage, Trigger, VaultReads},
    clients::vault::{Revision, Vault, VaultError},
    model::Target,
};

/// However few the paths are, none is asked for more often.
const ROUND: Duration = Duration::from_secs(10);
/// This long lies between two looks for paths that are new or due.
const REST: Duration = Duration::from_secs(1);
/// The longest wait before a target that is still behind is woken again.
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
/// How long a denial of metadata is believed.
const DENIAL_LIFETIME: Duration = Duration::from_secs(600);

pub struct Poller {
    pub bus: Bus,
    pub vault: Arc<Vault>,
    pub settings: Arc<Settings>,
}

#[derive(Default)]
struct PollState {
    /// When each path was found to have values that we may read, and no metadata.
    without_metadata: HashMap<String, Instant>,
    /// KV v1 has no versions, so its values are compared. The hash has a random key, so it gives no weak secret away.
    hashes: HashMap<String, u64>,
    key: RandomState,
    /// The last wake-up of each reader that is behind, by path and reader.
    woken: HashMap<(String, Target), Wake>,
    /// When each path may be asked for again.
    due: HashMap<String, Instant>,
}

/// The last wake-up of a reader that is behind. Its run may read from a replica that lags, so one is not always enough.
struct Wake {
    newest: Revision,
    at: Instant,
    patience: Duration,
}

struct Reader<'a> {
    target: &'a Target,
    read: Revision,
}

enum Seen {
    Newest(Revision),
    /// The values of a KV v1 entry have changed, or there is no last round to compare them with.
    Changed,
    Nothing,
}

impl PollState {
    /// Whether to wake the reader now. The waits grow, so that a slow or failing one is not run in every round.
    fn is_due(&mut self, path: &str, reader: &Reader<'_>, newest: &Revision, now: Instant) -> bool {
        let key = (path.to_owned(), reader.target.clone());
        if reader.read == *newest {
            self.woken.remove(&key);
            return false;
        }
        let patience = match self.woken.get(&key).filter(|last| last.newest == *newest) {
            Some(last) if now < last.at + last.patience => return false,
            Some(last) => (2 * last.patience).min(LONGEST_PATIENCE),
            None => ROUND,
        };
        self.woken.insert(key, Wake { newest: newest.clone(), at: now, patience });
        true
    }

    fn forget_unread(&mut self, readers: &BTreeMap<&String, Vec<Reader<'_>>>) {
        let is_read_by = |path: &String, target: &Target| {
            readers.get(path).is_some_and(|all| all.iter().any(|reader| reader.target == target))
        };
        self.woken.retain(|(path, target), _| is_read_by(path, target));
        self.without_metadata.retain(|_, found| found.elapsed() < DENIAL_LIFETIME);
        self.hashes.retain(|path, _| readers.contains_key(path));
        self.due.retain(|path, due| *due > Instant::now() && readers.contains_key(path));
    }
}

fn readers_by_path<'a>(reads: impl Iterator<Item = &'a VaultReads>) -> BTreeMap<&'a String, Vec<Reader<'a>>> {
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for VaultReads { target, versions, created } in reads {
        for (path, number) in versions {
            let read = Revision { number: *number, created_time: created.get(path).cloned().unwrap_or_default() };
            readers.entry(path).or_default().push(Reader { target, read });
        }
    }
    readers
}

impl Poller {
    /// Polls whenever this worker holds the lease on polling. It never returns.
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
        let mut replica = self.bus.replica_of_vault_reads();
        let mut reads = HashMap::<String, VaultReads>::new();
        let mut state = PollState::default();
        let mut pace = interval(Duration::from_secs(1) / u32::from(self.settings.config.vault.polls_per_second.max(1)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_failed = String::new();
        let mut has_outage = self.bus.poll_outage().await?.is_some();
        loop {
            let next_round = Instant::now() + REST;
            let changes = replica.changes().await?;
            if changes.is_whole {
                reads.clear();
            }
            reads.extend(changes.values.into_iter().filter_map(|(key, read)| Some((key, read?))));
            let readers = readers_by_path(
                reads.values().filter(|read| self.settings.reconcilers.contains(&read.target.reconciler)),
            );
            state.forget_unread(&readers);
            if readers.is_empty() {
                self.note_outage(&mut has_outage, None).await?;
            }
            // A path that always fails must not keep those behind it from their turn.
            let mut round = Vec::from_iter(readers.into_iter().filter(|(path, _)| !state.due.contains_key(*path)));
            let first = round.partition_point(|(path, _)| **path <= last_failed);
            round.rotate_left(first);
            for (path, readers) in round {
                pace.tick().await;
                state.due.insert(path.clone(), Instant::now() + ROUND);
                let seen = self.look_up(path, &mut state).await;
                let outage = seen.as_ref().err().filter(|error| matches!(error, VaultError::Unreachable(_)));
                self.note_outage(&mut has_outage, outage).await?;
                let stale: Vec<Target> = match seen {
                    Ok(Seen::Newest(newest)) => readers
                        .iter()
                        .filter(|reader| state.is_due(path, reader, &newest, Instant::now()))
                        .map(|reader| reader.target.clone())
                        .collect(),
                    Ok(Seen::Changed) => readers.iter().map(|reader| reader.target.clone()).collect(),
                    // The rest of the round would only add to the outage.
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

    /// No run meets an outage for as long as nothing changes, so `status` and the page learn of it here.
    async fn note_outage(&self, has_outage: &mut bool, error: Option<&VaultError>) -> Result<()> {
        if *has_outage != error.is_some() {
            let outage = error.map(|error| PollOutage { since: jiff::Timestamp::now(), why: error.to_string() });
            self.bus.set_poll_outage(outage.as_ref()).await?;
            *has_outage = outage.is_some();
        }
        Ok(())
    }

    /// Asks for the metadata of an entry. If Vault has none for us, it reads the values.
    async fn look_up(&self, path: &str, state: &mut PollState) -> Result<Seen, VaultError> {
        if !state.without_metadata.contains_key(path) {
            match self.vault.newest_version(path).await {
                Ok(Some(newest)) => return Ok(Seen::Newest(newest)),
                Err(VaultError::Absent(_)) => return Ok(Seen::Newest(Revision::default())),
                Ok(None) | Err(VaultError::Denied(_)) => {}
                Err(other) => return Err(other),
            }
        }
        let read = self.vault.read_versioned(path, None).await;
        // A refused login or an expired token denies the values too, and says nothing about the policy.
        if matches!(read, Ok(_) | Err(VaultError::Absent(_))) {
            state.without_metadata.entry(path.into()).or_insert_with(Instant::now);
        }
        let values = match read {
            Ok((_, newest)) if newest.number > 0 => return Ok(Seen::Newest(newest)),
            Ok((values, _)) => Some(values.0),
            Err(VaultError::Absent(_)) => None,
            Err(other) => return Err(other),
        };
        let hash = state.key.hash_one(&values);
        let old_hash = state.hashes.insert(path.into(), hash);
        if old_hash.is_some_and(|old| old != hash) {
            return Ok(Seen::Changed);
        }
        if values.is_none() {
            return Ok(Seen::Newest(Revision::default()));
        }
        Ok(if old_hash.is_none() { Seen::Changed } else { Seen::Nothing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_woken_again_and_again_until_it_has_the_newest_version() {
        let target = Target::new("secret-sync", "prod/shop");
        let revision = |number, created: &str| Revision { number, created_time: created.into() };
        let start = Instant::now();
        for (read, expected) in [
            (revision(1, "monday"), &[0, 10, 30, 70, 130, 190][..]),
            (revision(2, "monday"), &[0, 10, 30, 70, 130, 190]),
            (revision(2, "tuesday"), &[]),
        ] {
            let mut state = PollState::default();
            let reader = Reader { target: &target, read };
            let is_due = |second: &u64| {
                state.is_due("secret/a", &reader, &revision(2, "tuesday"), start + Duration::from_secs(*second))
            };
            assert_eq!(Vec::from_iter((0..200).step_by(10).filter(is_due)), expected);
        }
    }
}
