//! Posts troubles to Slack, and only then notes that they were told. A crash in between repeats a message, and loses none.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use secrecy::ExposeSecret;
use tracing::warn;

use super::{
    Notifier,
    digest::{self, Post},
    gather, post,
};
use crate::{bus::Queue, config, model::Transition};

impl Notifier {
    pub(super) async fn post_incidents(&self) -> Result<()> {
        if self.default_hook.is_none() && self.settings.routes.is_empty() {
            return Ok(());
        }
        let mut subscription = self.subscribe(Queue::Transitions).await?;
        let mut said: BTreeMap<_, _> =
            self.bus.all_said().await?.into_iter().map(|said| (said.target.clone(), said)).collect();
        while !self.draining.is_cancelled() {
            let batch = gather::<Transition>(&mut subscription).await?;
            let transitions = batch.iter().map(|(delivery, transition)| (delivery.sequence(), transition));
            let mut by_route = BTreeMap::<_, Vec<Post>>::new();
            for post in digest::posts(&said, transitions, &self.settings) {
                by_route.entry(post.route.clone()).or_default().push(post);
            }

            let mut put_off = BTreeMap::new();
            for (post, outcome) in
                join_all(by_route.into_values().map(|posts| self.send_in_order(posts))).await.into_iter().flatten()
            {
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
                    Some(delay) => delivery.again_in(*delay).await?,
                    None => delivery.done().await?,
                }
            }
        }
        Ok(())
    }

    /// Once a hook has failed, its other posts are put off too.
    async fn send_in_order(&self, posts: Vec<Post>) -> Vec<(Post, Result<(), Duration>)> {
        let (mut sent, mut outcome) = (Vec::new(), Ok(()));
        for post in posts {
            if let (Some(text), Ok(())) = (&post.text, outcome) {
                outcome = self.send(post.route.as_deref(), text).await;
            }
            sent.push((post, outcome));
        }
        sent
    }

    async fn send(&self, route: Option<&Path>, text: &str) -> Result<(), Duration> {
        // The route of an old trouble may have left the settings since.
        let file = route.filter(|file| self.settings.routes.iter().any(|route| route.webhook_url_file == *file));
        let hook = file.map(config::secret_file).transpose().map_err(|error| {
            warn!("{error:#}");
            post::LATER
        })?;
        let Some(hook) = hook.as_ref().or(self.default_hook.as_ref()) else { return Ok(()) };
        let whom =
            file.map_or_else(|| "Slack's default hook".into(), |file| format!("Slack's hook in {}", file.display()));
        let body = serde_json::json!({"text": text, "unfurl_links": false, "unfurl_media": false});
        post::send(&self.http, &whom, |client| client.post(hook.expose_secret()).json(&body)).await.map(drop)
    }
}
