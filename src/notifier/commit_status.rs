//! Sets each summary as the status of its commit, on GitHub or GitLab.

use std::time::Duration;

use anyhow::Result;
use secrecy::ExposeSecret;
use serde_json::json;
use tracing::warn;

use super::{Notifier, gather, post};
use crate::{
    bus::Queue,
    clients::http::below,
    config::{self, CommitStatus, Forge},
    model::{Status, Summary},
};

impl Notifier {
    pub(super) async fn set_commit_statuses(&self) -> Result<()> {
        let Some(settings) = &self.settings.commit_status else { return Ok(()) };
        let mut subscription = self.subscribe(Queue::FinishedSummaries).await?;
        while !self.draining.is_cancelled() {
            for (delivery, summary) in gather(&mut subscription).await? {
                match self.set_commit_status(settings, &summary).await {
                    Ok(()) => delivery.done().await?,
                    Err(delay) => delivery.again_in(delay).await?,
                }
            }
        }
        Ok(())
    }

    async fn set_commit_status(
        &self,
        CommitStatus { forge, api_url, repository, token_file }: &CommitStatus,
        summary: &Summary,
    ) -> Result<(), Duration> {
        // Nothing is known of such a commit by itself.
        if summary.superseded_by.is_some() {
            return Ok(());
        }
        let has = |status| summary.counts.contains_key(&status);
        let state = match forge {
            Forge::GitHub if has(Status::Rejected) => "failure",
            Forge::GitHub if has(Status::Failed) || summary.pending_count > 0 || has(Status::Held) => "error",
            Forge::GitLab
                if has(Status::Rejected) || has(Status::Failed) || summary.pending_count > 0 || has(Status::Held) =>
            {
                "failed"
            }
            _ => "success",
        };
        let path: Vec<&str> = match forge {
            Forge::GitHub => ["repos"].into_iter().chain(repository.split('/')).collect(),
            Forge::GitLab => vec!["projects", repository],
        };
        let url = below(api_url, path.into_iter().chain(["statuses", summary.commit.as_str()]))
            .ok_or_else(|| anyhow::anyhow!("notify.commit_status.repository cannot stand in a URL"));
        let (url, token) = url.and_then(|url| Ok((url, config::secret_file(token_file)?))).map_err(|error| {
            warn!("{error:#}");
            post::LATER
        })?;
        let context = if summary.plan_of.is_some() { "trueup/plan" } else { "trueup" };
        let body = json!({"state": state, "context": context, "description": summary.to_string()});
        post::send(&self.http, "the forge", |client| {
            client.post(url.clone()).bearer_auth(token.expose_secret()).json(&body)
        })
        .await
    }
}
