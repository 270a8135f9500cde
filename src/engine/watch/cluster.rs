//! The watches of one cluster. Nothing about an object is remembered: whenever a watch starts or changes, the targets
//! behind it are woken, so it does not matter what was missed, or by whom.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::Result;
use smol_str::SmolStr;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span, warn};

use super::{
    connection::{Connector, News, Scope},
    interests::Watchers,
    wake_limiter::WakeLimiter,
};
use crate::{
    bus::{Bus, Lane, Trigger},
    clients::kube::WatchEvent,
    framework::{Objects, Watch},
    model::{Action, Finding, Target},
    retry::Schedule,
};

/// The watches of targets, by the namespace that they are about.
type Routes = HashMap<Option<SmolStr>, Vec<(Target, Watch)>>;

struct Connection {
    routes: Routes,
    _task: AbortOnDropHandle<()>,
}

struct ClusterWatch<'a> {
    bus: &'a Bus,
    connector: &'a Connector,
    cluster: &'a str,
    connections: HashMap<Arc<Scope>, Connection>,
    /// These are watched one namespace at a time.
    forbidden: HashSet<Arc<Scope>>,
    news: mpsc::UnboundedSender<(Arc<Scope>, News)>,
    wake_limiter: WakeLimiter,
}

/// Runs until the sender of `watchers` is dropped.
pub async fn watch(bus: &Bus, connector: &Connector, cluster: &str, watchers: &mut watch::Receiver<Watchers>) {
    let (news, mut inbox) = mpsc::unbounded_channel();
    let mut state = ClusterWatch {
        bus,
        connector,
        cluster,
        connections: HashMap::new(),
        forbidden: HashSet::new(),
        news,
        wake_limiter: WakeLimiter::default(),
    };
    state.reroute(&watchers.borrow_and_update());
    loop {
        let due = state.wake_limiter.next_due();
        tokio::select! {
            changed = watchers.changed() => match changed {
                Ok(()) => state.reroute(&watchers.borrow_and_update()),
                Err(_) => return,
            },
            Some((scope, news)) = inbox.recv() => match news {
                News::Seen(event) => state.notice(&scope, &event).await,
                News::Forbidden => {
                    info!("the token may not watch {} in the whole cluster, so each namespace is watched by itself", scope.kind.kind);
                    state.forbidden.insert(scope);
                    state.reroute(&watchers.borrow_and_update());
                }
            },
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        state.publish().await;
    }
}

impl ClusterWatch<'_> {
    fn reroute(&mut self, watchers: &Watchers) {
        let mut wanted: HashMap<Arc<Scope>, Routes> = HashMap::new();
        for (target, desired) in watchers {
            for watch in desired.describe().watches.into_iter().filter(|watch| watch.access.cluster == self.cluster) {
                let mut scope = Scope { access: watch.access.clone(), kind: watch.kind.clone(), namespace: None };
                if self.forbidden.contains(&scope) {
                    // A kind with no namespace is left to rechecks and the resync.
                    let Some(namespace) = &watch.namespace else { continue };
                    scope.namespace = Some(namespace.clone());
                }
                wanted
                    .entry(Arc::new(scope))
                    .or_default()
                    .entry(watch.namespace.clone())
                    .or_default()
                    .push((target.clone(), watch));
            }
        }
        self.connections.retain(|scope, _| wanted.contains_key(scope));
        for (scope, routes) in wanted {
            let Some(connection) = self.connections.get_mut(&scope) else {
                let news = self.news.clone();
                let about = scope.clone();
                let task = self
                    .connector
                    .clone()
                    .keep_watching(scope.clone(), move |what| drop(news.send((about.clone(), what))));
                self.connections.insert(
                    scope,
                    Connection { routes, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) },
                );
                continue;
            };
            for (namespace, routes) in &routes {
                let known = connection.routes.get(namespace).map_or(&[][..], Vec::as_slice);
                for (target, _) in routes.iter().filter(|route| !known.contains(route)) {
                    self.wake_limiter.wake(target, Lane::Resync, Instant::now());
                }
            }
            connection.routes = routes;
        }
    }

    async fn notice(&mut self, scope: &Scope, event: &WatchEvent) {
        let Some(Connection { routes, .. }) = self.connections.get(scope) else { return };
        let (lane, name, routes): (_, _, Vec<_>) = match event {
            WatchEvent::Started => (Lane::Resync, None, routes.values().flatten().collect()),
            WatchEvent::Object { namespace, name, annotations } => {
                let routes: Vec<_> = match namespace {
                    Some(namespace) => Vec::from_iter(routes.get(&Some(namespace.into()))),
                    None => routes.values().collect(),
                };
                let routes = routes.into_iter().flatten();
                (
                    Lane::Changes,
                    Some(&**name),
                    routes.filter(|(_, watch)| watch.objects.may_include(name, annotations)).collect(),
                )
            }
        };
        for (target, watch) in routes {
            // If the broker cannot tell, a needless run is the lesser harm.
            if watch.objects != Objects::Reported
                || may_miss(self.bus, target, &scope.kind.kind, name).await.unwrap_or(true)
            {
                self.wake_limiter.wake(target, lane, Instant::now());
            }
        }
    }

    async fn publish(&mut self) {
        for (lane, target) in self.wake_limiter.take_due(Instant::now()) {
            // Each wake-up starts a trace of its own.
            let span = info_span!(parent: None, "watch event", cluster = self.cluster);
            // If the broker stays away the lease runs out, and whoever watches next wakes every target.
            while let Err(error) =
                self.bus.wake_keeping_command(lane, Trigger::Watch, &target).instrument(span.clone()).await
            {
                warn!("{error:#}");
                sleep(Schedule::REQUEST.delay(1)).await;
            }
        }
    }
}

/// Whether the target misses or would write that object, or with no name any object. A run under way may be about to say so.
async fn may_miss(bus: &Bus, target: &Target, kind: &str, name: Option<&str>) -> Result<bool> {
    let is_missed = |finding: &Finding| name.map_or(finding.missing.is_some(), |name| finding.is_mended_by(kind, name));
    let is_planned =
        |action: &Action| !action.done && action.kind == kind && name.is_none_or(|name| action.name == name);
    // In this order, since a run stores its report before it gives up its lease.
    Ok(bus.is_running(target).await?
        || bus
            .target_state(target)
            .await?
            .and_then(|state| state.report)
            .is_some_and(|report| report.findings.iter().any(is_missed) || report.actions.iter().any(is_planned)))
}
