//! The watches of one cluster. Nothing about an object is remembered: whenever a watch starts or changes, the targets
//! behind it are woken, so it does not matter what was missed, or by whom.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use imbl::ordmap::DiffItem;
use smol_str::SmolStr;
use tokio::{
    sync::{mpsc, watch},
    task::block_in_place,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span, warn};

use super::{
    connection::{Connector, News, Scope},
    doubts::{Doubt, Doubts, Named},
    interests::{Interests, Watchers},
    wake_limiter::WakeLimiter,
};
use crate::{
    bus::{Bus, Lane, Trigger},
    clients::kube::{ChangedObject, WatchEvent},
    framework::{Objects, Watch},
    model::Target,
    retry::Schedule,
};

/// The events of a burst are taken together, so that the broker is asked once about each target.
const MAX_BATCH: usize = 1024;
const AT_ONCE: usize = 32;

/// Which objects of a connection wake a target.
#[derive(PartialEq)]
struct Route {
    target: Target,
    objects: Objects,
}

/// The routes of a connection, by the namespace that they are about.
type Routes = HashMap<Option<SmolStr>, Vec<Route>>;

struct Connection {
    routes: Routes,
    _task: AbortOnDropHandle<()>,
}

struct ClusterWatch<'a> {
    bus: &'a Bus,
    connector: &'a Connector,
    cluster: &'a str,
    /// The routes were made for these targets.
    watchers: Watchers,
    connections: HashMap<Arc<Scope>, Connection>,
    /// These are watched one namespace at a time.
    forbidden: HashSet<Arc<Scope>>,
    news: mpsc::UnboundedSender<(Arc<Scope>, News)>,
    doubts: Doubts,
    wake_limiter: WakeLimiter,
}

