//! Posts troubles to Slack, and only then notes that they were told. A crash in between repeats a message, and loses none.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use secrecy::ExposeSecret;
use tracing::warn;

use super::{
    Notifier,
    digest::{self, Post},
    post,
};
use crate::{
    bus::{Queue, Route, Said},
    config,
    model::{Activity, ActivityKind, Status, Target, Transition},
    waves::Halt,
};

/// A trouble that begins this close to a halt in its namespace is the failure that the halt tells of.
const SAME_FAILURE: jiff::SignedDuration = jiff::SignedDuration::from_secs(30);

impl Notifier {
    fn has_slack(&self) -> bool {
        self.default_hook.is_some() || !self.settings.routes.is_empty() || self.settings.slack_bot.is_some()
    }

    pub(super) async fn post_incidents(&self) -> Result<()> {
        if !self.has_slack() {
            return Ok(());
        }
        let mut subscription = self.subscribe(Queue::Transitions).await?;
        let mut said: BTreeMap<_, _> =
            self.bus.all_said().await?.into_iter().map(|said| (said.target.clone(), said)).collect();
        while !self.draining.is_cancelled() {
            let batch = self.gather::<Transition>(&mut subscription).await?;
            let transitions = batch.iter().map(|(delivery, transition)| (delivery.sequence(), transition));
            let mut by_route = BTreeMap::<_, Vec<Post>>::new();
            let in_alerts = self.told_by_halts(batch.iter().map(|(_, transition)| transition)).await?;
            for mut post in digest::posts(&said, transitions, &self.settings, &self.ui) {
                let has_alert = |note: &Said| note.told.is_some() && in_alerts.contains(&note.target);
                if post.notes.iter().all(has_alert) {
                    post.text = None;
                }
                by_route.entry(post.route.clone()).or_default().push(post);
            }

            let mut put_off = BTreeMap::new();
            let sent = join_all(by_route.into_values().map(|posts| self.send_in_order(posts))).await;
            for (post, outcome) in sent.into_iter().flatten() {
                match outcome {
                    Ok(()) => {
                        try_join_all(post.notes.iter().map(|note| self.bus.set_said(note))).await?;
                        said.extend(post.notes.into_iter().map(|note| (note.target.clone(), note)));
                    }
                    Err(delay) => put_off.extend(post.notes.into_iter().map(|note| (note.target, delay))),
                }
            }
            for (delivery, transition) in &batch {
                match put_off.get(&transition.report.target) {
                    Some(delay) => self.put_off(delivery, *delay).await?,
                    None => delivery.done().await?,
                }
            }
        }
        Ok(())
    }

    /// The targets whose trouble has halted a change, and so has an alert already.
    async fn told_by_halts(&self, transitions: impl Iterator<Item = &Transition>) -> Result<BTreeSet<Target>> {
        let mut told = BTreeSet::new();
        let mut by_app = BTreeMap::new();
        for Transition { report, since, .. } in transitions.filter(|it| it.report.status == Status::Rejected) {
            let Some(owner) = &report.owner else { continue };
            if !by_app.contains_key(&owner.app) {
                by_app.insert(&owner.app, self.bus.waves(&owner.app).await?.value.unwrap_or_default());
            }
            let mut halts = by_app[&owner.app].rollouts.iter().filter_map(|rollout| rollout.halt.as_ref());
            let is_same_failure = |halt: &Halt| {
                halt.failed.namespace_path() == report.target.namespace_path()
                    && halt.at.duration_since(*since).abs() < SAME_FAILURE
            };
            if halts.any(is_same_failure) {
                told.insert(report.target.clone());
            }
        }
        Ok(told)
    }

