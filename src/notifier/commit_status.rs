//! Sets each summary as the status of its commit, on GitHub or GitLab.

use std::time::Duration;

use crate::status::links;
use anyhow::Result;
use serde_json::json;

use super::{
    Notifier,
    forge::{ForgeApi, Later},
    pipeline,
    post::Setback,
};
use crate::{
    bus::{Delivery, Queue, since},
    config::Forge,
    model::{Status, Summary},
};

impl Notifier {
    pub(super) async fn set_commit_statuses(&self) -> Result<()> {
        let Some(settings) = &self.settings.commit_status else { return Ok(()) };
        let mut subscription = self.subscribe(Queue::FinishedSummaries).await?;
        let api = ForgeApi { http: &self.http, settings };
        while !self.draining.is_cancelled() {
            for (delivery, summary) in self.gather(&mut subscription).await? {
                let status = self.set_commit_status(&api, &summary, since(delivery.published())).await;
                let comment = match status {
                    Err(Setback::PutOff(_)) => Ok(()),
                    _ if settings.comment => self.comment(&api, &summary).await?,
                    _ => Ok(()),
                };
                self.settle(&delivery, [status, comment]).await?;
            }
        }
        Ok(())
    }

    /// A summary that comes again is sent whole, so nothing counts as dropped until its last time.
    async fn settle(&self, delivery: &Delivery, outcomes: [Later<()>; 2]) -> Result<()> {
        for outcome in outcomes {
            match outcome {
                Err(Setback::PutOff(delay)) => return self.put_off(delivery, delay).await,
                Err(Setback::Early(delay)) => return delivery.again_in(delay).await,
                Ok(()) | Err(Setback::Dropped) => {}
            }
        }
        if outcomes.contains(&Err(Setback::Dropped)) {
            self.count_dropped();
        }
        delivery.done().await
    }

    async fn set_commit_status(&self, api: &ForgeApi<'_>, summary: &Summary, age: Duration) -> Later<()> {
        let settings = api.settings;
        // Nothing is known of such a commit by itself.
        if summary.superseded_by.is_some() {
            return Ok(());
        }
        let has = |status| summary.counts.contains_key(&status);
        let state = match settings.forge {
            Forge::GitHub if has(Status::Rejected) => "failure",
            Forge::GitHub if has(Status::Failed) || summary.pending_count > 0 || has(Status::Held) => "error",
            Forge::GitLab
                if has(Status::Rejected) || has(Status::Failed) || summary.pending_count > 0 || has(Status::Held) =>
            {
                "failed"
            }
            _ => "success",
        };
        let context = if summary.plan_of.is_some() { "trueup/plan" } else { "trueup" };
        let mut body = json!({"state": state, "context": context, "description": summary.to_string()});
        if let Some(url) = links::page(&self.ui, &links::commit_path(&summary.commit, summary.plan_of.is_some())) {
            body["target_url"] = url.into();
        }
        let places = match settings.forge {
            Forge::GitHub => vec![pipeline::Place { commit: summary.commit.to_string(), fields: json!({}) }],
            Forge::GitLab => pipeline::places(api, summary, age).await?,
        };
        for place in places {
            let mut body = body.clone();
            json_patch::merge(&mut body, &place.fields);
            api.write(reqwest::Method::POST, &["statuses", &place.commit], Some(&body)).await?;
        }
        Ok(())
    }
}
