//! The order in which an app's namespaces get a change. It is looked up when it is needed, so a change to it runs nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{DesiredState, Endpoint, PodReplacement, owner::reach};
use crate::{
    catalog::{Entry, View},
    clients::kube::Namespace,
    config::{self, Pattern, WAVES_FILE, WavesFile},
    model::{PlannedWaves, Target},
    waves::{Phase, Rank, in_waves},
};

/// A longer promotion chain goes by name from there on.
const MAX_DEPTH: usize = 64;

pub struct WaveOrder<'a> {
    desired_state: &'a DesiredState,
    pub bake: Duration,
    clusters: Vec<Vec<Pattern>>,
}

impl DesiredState {
    /// `None` if waves are off for the app.
    pub fn wave_order(&self, app: &str, settings: &config::Waves) -> Option<WaveOrder<'_>> {
        let own = match self.catalog().get(WAVES_FILE) {
            Some(Entry::Resource(bytes)) => WavesFile::parse(bytes).ok().and_then(|mut file| file.apps.remove(app)),
            _ => None,
        };
        let own = own.unwrap_or_default();
        let bake = own.bake.unwrap_or(settings.bake).0;
        own.enabled.unwrap_or(settings.enabled).then_some(WaveOrder { desired_state: self, bake, clusters: own.order })
    }

    /// The app of a target that trueup applies, and whose changes may replace pods.
    pub fn staged_app(&self, target: &Target) -> Option<String> {
        let is_staged = self.registry.replaces_pods(&target.reconciler) != PodReplacement::Never
            && self.registry.cluster_of(target).is_some()
            && self.desired(target)?.is_applied;
        is_staged.then(|| self.owner(target))?.map(|owner| owner.app)
    }

    /// The targets in the namespace `home` that may replace pods.
    pub fn staged_in(&self, home: &str) -> impl Iterator<Item = &Target> {
        let is_staged = |target: &&Target| self.registry.replaces_pods(&target.reconciler) != PodReplacement::Never;
        self.targets_in(home).into_iter().filter(is_staged)
    }

    /// The namespace of such a target, with the credentials that its runs use.
    pub fn namespace_of(&self, target: &Target) -> Option<Namespace> {
        let (cluster, name) = target.namespace_path().split_once('/')?;
        self.desired(target)?.describe().endpoints.into_iter().find_map(|endpoint| match endpoint {
            Endpoint::Cluster(access) if access.cluster == cluster => Some(Namespace { access, name: name.into() }),
            _ => None,
        })
    }

    /// Those of `targets` that would go in waves, by app.
    pub fn in_waves<'t>(
        &self,
        targets: impl Iterator<Item = &'t Target>,
        settings: &config::Waves,
    ) -> Vec<(String, Duration, Vec<Vec<Target>>)> {
        let mut by_app = BTreeMap::<_, Vec<_>>::new();
        for (app, target) in targets.filter_map(|target| Some((self.staged_app(target)?, target))) {
            by_app.entry(app).or_default().push(target.clone());
        }
        let of_app = |(app, targets): (String, Vec<Target>)| {
            let order = self.wave_order(&app, settings)?;
            let waves = in_waves(order.ranked(targets));
            (waves.len() > 1).then_some((app, order.bake, waves))
        };
        by_app.into_iter().filter_map(of_app).collect()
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
        let phase = reach(&View::new(state.catalog()), file, &["environment", "servicePhase"]);
        match phase.and_then(|phase| phase.read::<&str>().ok()) {
            Some("dev") => Phase::Dev,
            Some("stage") => Phase::Stage,
            _ => Phase::Prod,
        }
    }

    /// How many namespaces come before `home` in its promotion chain.
    fn depth(&self, home: &str, room: usize, known: &mut BTreeMap<String, usize>) -> usize {
        if let Some(depth) = known.get(home) {
            return *depth;
        }
        // It stands while its publishers are looked at, so a circle ends here.
        known.insert(home.into(), 0);
        let state = self.desired_state;
        let desired = state.staged_in(home).filter_map(|target| state.desired(target));
        let publishers = BTreeSet::from_iter(desired.flat_map(|desired| desired.describe().promoted_from));
        let before = publishers.iter().filter(|publisher| room > 0 && *publisher != home);
        let depth = before.map(|publisher| 1 + self.depth(publisher, room - 1, known)).max().unwrap_or(0);
        known.insert(home.into(), depth);
        depth
    }
}
