//! Which worker watches which cluster. Pure, so that all workers come to the same answer.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use smol_str::SmolStr;

/// Returns the clusters that `me` watches, by rendezvous hashing with a cap. No worker gets more than its part, rounded
/// up, and most clusters stay where they are when workers or clusters come and go.
pub fn share<'a>(
    clusters: impl ExactSizeIterator<Item = &'a SmolStr>,
    workers: &[String],
    me: &str,
) -> BTreeSet<SmolStr> {
    let cap = clusters.len().div_ceil(workers.len().max(1));
    let mut loads: Vec<(&String, usize)> = workers.iter().map(|worker| (worker, 0)).collect();
    let mut mine = BTreeSet::new();
    for cluster in clusters {
        let affinity = |worker: &str| Sha256::new().chain_update(worker).chain_update(cluster.as_bytes()).finalize();
        let with_room = loads.iter_mut().filter(|(_, load)| *load < cap);
        let Some((worker, load)) = with_room.max_by_key(|(worker, _)| affinity(worker)) else { continue };
        *load += 1;
        if *worker == me {
            mine.insert(cluster.clone());
        }
    }
    mine
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn every_cluster_has_one_watcher_and_none_has_more_than_its_part(
            clusters in prop::collection::btree_set("[a-z]{3}".prop_map(SmolStr::from), 0..20),
            workers in prop::collection::hash_set("[a-z]{3}", 1..5),
        ) {
            let mut workers = Vec::from_iter(workers);
            let mut watched = Vec::new();
            for me in workers.clone() {
                // Each worker may list the others in another order.
                workers.rotate_left(1);
                let mine = share(clusters.iter(), &workers, &me);
                prop_assert!(mine.len() <= clusters.len().div_ceil(workers.len()));
                watched.extend(mine);
            }
            watched.sort();
            prop_assert_eq!(watched, Vec::from_iter(clusters));
        }
    }
}
