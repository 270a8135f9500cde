//! What an order to roll back means, and when it is over. It needs only the data and the target's own record. Pure.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::rollback_target::{RollbackTarget, rollback_targets};
use crate::{
    model::{
        Code, Commit, Effect, Ending, Finding, FinishedOrder, Order, PreviousRelease, Request, Rollback, always_quoted,
    },
    reconcilers::deploy::{
        record::{Config, Edit, Pin, PinDetails, Pins, Record, Row},
        saas::{Deploy, Entry},
    },
};

const DATA_HAVE_MOVED: &str = "the data have another `ref` or other parameters";
/// A commit whose Jobs have never succeeded gets no verdict after a rollback, and must not hold up the others for ever.
const LONGEST_ROLLOUT: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Default)]
pub struct Rollbacks {
    /// These edits bring the record's pins up to date.
    pub edits: Vec<Edit>,
    pub findings: Vec<Finding>,
    pub finished: Vec<FinishedOrder>,
    /// An operator's order matches the pins. Anybody in the namespace could have written a pin, so one without an
    /// order restores nothing.
    pub is_ordered: bool,
}

impl Rollbacks {
    pub fn of(deploy: &Deploy, record: &Record, orders: &[Order]) -> Self {
        let mut rollbacks = Self::default();
        let mut pins = record.rollback.clone();
        rollbacks.end_outdated(deploy, record, &mut pins);
        for order in orders {
            match &order.request {
                Request::Release => rollbacks.release(order, &mut pins),
                Request::Rollback(request) => {
                    let is_new = record.rollback.as_ref().is_none_or(|recorded| recorded.since < order.id);
                    if is_new {
                        rollbacks.begin(deploy, record, order, request, &mut pins);
                    } else if pins.is_none() {
                        rollbacks.finish(order, DATA_HAVE_MOVED.into(), Ending::ByPush);
                    }
                }
                Request::Rerun(_) | Request::Undo(_) => {}
            }
        }
        if let Some(pins) = &pins {
            rollbacks.is_ordered = orders.iter().any(|order| order.id == pins.since);
            rollbacks.findings.push(notice(deploy, record, pins));
        }
        rollbacks.edits.push(Edit::Pins(pins));
        rollbacks
    }

    /// Removes the pins that are older than the order. The order ends only once a run has found them gone.
    fn release(&mut self, order: &Order, pins: &mut Option<Pins>) {
        if pins.as_ref().is_some_and(|pins| pins.since < order.id) {
            *pins = None;
        } else {
            self.finish(order, "it was released".into(), Ending::Done);
        }
    }

    fn finish(&mut self, order: &Order, reason: String, ending: Ending) {
        self.finished.push(FinishedOrder { id: order.id, reason, ending });
    }

    fn refuse(&mut self, order: &Order, reason: String) {
        self.findings.push(Code::NO_ROLLBACK.finding(&reason));
        self.finish(order, reason, Ending::Refused);
    }

    /// Removes each pin whose entry has another release in the data, or is gone.
    ///
    /// The pin of an entry with a fault in the data stays, since the entry may be unchanged.
    fn end_outdated(&mut self, deploy: &Deploy, record: &Record, pins: &mut Option<Pins>) {
        let Some(Pins { entries, .. }) = pins else { return };
        entries.retain(|key, pin| {
            let entry = deploy.entries.iter().find(|entry| entry.key == *key);
            let stays = match entry {
                Some(entry) => !is_outdated(pin, entry, record),
                None => !deploy.faults.is_empty() || deploy.disabled.contains(key),
            };
            if !stays {
                let returning = entry.and_then(|entry| returning_commit(entry, pin, record));
                self.findings.push(end_notice(key, returning));
            }
            stays
        });
        pins.take_if(|pins| pins.entries.is_empty());
    }

    fn begin(&mut self, deploy: &Deploy, record: &Record, order: &Order, request: &Rollback, pins: &mut Option<Pins>) {
        // Whoever repeats the command while it is going out does not mean to go back twice.
        if let Some(pins) = pins
            && request.to.is_none()
            && is_restoring(record, order.id)
        {
            pins.since = order.id;
            return;
        }
        let mut targets = rollback_targets(deploy, record, request.to.as_deref());
        if let Some(forbidden) = targets.iter().find(|target| target.reads_forbidden_secret(deploy, record)) {
            let why = "has a secret parameter outside the present `allowedSecretParameterPaths`";
            return self.refuse(order, format!("the earlier release of `{}` {why}", forbidden.entry.key));
        }
        if targets.is_empty() {
            let why = match request.to {
                Some(_) => "the deploy record has no earlier release of that commit",
                None => "no earlier release was healthy",
            };
            return self.refuse(order, format!("there is nothing to roll back to: {why}"));
        }
        // A paused target writes no pins, and its fix may be merged meanwhile.
        targets.retain(|target| !has_moved_since(request, target.entry));
        if targets.is_empty() {
            self.findings.push(Code::ROLLBACK_ENDED.finding(format!("{DATA_HAVE_MOVED}, so the rollback is over")));
            return self.finish(order, DATA_HAVE_MOVED.into(), Ending::ByPush);
        }
        let pins = pins.get_or_insert(Pins { since: order.id, entries: BTreeMap::new() });
        pins.since = order.id;
        for target in targets {
            self.edits.push(Edit::RolledBack(target.entry.key.clone(), target.position));
            let pin = target.pin(order, pins.entries.get(&target.entry.key));
            pins.entries.insert(target.entry.key.clone(), pin);
        }
    }
}

