//! What an order to roll back means, and when it is over. It needs only the data and the target's own record. Pure.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    model::{
        Code, Commit, Effect, Ending, Finding, FinishedOrder, Order, Request, Restoration, Rollback, UndoneRotation,
    },
    reconcilers::deploy::{
        record::{Config, Edit, Pin, PinDetails, Pins, Record, Row},
        saas::{Deploy, Entry},
    },
};

/// Every entry of every report names its differences, so only the first few are kept.
const MAX_DIFFERENCES: usize = 5;
/// A commit whose Jobs have never succeeded gets no verdict after a rollback, and must not hold up the others for ever.
const LONGEST_ROLLOUT: SignedDuration = SignedDuration::from_mins(15);

#[derive(Default)]
pub struct Rollbacks {
    /// They bring the record's pins up to date.
    pub edits: Vec<Edit>,
    pub findings: Vec<Finding>,
    pub finished: Vec<FinishedOrder>,
    /// An order that is in force stands behind the pins.
    pub is_ordered: bool,
}

impl Rollbacks {
    pub fn of(deploy: &Deploy, record: &Record, orders: &[Order]) -> Self {
        let mut rollbacks = Self::default();
        let mut pins = record.rollback.clone();
        rollbacks.end_outdated(deploy, record, &mut pins);
        for order in orders {
            let is_older = |pins: &mut Pins| pins.since < order.id;
            match &order.request {
                Request::Release if pins.take_if(is_older).is_some() => {}
                // It has ended only once a run has found the pins gone.
                Request::Release => rollbacks.finish(order, "it was released".into(), Ending::Done),
                Request::Rollback(request) if record.rollback.as_ref().is_none_or(|pins| pins.since < order.id) => {
                    rollbacks.begin(deploy, record, order, request, &mut pins);
                }
                Request::Rollback(_) if pins.is_none() => {
                    rollbacks.finish(order, "the data have another `ref` or other parameters".into(), Ending::ByPush);
                }
                Request::Rollback(_) | Request::Rerun(_) | Request::Undo(_) => {}
            }
        }
        let is_behind = |order: &Order| pins.as_ref().is_some_and(|pins| pins.since == order.id);
        rollbacks.is_ordered = orders.iter().any(is_behind);
        rollbacks.findings.extend(pins.as_ref().map(|pins| notice(deploy, record, pins)));
        rollbacks.edits.push(Edit::Pins(pins));
        rollbacks
    }

    fn finish(&mut self, order: &Order, reason: String, ending: Ending) {
        self.finished.push(FinishedOrder { id: order.id, reason, ending });
    }

    fn refuse(&mut self, order: &Order, reason: String) {
        self.findings.push(Code::NO_ROLLBACK.finding(&reason));
        self.finish(order, reason, Ending::Refused);
    }

    /// A pin ends for its own entry alone. One whose entry has a fault in the data stays, since it may be unchanged.
    fn end_outdated(&mut self, deploy: &Deploy, record: &Record, pins: &mut Option<Pins>) {
        let Some(Pins { entries, .. }) = pins else { return };
        entries.retain(|key, pin| {
            let stays = match deploy.entries.iter().find(|entry| entry.key == *key) {
                Some(entry) => !is_outdated(pin, entry, record),
                None => !deploy.faults.is_empty() || deploy.disabled.contains(key),
            };
            let ended = || {
                let over =
                    Code::ROLLBACK_ENDED.finding(format!("`{key}` has another release, so its rollback is over"));
                let entry = deploy.entries.iter().find(|entry| entry.key == *key);
                match entry.and_then(|entry| returning_commit(entry, pin, record)) {
                    Some(commit) => over
                        .about(format_args!("{} is no longer held back", commit.short()))
                        .with_effect(Effect::Nothing),
                    None => over,
                }
            };
            self.findings.extend((!stays).then(ended));
            stays
        });
        pins.take_if(|pins| pins.entries.is_empty());
    }

