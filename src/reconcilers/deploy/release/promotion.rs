//! The commit that an entry which is pinned could move to. Pure.

use super::gate::GateCheck;
use crate::{
    model::{ChannelData, Commit, ParentConfig, Promotion},
    reconcilers::deploy::{
        record::Row,
        saas::{Channel, Publisher},
    },
};

/// The error says why the next commit is not ready, if there is a next one.
pub fn proposed(check: &GateCheck<'_>, target: &str) -> Result<Promotion, Option<String>> {
    let GateCheck { entry, gate, .. } = check;
    let pinned = entry.source.reference.commit().ok_or(None)?;
    let next = &gate.publishers().next().and_then(|first| running(check, first)).ok_or(None)?.commit;
    if !is_news(check, &pinned, next) || gate.is_blocked(next) {
        return Err(None);
    }
    let runs_it =
        |publisher: &&Publisher| running(check, publisher).is_some_and(|row| row.commit == *next && row.is_good());
    if let Some(behind) = gate.publishers().find(|publisher| !runs_it(publisher)) {
        return Err(Some(format!("{} is not healthy in {behind}", next.short())));
    } else if let Some(why) = check.unsoaked(next) {
        return Err(Some(why));
    }
    let data = gate.channels.iter().filter_map(|channel| {
        let first = channel.publishers.first()?;
        let hash = running(check, first)?.config_hash.clone();
        let parent = ParentConfig { parent_saas: first.saas.to_string(), target_config_hash: hash };
        Some(ChannelData { channel: channel.name.to_string(), data: vec![parent] })
    });
    Ok(Promotion {
        target: target.into(),
        entry: entry.key.clone(),
        file: gate.place.file.to_string(),
        line: gate.line,
        from: pinned,
        to: next.clone(),
        auto: gate.is_automatic,
        promotion_data: data.collect(),
    })
}

/// What a publisher runs, unless a rollback holds it there.
fn running<'a>(check: &GateCheck<'a>, publisher: &Publisher) -> Option<&'a Row> {
    let record = check.record_of(publisher)?;
    record.newest(&publisher.entry).filter(|_| record.pin(&publisher.entry).is_none())
}

/// A commit that the entry has run is never proposed again, least of all one that was rolled back.
fn is_news(check: &GateCheck<'_>, pinned: &Commit, next: &Commit) -> bool {
    if next == pinned {
        return check.gate.follows_config
            && check.gate.channels.iter().any(|channel| has_new_config(check, channel, next));
    }
    check.record.history(&check.entry.key).all(|row| row.commit != *next)
}

/// Beside a hash of qontract-reconcile's, only a change that the record itself shows is one.
fn has_new_config(check: &GateCheck<'_>, channel: &Channel, commit: &Commit) -> bool {
    if channel.config_hash.is_none() {
        return false;
    } else if check.knows_hash(channel) {
        return !check.has_config(channel, commit);
    }
    channel.publishers.iter().any(|publisher| {
        let rows = check.rows_of(publisher);
        rows.iter().any(|row| row.config_hash != rows[0].config_hash)
    })
}
