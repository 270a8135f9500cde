//! The commit that an entry which is pinned could move to. Pure.

use super::gate::GateCheck;
use crate::{
    model::{ChannelData, Commit, ParentConfig, Promotion},
    reconcilers::deploy::{
        record::Row,
        saas::{Channel, Publisher},
    },
};

/// Returns `Ok(None)` if the entry has no next commit. An error says why the next commit is not ready.
pub fn proposed(check: &GateCheck<'_>, target: &str) -> Result<Option<Promotion>, String> {
    let GateCheck { entry, gate, .. } = check;
    let Some(pinned) = entry.source.reference.commit() else { return Ok(None) };
    let Some(first_publisher) = gate.publishers().next() else { return Ok(None) };
    let Some(Row { commit: next, .. }) = running(check, first_publisher) else { return Ok(None) };
    if !is_worth_proposing(check, &pinned, next) || gate.is_blocked(next) {
        return Ok(None);
    }
    let runs_it =
        |publisher: &&Publisher| running(check, publisher).is_some_and(|row| row.commit == *next && row.is_good());
    if let Some(behind) = gate.publishers().find(|publisher| !runs_it(publisher)) {
        return Err(format!("{} is not healthy in {behind}", next.short()));
    }
    if let Some(why) = check.unsoaked(next) {
        return Err(why);
    }
    let data = gate.channels.iter().filter_map(|channel| {
        let first = channel.publishers.first()?;
        let hash = running(check, first)?.config_hash.clone();
        let parent = ParentConfig { parent_saas: first.saas.to_string(), target_config_hash: hash };
        Some(ChannelData { channel: channel.name.to_string(), data: vec![parent] })
    });
    Ok(Some(Promotion {
        target: target.into(),
        entry: entry.key.clone(),
        file: gate.place.file.to_string(),
        line: gate.line,
        from: pinned,
        to: next.clone(),
        auto: gate.is_automatic,
        promotion_data: data.collect(),
    }))
}

/// What a publisher runs, unless a rollback holds it there.
fn running<'a>(check: &GateCheck<'a>, publisher: &Publisher) -> Option<&'a Row> {
    let record = check.record_of(publisher)?;
    if record.pin(&publisher.entry).is_some() {
        return None;
    }
    record.newest(&publisher.entry)
}

/// A commit that the entry has run is never proposed again, except for the pinned one with a new configuration.
fn is_worth_proposing(check: &GateCheck<'_>, pinned: &Commit, next: &Commit) -> bool {
    if next == pinned {
        return check.gate.follows_config
            && check.gate.channels.iter().any(|channel| has_new_config(check, channel, next));
    }
    check.record.history(&check.entry.key).all(|row| row.commit != *next)
}

/// Whether the channel's configuration differs from its `target_config_hash`.
///
/// A hash that qontract-reconcile wrote cannot be compared, so then only a change within the record counts.
fn has_new_config(check: &GateCheck<'_>, channel: &Channel, commit: &Commit) -> bool {
    if channel.config_hash.is_none() {
        return false;
    }
    if check.knows_hash(channel) {
        return !check.has_config(channel, commit);
    }
    channel.publishers.iter().any(|publisher| {
        let rows = check.rows_of(publisher);
        rows.iter().any(|row| row.config_hash != rows[0].config_hash)
    })
}
