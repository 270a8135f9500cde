//! What qontract-reconcile has deployed before trueup took over, as the git history of the data tells it.

use std::{collections::BTreeMap, ops::ControlFlow};

use serde_json::Value;

use super::{
    ownership::INTEGRATION,
    saas::{Deploy, Entry, PeerSwitch},
};
use crate::{
    k8s::pod::items,
    model::Commit,
    repo::History,
    yaml::{self, Syntax},
};

const MAX_COMMITS: usize = 5000;
const MAX_REFS: usize = 50;
const MAX_PARSED_BYTES: usize = 64 << 20;

/// The `ref`s that each entry has had while qontract-reconcile deployed it, the newest first.
///
/// This function blocks while it reads git.
pub fn peer_refs(deploy: &Deploy, history: &History, tip: &Commit) -> anyhow::Result<BTreeMap<String, Vec<String>>> {
    let mut refs = BTreeMap::<String, Vec<String>>::new();
    let Some(PeerSwitch { cluster_file, list_file }) = deploy.peer_switch.as_deref() else { return Ok(refs) };
    let mut by_file = BTreeMap::<&str, Vec<&Entry>>::new();
    for entry in &deploy.entries {
        by_file.entry(&entry.place.file).or_default().push(entry);
    }
    for (file, entries) in by_file {
        let paths = [cluster_file, list_file, file];
        let has_gate = entries.iter().any(|entry| entry.gate.is_some());
        history.each_state(tip, &paths, MAX_COMMITS, |contents| {
            let [cluster, list, saas] = [0, 1, 2].map(|position| parsed(paths[position], &contents[position]));
            let found =
                entries.iter().filter_map(|entry| Some((entry, find_target(&saas, entry, &deploy.namespace_file)?)));
            let found = Vec::from_iter(found);
            if found.is_empty() {
                return ControlFlow::Break(());
            }
            let is_deployed = |(_, item): &(_, &Value)| item["disable"] != true && !is_switched_off(&cluster, &list);
            let deployed = Vec::from_iter(found.into_iter().filter(is_deployed));
            if deployed.is_empty() {
                return ControlFlow::Continue(());
            }
            for (entry, item) in deployed {
                let name = item["ref"].as_str().unwrap_or_default();
                let known = refs.entry(entry.key.clone()).or_default();
                if known.len() < MAX_REFS && !known.iter().any(|other| other == name) {
                    known.push(name.into());
                }
            }
            // Only a gate has a use for more than the newest `ref`.
            if has_gate { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(refs)
}

fn parsed(path: &str, content: &[u8]) -> Value {
    let node = yaml::parse(content, Syntax::of(path)).ok().flatten();
    let mut budget = MAX_PARSED_BYTES;
    node.and_then(|node| node.to_json(&mut budget)).unwrap_or_default()
}

/// A file that cannot be read proves nothing, and so counts as switched off.
fn is_switched_off(cluster: &Value, list: &Value) -> bool {
    if cluster.is_null() {
        return true;
    }
    if cluster["disable"].is_null() {
        return false;
    }
    let lists = [&cluster["disable"]["integrations"], &list["integrations"]];
    lists.into_iter().flat_map(items).any(|name| name == INTEGRATION.name)
}

/// Finds the item of `targets` that the entry stands for. `file` is a saas file, or the file of one entry.
fn find_target<'a>(file: &'a Value, entry: &Entry, namespace_file: &str) -> Option<&'a Value> {
    let lands_here = |target: &Value| match target["namespace"]["$ref"].as_str() {
        Some(path) => namespace_file.strip_prefix("data") == Some(path),
        None => target["namespaceSelector"].is_object(),
    };
    let has_entry_key = |template: &Value, target: &Value| {
        let names = [template["name"].as_str().unwrap_or_default(), target["name"].as_str().unwrap_or("default")];
        names.join("/") == entry.key
    };
    let listed = items(&file["resourceTemplates"])
        .flat_map(|template| items(&template["targets"]).filter(move |target| has_entry_key(template, target)));
    let deployed = |target: &&Value| lands_here(target) && target["ref"].is_string() && target["delete"] != true;
    // If two targets match, it is not known which of their selectors took this namespace.
    match listed.chain([file]).filter(deployed).collect::<Vec<_>>()[..] {
        [only] => Some(only),
        _ => None,
    }
}