    pub(super) async fn post_activities(&self) -> Result<()> {
        if !self.has_slack() {
            return Ok(());
        }
        let mut subscription = self.subscribe(Queue::Activities).await?;
        while !self.draining.is_cancelled() {
            let mut by_route = BTreeMap::<_, Vec<_>>::new();
            for (delivery, activity) in self.gather::<Activity>(&mut subscription).await? {
                let reconciler = match &activity.only[..] {
                    [only] => Some(only.as_str()),
                    _ => None,
                };
                let route =
                    digest::route(&self.settings, activity.owner.as_ref(), reconciler, activity.cluster.as_deref());
                // A halt is an alert, and gets a message of its own.
                let alone = (activity.kind == ActivityKind::Halt).then(|| delivery.sequence());
                let is_deploy = activity.kind == ActivityKind::Deploy;
                // The default hook is for whoever is on call, and not for each team's good news.
                if is_deploy && route == Route::default() {
                    delivery.done().await?;
                } else {
                    by_route.entry((route, alone, is_deploy)).or_default().push((delivery, activity));
                }
            }
            for ((route, _, is_deploy), batch) in by_route {
                let text = super::text::activities(&Vec::from_iter(batch.iter().map(|(_, activity)| activity)));
                let outcome = self.send(&route, &text, !is_deploy).await;
                for (delivery, _) in &batch {
                    match outcome {
                        Ok(()) => delivery.done().await?,
                        Err(delay) => self.put_off(delivery, delay).await?,
                    }
                }
            }
        }
        Ok(())
    }

    /// Once a hook has failed, its other posts are put off too.
    async fn send_in_order(&self, posts: Vec<Post>) -> Vec<(Post, Result<(), Duration>)> {
        let mut sent = Vec::new();
        let mut outcome = Ok(());
        for post in posts {
            if outcome.is_ok()
                && let Some(text) = &post.text
            {
                outcome = self.send(&post.route, text, true).await;
            }
            sent.push((post, outcome));
        }
        sent
    }

    /// An urgent message that its channel refuses goes to the default hook, since a typo in the data must not lose it.
    async fn send(&self, route: &Route, text: &str, is_urgent: bool) -> Result<(), Duration> {
        let Some((bot, channel)) = self.settings.slack_bot.as_ref().zip(route.channel.as_ref()) else {
            return self.send_to_hook(route.hook_file.as_deref(), text).await;
        };
        if self.send_as_bot(bot, channel, text).await? {
            Ok(())
        } else if is_urgent && self.default_hook.is_some() {
            self.send_to_hook(None, text).await
        } else {
            self.count_dropped();
            Ok(())
        }
    }

    /// Returns whether Slack has taken the message.
    async fn send_as_bot(&self, bot: &config::SlackBot, channel: &str, text: &str) -> Result<bool, Duration> {
        #[derive(Default, serde::Deserialize)]
        struct Answer {
            ok: bool,
            error: Option<String>,
        }

        let token = config::secret_file(&bot.token_file).map_err(post::retry_later)?;
        let api = bot.api_url.as_ref().map_or("https://slack.com/api", |url| url.as_str().trim_end_matches('/'));
        let body = serde_json::json!({"channel": channel, "text": text, "unfurl_links": false, "unfurl_media": false});
        let request = |client: &reqwest::Client| {
            client.post(format!("{api}/chat.postMessage")).bearer_auth(token.expose_secret()).json(&body)
        };
        let reply = post::send(&self.http, "Slack's API", request).await?;
        let answer: Answer = serde_json::from_slice(reply.bytes()).unwrap_or_default();
        if !answer.ok {
            let why = answer.error.unwrap_or_else(|| reply.status.to_string());
            warn!("Slack has refused a message to `{}`: {}", channel.escape_debug(), why.escape_debug());
        }
        Ok(answer.ok)
    }

    async fn send_to_hook(&self, route: Option<&Path>, text: &str) -> Result<(), Duration> {
        // The route of an old trouble may have left the settings since.
        let file = route.filter(|file| self.settings.routes.iter().any(|route| route.webhook_url_file == *file));
        let hook = file.map(config::secret_file).transpose().map_err(post::retry_later)?;
        let Some(hook) = hook.as_ref().or(self.default_hook.as_ref()) else { return Ok(()) };
        let whom =
            file.map_or_else(|| "Slack's default hook".into(), |file| format!("Slack's hook in {}", file.display()));
        let body = serde_json::json!({"text": text, "unfurl_links": false, "unfurl_media": false});
        let reply = post::send(&self.http, &whom, |client| client.post(hook.expose_secret()).json(&body)).await?;
        if post::accepted(&whom, reply).is_err() {
            self.count_dropped();
        }
        Ok(())
    }
}
