//! The order in which an app's namespaces get a change. It is looked up when it is needed, so a change to it runs nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{DesiredState, Endpoint, PodReplacement, owner::field_at};
use crate::{
    catalog::{Entry, View},
    clients::kube::Namespace,
    config::{self, Pattern, WAVES_FILE, WavesFile},
    model::{PlannedWaves, Target},
    waves::{Phase, Rank, in_waves},
};

/// Namespaces that lie deeper than this in a promotion chain are ordered by name.
const MAX_DEPTH: usize = 64;

pub struct WaveOrder<'a> {
    desired_state: &'a DesiredState,
    pub bake: Duration,
    clusters: Vec<Vec<Pattern>>,
}

impl DesiredState {
    /// Returns the app's order, or `None` if waves are off for it.
    pub fn wave_order(&self, app: &str, settings: &config::Waves) -> Option<WaveOrder<'_>> {
        let own = match self.catalog().get(WAVES_FILE) {
            Some(Entry::Resource(bytes)) => WavesFile::parse(bytes).ok().and_then(|mut file| file.apps.remove(app)),
            _ => None,
        };
        let own = own.unwrap_or_default();
        if !own.enabled.unwrap_or(settings.enabled) {
            return None;
        }
        let bake = own.bake.unwrap_or(settings.bake).0;
        Some(WaveOrder { desired_state: self, bake, clusters: own.order })
    }

    /// The app of a target that trueup applies, and whose changes may replace pods.
    pub fn staged_app(&self, target: &Target) -> Option<String> {
        let is_staged = self.registry.replaces_pods(&target.reconciler) != PodReplacement::Never
            && self.registry.cluster_of(target).is_some()
            && self.is_applied(target);
        if !is_staged {
            return None;
        }
        Some(self.owner(target)?.app)
    }

    /// The targets in the namespace `namespace` that may replace pods.
    pub fn staged_in(&self, namespace: &str) -> impl Iterator<Item = &Target> {
        let is_staged = |target: &&Target| self.registry.replaces_pods(&target.reconciler) != PodReplacement::Never;
        self.targets_in(namespace).into_iter().filter(is_staged)
    }

    /// Returns the namespace of a target, with the credentials that its runs use.
    pub fn namespace_of(&self, target: &Target) -> Option<Namespace> {
        let (cluster, name) = target.namespace_path().split_once('/')?;
        self.desired(target)?.describe().endpoints.into_iter().find_map(|endpoint| match endpoint {
            Endpoint::Cluster(access) if access.cluster == cluster => Some(Namespace { access, name: name.into() }),
            _ => None,
        })
    }

    /// Returns each app whose `targets` would go in several waves, with its bake time and its waves.
    pub fn in_waves<'t>(
        &self,
        targets: impl Iterator<Item = &'t Target>,
        settings: &config::Waves,
    ) -> Vec<(String, Duration, Vec<Vec<Target>>)> {
        let mut by_app = BTreeMap::<_, Vec<_>>::new();
        for (app, target) in targets.filter_map(|target| Some((self.staged_app(target)?, target))) {
            by_app.entry(app).or_default().push(target.clone());
        }
        let mut apps = Vec::new();
        for (app, targets) in by_app {
            let Some(order) = self.wave_order(&app, settings) else { continue };
            let waves = in_waves(order.ranked(targets));
            if waves.len() > 1 {
                apps.push((app, order.bake, waves));
            }
        }
        apps
    }

    /// How a change that replaces the pods of these targets would go out.
    pub fn planned_waves(&self, disrupting: &[Target], settings: &config::Waves) -> Vec<PlannedWaves> {
        let namespaces = |wave: Vec<Target>| {
            let mut names = Vec::from_iter(wave.iter().map(|target| target.namespace_path().to_owned()));
            names.dedup();
            names
        };
        let planned = |(app, bake, waves): (_, _, Vec<_>)| PlannedWaves {
            app,
            bake: humantime::format_duration(bake).to_string(),
            waves: waves.into_iter().map(namespaces).collect(),
        };
        self.in_waves(disrupting.iter(), settings).into_iter().map(planned).collect()
    }
}

impl WaveOrder<'_> {
    pub fn ranked(&self, targets: Vec<Target>) -> Vec<(Target, Rank)> {
        let mut depths = BTreeMap::new();
        let rank = |target: Target| {
            let cluster = target.name.split('/').next().unwrap_or_default();
            let position = self.clusters.iter().position(|wave| wave.iter().any(|glob| glob.matches(cluster)));
            let rank =
                Rank::new(self.phase(&target), position, self.depth(target.namespace_path(), MAX_DEPTH, &mut depths));
            (target, rank)
        };
        targets.into_iter().map(rank).collect()
    }

    fn phase(&self, target: &Target) -> Phase {
        let state = self.desired_state;
        let named = state.desired(target).and_then(|desired| desired.describe().namespace_file);
        let file = match named.as_ref().or(state.file_of(target)).and_then(|path| state.catalog().get(path)) {
            Some(Entry::Document(file)) => file.root(),
            _ => return Phase::Prod,
        };
        let phase = field_at(&View::new(state.catalog()), file, &["environment", "servicePhase"]);
        match phase.and_then(|phase| phase.read::<&str>().ok()) {
            Some("dev") => Phase::Dev,
            Some("stage") => Phase::Stage,
            _ => Phase::Prod,
        }
    }

    /// How many namespaces come before `namespace` in its promotion chain.
    fn depth(&self, namespace: &str, steps_left: usize, known: &mut BTreeMap<String, usize>) -> usize {
        if let Some(depth) = known.get(namespace) {
            return *depth;
        }
        // This depth stands in while the publishers are looked at, so a circle ends here.
        known.insert(namespace.into(), 0);
        let state = self.desired_state;
        let desired = state.staged_in(namespace).filter_map(|target| state.desired(target));
        let publishers = BTreeSet::from_iter(desired.flat_map(|desired| desired.describe().promoted_from));
        let before = publishers.iter().filter(|publisher| steps_left > 0 && *publisher != namespace);
        let depth = before.map(|publisher| 1 + self.depth(publisher, steps_left - 1, known)).max().unwrap_or(0);
        known.insert(namespace.into(), depth);
        depth
    }
}