/// Runs until the sender of `interests` is dropped.
pub async fn watch(bus: &Bus, connector: &Connector, cluster: &str, mut interests: watch::Receiver<Arc<Interests>>) {
    let (news, mut inbox) = mpsc::unbounded_channel();
    let mut state = ClusterWatch {
        bus,
        connector,
        cluster,
        watchers: Watchers::new(),
        connections: HashMap::new(),
        forbidden: HashSet::new(),
        news,
        doubts: Doubts::default(),
        wake_limiter: WakeLimiter::default(),
    };
    let mut batch = Vec::new();
    interests.mark_changed();
    loop {
        let due = state.wake_limiter.next_due().into_iter().chain(state.doubts.next_due()).min();
        tokio::select! {
            changed = interests.changed() => {
                if changed.is_err() {
                    return;
                }
                let now = interests.borrow_and_update().clone();
                state.follow(&now);
            }
            _ = inbox.recv_many(&mut batch, MAX_BATCH) => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        for (scope, news) in batch.drain(..) {
            match news {
                News::Seen(WatchEvent::Started) => state.wake_all_behind(&scope),
                News::Seen(WatchEvent::Object(object)) => state.notice(&scope, &object),
                News::Forbidden => {
                    let now = interests.borrow_and_update().clone();
                    state.watch_each_namespace(scope, &now);
                }
            }
        }
        state.publish().await;
    }
}

impl ClusterWatch<'_> {
    fn follow(&mut self, interests: &Interests) {
        let watchers = interests.by_cluster.get(self.cluster).cloned().unwrap_or_default();
        let changed = self.watchers.diff(&watchers).map(|item| match item {
            DiffItem::Add(target, _) | DiffItem::Remove(target, _) | DiffItem::Update { new: (target, _), .. } => {
                target.clone()
            }
        });
        let changed = HashSet::from_iter(changed);
        self.watchers = watchers;
        if !changed.is_empty() {
            block_in_place(|| self.reroute(&changed, interests));
        }
    }

    fn watch_each_namespace(&mut self, scope: Arc<Scope>, interests: &Interests) {
        let kind = &scope.kind.kind;
        info!("the token may not watch {kind} in the whole cluster, so each namespace is watched by itself");
        let routes = self.connections.remove(&scope).into_iter().flat_map(|refused| refused.routes.into_values());
        let targets = HashSet::from_iter(routes.flatten().map(|route| route.target));
        self.forbidden.insert(scope);
        self.follow(interests);
        block_in_place(|| self.reroute(&targets, interests));
    }

    /// Makes the routes of `targets` anew. A target is woken if it gains a route on a connection that is open already.
    fn reroute(&mut self, targets: &HashSet<Target>, interests: &Interests) {
        let mut wanted = self.wanted_routes(targets, interests);
        for (scope, connection) in &mut self.connections {
            let new_routes = wanted.remove(scope).unwrap_or_default();
            for (namespace, routes) in &new_routes {
                let known = connection.routes.get(namespace).map_or(&[][..], Vec::as_slice);
                for route in routes.iter().filter(|route| !known.contains(route)) {
                    self.wake_limiter.wake(&route.target, Lane::Resync, Instant::now());
                }
            }
            connection.routes.values_mut().for_each(|routes| routes.retain(|route| !targets.contains(&route.target)));
            for (namespace, routes) in new_routes {
                connection.routes.entry(namespace).or_default().extend(routes);
            }
            connection.routes.retain(|_, routes| !routes.is_empty());
        }
        self.connections.retain(|_, connection| !connection.routes.is_empty());
        for (scope, routes) in wanted {
            self.connect(scope, routes);
        }
    }

    fn wanted_routes(&self, targets: &HashSet<Target>, interests: &Interests) -> HashMap<Arc<Scope>, Routes> {
        let mut wanted: HashMap<Arc<Scope>, Routes> = HashMap::new();
        for target in targets.iter().filter(|target| self.watchers.contains_key(*target)) {
            let Some(desired) = interests.desired_state().and_then(|state| state.desired(target)) else { continue };
            for Watch { access, kind, namespace, objects } in desired.describe().watches {
                if access.cluster != self.cluster {
                    continue;
                }
                let mut scope = Scope { access, kind, namespace: None };
                if self.forbidden.contains(&scope) {
                    // A kind with no namespace is left to rechecks and the resync.
                    let Some(namespace) = &namespace else { continue };
                    scope.namespace = Some(namespace.clone());
                }
                let routes = wanted.entry(Arc::new(scope)).or_default();
                routes.entry(namespace).or_default().push(Route { target: target.clone(), objects });
            }
        }
        wanted.values_mut().flat_map(HashMap::values_mut).for_each(Vec::shrink_to_fit);
        wanted
    }

    fn connect(&mut self, scope: Arc<Scope>, routes: Routes) {
        let news = self.news.clone();
        let about = scope.clone();
        let tell = move |what| {
            news.send((about.clone(), what)).ok();
        };
        let task = tokio::spawn(self.connector.clone().keep_watching(scope.clone(), tell).in_current_span());
        self.connections.insert(scope, Connection { routes, _task: AbortOnDropHandle::new(task) });
    }

    fn wake_all_behind(&mut self, scope: &Scope) {
        let Some(Connection { routes, .. }) = self.connections.get(scope) else { return };
        for route in routes.values().flatten() {
            match route.reported(scope, None) {
                None => self.wake_limiter.wake(&route.target, Lane::Resync, Instant::now()),
                object => self.doubts.hold(&route.target, Doubt { lane: Lane::Resync, version: None, object }),
            }
        }
    }

    fn notice(&mut self, scope: &Scope, changed: &ChangedObject) {
        let Some(Connection { routes, .. }) = self.connections.get(scope) else { return };
        let routes: Vec<_> = match &changed.namespace {
            Some(namespace) => Vec::from_iter(routes.get(&Some(namespace.into()))),
            None => routes.values().collect(),
        };
        let is_concerned = |route: &&Route| route.objects.may_include(&changed.name, &changed.annotations);
        for route in routes.into_iter().flatten().filter(is_concerned) {
            match (changed.version_by_trueup, route.reported(scope, Some(&changed.name))) {
                (None, None) => self.wake_limiter.wake(&route.target, Lane::Changes, Instant::now()),
                (version, object) => self.doubts.hold(&route.target, Doubt { lane: Lane::Changes, version, object }),
            }
        }
    }

    async fn publish(&mut self) {
        for (lane, target) in self.doubts.take_news(self.bus).await {
            self.wake_limiter.wake(&target, lane, Instant::now());
        }
        let due = self.wake_limiter.take_due(Instant::now());
        let Self { bus, cluster, .. } = *self;
        stream::iter(due).for_each_concurrent(AT_ONCE, |(lane, target)| wake(bus, cluster, lane, target)).await;
    }
}

async fn wake(bus: &Bus, cluster: &str, lane: Lane, target: Target) {
    // Each wake-up starts a trace of its own.
    let span = info_span!(parent: None, "watch event", cluster);
    // If the broker stays away the lease runs out, and whoever watches next wakes every target.
    while let Err(error) = bus.wake_keeping_command(lane, Trigger::Watch, &target).instrument(span.clone()).await {
        warn!("{error:#}");
        sleep(Schedule::REQUEST.delay(1)).await;
    }
}

impl Route {
    /// Names the object of an event, if this route is only for those that the target's report awaits.
    fn reported(&self, scope: &Scope, name: Option<&str>) -> Option<Named> {
        (self.objects == Objects::Reported)
            .then(|| Named { kind: scope.kind.kind.clone(), name: name.map(SmolStr::new) })
    }
}