/// Whether a rollback has yet to be written, or to turn out healthy or failing.
pub fn is_restoring(record: &Record, now: Timestamp) -> bool {
    let is_rolling_out = |row: &Row| {
        row.healthy_at.is_none() && row.failed_at.is_none() && now.duration_since(row.deployed_at) < LONGEST_ROLLOUT
    };
    let mut pinned = record.rollback.iter().flat_map(|pins| pins.entries.keys());
    // The newest row is the rolled-back one until the restored release is recorded.
    pinned.any(|entry| record.newest(entry).is_some_and(|row| row.rolled_back || is_rolling_out(row)))
}

fn has_moved_since(request: &Rollback, entry: &Entry) -> bool {
    request.refs.get(&entry.key).is_some_and(|old| old != entry.source.reference.name())
        || request.parameters.get(&entry.key).is_some_and(|old| *old != Config::of(entry).digest())
}

/// Whether the data have given the entry another release since it was pinned.
///
/// A branch that moves on does not count, since its next commit may hold the same fault.
/// Newer Vault versions count only if the rollback undid nothing but rotations, and each of those secrets is newer.
fn is_outdated(pin: &Pin, entry: &Entry, record: &Record) -> bool {
    let has_new_ref = pin.reference.as_ref().is_some_and(|old| old != entry.source.reference.name());
    let Some(details) = &pin.details else { return has_new_ref };
    let versions = record.newest(&entry.key).map(|row| &row.vault_versions);
    has_new_ref
        || details.data_parameters != Config::of(entry).digest()
        || pin.is_outgrown_by(|path| versions?.get(path))
}

/// Returns the rolled-back commit if it may be deployed again, because the pin ends with the `ref` unchanged.
fn returning_commit<'a>(entry: &Entry, pin: &Pin, record: &'a Record) -> Option<&'a Commit> {
    let blamed = record.rows(&entry.key).iter().find(|row| row.rolled_back)?;
    let has_same_ref = pin.reference.as_deref() == Some(entry.source.reference.name());
    (has_same_ref && blamed.commit != pin.commit).then_some(&blamed.commit)
}

fn end_notice(entry: &str, returning: Option<&Commit>) -> Finding {
    let notice = Code::ROLLBACK_ENDED.finding(format!("`{entry}` has another release, so its rollback is over"));
    let Some(commit) = returning else { return notice };
    notice.about(format_args!("{} is no longer held back", commit.short())).with_effect(Effect::Nothing)
}

/// Whether the configuration that the pin restores is in the record or in the data.
fn has_known_config(deploy: &Deploy, record: &Record, pin: &Pin) -> bool {
    let Some(PinDetails { config_hash, .. }) = &pin.details else { return false };
    record.configs.contains_key(config_hash) || deploy.entries.iter().any(|entry| entry.config_hash == *config_hash)
}

fn notice(deploy: &Deploy, record: &Record, pins: &Pins) -> Finding {
    let held = |(entry, pin): (&String, &Pin)| {
        let has_config = has_known_config(deploy, record, pin);
        let remark = if has_config { "" } else { " with the parameters of the data, since its own are not on record" };
        format!("`{entry}` at {}{remark}", pin.commit.short())
    };
    let mut message = format!("a rollback holds {}", Vec::from_iter(pins.entries.iter().map(held)).join(", "));
    let details = pins.entries.values().filter_map(|pin| pin.details.as_ref());
    if let Some(PinDetails { by, ordered_at, reason, .. }) = details.max_by_key(|details| details.ordered_at) {
        message = format!("rolled back by {by} at {ordered_at:.0}: {reason}; {message}");
    }
    let target = always_quoted(&deploy.target());
    Code::ROLLED_BACK.finding(message).help(format!("trueup rollback --release {target}"))
}

/// What a rollback with no `--to` would restore, by entry.
pub fn previous(deploy: &Deploy, record: &Record, now: Timestamp) -> BTreeMap<String, PreviousRelease> {
    if is_restoring(record, now) {
        return BTreeMap::new();
    }
    let described = |target: RollbackTarget<'_>| (target.entry.key.clone(), target.restoration(record));
    rollback_targets(deploy, record, None).into_iter().map(described).collect()
}