    fn begin(&mut self, deploy: &Deploy, record: &Record, order: &Order, request: &Rollback, pins: &mut Option<Pins>) {
        // Whoever repeats the command while it is going out does not mean to go back twice.
        if let Some(pins) = pins.as_mut().filter(|_| request.to.is_none() && is_restoring(record, order.id)) {
            pins.since = order.id;
            return;
        }
        let mut targets = targets(deploy, record, request.to.as_deref());
        let is_forbidden = |target: &Target<'_>| {
            record.configs.get(&target.to.config_hash).is_some_and(|config| !config.is_allowed_in(deploy))
        };
        if let Some(Target { entry, .. }) = targets.iter().find(|target| is_forbidden(target)) {
            let why = "has a secret parameter outside the present `allowedSecretParameterPaths`";
            return self.refuse(order, format!("the earlier release of `{}` {why}", entry.key));
        }
        let had_targets = !targets.is_empty();
        // A paused target writes no pins, and its fix may be merged meanwhile.
        targets.retain(|target| !has_moved_since(request, target.entry));
        if targets.is_empty() && had_targets {
            let ended = "the data have another `ref` or other parameters";
            self.findings.push(Code::ROLLBACK_ENDED.finding(format!("{ended}, so the rollback is over")));
            return self.finish(order, ended.into(), Ending::ByPush);
        } else if targets.is_empty() {
            let why = match request.to {
                Some(_) => "the deploy record has no earlier release of that commit",
                None => "no earlier release was healthy",
            };
            return self.refuse(order, format!("there is nothing to roll back to: {why}"));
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
    pinned.any(|entry| record.newest(entry).is_some_and(|row| row.rolled_back || is_rolling_out(row)))
}

fn has_moved_since(request: &Rollback, entry: &Entry) -> bool {
    request.refs.get(&entry.key).is_some_and(|old| old != entry.source.reference.name())
        || request.parameters.get(&entry.key).is_some_and(|old| *old != Config::of(entry).digest())
}

/// A branch that moves on is no new release of the data, since its next commit may hold the same fault.
fn is_outdated(pin: &Pin, entry: &Entry, record: &Record) -> bool {
    let has_new_ref = pin.reference.as_ref().is_some_and(|old| old != entry.source.reference.name());
    let Some(details) = &pin.details else { return has_new_ref };
    let versions = record.newest(&entry.key).map(|row| &row.vault_versions);
    has_new_ref
        || details.data_parameters != Config::of(entry).digest()
        || pin.is_outgrown_by(|path| versions?.get(path))
}

/// The commit that was rolled back, if only the parameters are new.
fn returning_commit<'a>(entry: &Entry, pin: &Pin, record: &'a Record) -> Option<&'a Commit> {
    let blamed = record.rows(&entry.key).iter().find(|row| row.rolled_back)?;
    let has_same_ref = pin.reference.as_deref() == Some(entry.source.reference.name());
    (has_same_ref && blamed.commit != pin.commit).then_some(&blamed.commit)
}

fn notice(deploy: &Deploy, record: &Record, pins: &Pins) -> Finding {
    let held = |(entry, pin): (&String, &Pin)| {
        let has_config = pin.details.as_ref().is_some_and(|details| {
            record.configs.contains_key(&details.config_hash)
                || deploy.entries.iter().any(|own| own.config_hash == details.config_hash)
        });
        let remark = if has_config { "" } else { " with the parameters of the data, since its own are not on record" };
        format!("`{entry}` at {}{remark}", pin.commit.short())
    };
    let mut message = format!("a rollback holds {}", Vec::from_iter(pins.entries.iter().map(held)).join(", "));
    let details = pins.entries.values().filter_map(|pin| pin.details.as_ref());
    if let Some(PinDetails { by, ordered_at, reason, .. }) = details.max_by_key(|details| details.ordered_at) {
        message = format!("rolled back by {by} at {ordered_at:.0}: {reason}; {message}");
    }
    let target = deploy.target().replace('\'', r"'\''");
    Code::ROLLED_BACK.finding(message).help(format!("trueup rollback --release '{target}'"))
}

/// What a rollback with no `--to` would restore, by entry.
pub fn previous(deploy: &Deploy, record: &Record, now: Timestamp) -> BTreeMap<String, Restoration> {
    let described = |target: Target<'_>| (target.entry.key.clone(), target.restoration(record));
    let targets = if is_restoring(record, now) { Vec::new() } else { targets(deploy, record, None) };
    targets.into_iter().map(described).collect()
}

/// The release that one entry goes back to.
struct Target<'a> {
    entry: &'a Entry,
    from: &'a Row,
    to: &'a Row,
    /// How many releases are newer than `to`.
    position: usize,
}

fn targets<'a>(deploy: &'a Deploy, record: &'a Record, commit: Option<&str>) -> Vec<Target<'a>> {
    let entries = if commit.is_some() { deploy.entries.iter().collect() } else { suspects(deploy, record) };
    entries.into_iter().filter_map(|entry| Target::of(entry, record, commit)).collect()
}

/// The entries whose newest release has never been healthy, or else the ones that were deployed last.
fn suspects<'a>(deploy: &'a Deploy, record: &Record) -> Vec<&'a Entry> {
    let newest = |entry: &'a Entry| Some((entry, record.history(&entry.key).next()?));
    let all = Vec::from_iter(deploy.entries.iter().filter_map(newest));
    let has_unproven = all.iter().any(|(_, row)| !row.has_ever_been_healthy());
    let last = all.iter().map(|(_, row)| row.deployed_at).max();
    let is_suspect =
        |row: &Row| if has_unproven { !row.has_ever_been_healthy() } else { Some(row.deployed_at) == last };
    all.iter().filter(|(_, row)| is_suspect(row)).map(|(entry, _)| *entry).collect()
}

impl<'a> Target<'a> {
    fn of(entry: &'a Entry, record: &'a Record, commit: Option<&str>) -> Option<Self> {
        let from = record.history(&entry.key).next()?;
        let is_blocked = |row: &Row| entry.gate.as_ref().is_some_and(|gate| gate.is_blocked(&row.commit));
        let mut earlier = record
            .history(&entry.key)
            .enumerate()
            .filter(|(_, row)| !is_blocked(row) && would_differ(entry, record, from, row));
        let (position, to) = match commit {
            None => {
                let is_blamed = |(position, row): &(usize, &Row)| {
                    record
                        .history(&entry.key)
                        .take(*position)
                        .any(|newer| newer.rolled_back && newer.is_same_release(row))
                };
                earlier.find(|candidate| candidate.1.is_good() && !is_blamed(candidate))?
            }
            Some(start) => {
                let mut named = earlier.filter(|(_, row)| row.commit.as_str().starts_with(start));
                named.clone().find(|(_, row)| row.is_good()).or_else(|| named.next())?
            }
        };
        Some(Self { entry, from, to, position })
    }

    fn rotations(&self) -> BTreeMap<String, UndoneRotation> {
        rotations(self.from, self.to)
    }

    /// A rotation that the `earlier` pin has undone stays undone.
    fn pin(&self, order: &Order, earlier: Option<&Pin>) -> Pin {
        let Self { entry, from, to, .. } = self;
        let mut rotations = self.rotations();
        for (path, undone) in earlier.iter().flat_map(|pin| &pin.details).flat_map(|details| &details.rotations) {
            let own = rotations.entry(path.clone()).or_insert(*undone);
            own.bad = own.bad.max(undone.bad);
        }
        let details = PinDetails {
            ordered_at: order.id,
            by: order.by.clone(),
            reason: order.reason.clone(),
            config_hash: to.config_hash.clone(),
            data_parameters: Config::of(entry).digest(),
            rotations,
            is_only_rotation: from.commit == to.commit && from.config_hash == to.config_hash,
        };
        Pin { commit: to.commit.clone(), reference: Some(entry.source.reference.name().into()), details: Some(details) }
    }

    fn restoration(&self, record: &Record) -> Restoration {
        let configs = record.configs.get(&self.from.config_hash).zip(record.configs.get(&self.to.config_hash));
        let mut differences = configs.map(|(from, to)| from.differences(to)).unwrap_or_default();
        differences.extend(self.rotations().into_keys().map(|path| format!("the secret `{path}`")));
        if differences.len() > MAX_DIFFERENCES {
            differences.splice(MAX_DIFFERENCES.., [format!("{} more", differences.len() - MAX_DIFFERENCES)]);
        }
        Restoration { commit: self.to.commit.clone(), differences }
    }
}

fn rotations(from: &Row, to: &Row) -> BTreeMap<String, UndoneRotation> {
    let undone = |(path, bad): (&String, &u32)| {
        let good = *to.vault_versions.get(path).filter(|good| *good < bad)?;
        Some((path.clone(), UndoneRotation { bad: *bad, good }))
    };
    from.vault_versions.iter().filter_map(undone).collect()
}

/// Whether restoring `to` would change what is rendered. Parameters that are not on record cannot be restored.
fn would_differ(entry: &Entry, record: &Record, from: &Row, to: &Row) -> bool {
    let config = |row: &Row| {
        if row.config_hash == entry.config_hash {
            Some(Config::of(entry))
        } else {
            record.configs.get(&row.config_hash).cloned()
        }
    };
    let has_other_parameters =
        || from.config_hash != to.config_hash && config(to).is_some_and(|old| Some(old) != config(from));
    from.commit != to.commit || !rotations(from, to).is_empty() || has_other_parameters()
}
