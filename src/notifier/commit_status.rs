//! Sets each summary as the status of its commit, on GitHub or GitLab.

use std::time::Duration;

use crate::status::links;
use anyhow::Result;
use serde_json::json;

use super::{Notifier, forge::ForgeApi, gather};
use crate::{
    bus::Queue,
    config::{CommitStatus, Forge},
    model::{Status, Summary},
};

impl Notifier {
    pub(super) async fn set_commit_statuses(&self) -> Result<()> {
        let Some(settings) = &self.settings.commit_status else { return Ok(()) };
        let mut subscription = self.subscribe(Queue::FinishedSummaries).await?;
        while !self.draining.is_cancelled() {
            for (delivery, summary) in gather(&mut subscription).await? {
                let told = match self.set_commit_status(settings, &summary).await {
                    Ok(()) if settings.comment => {
                        self.comment(&ForgeApi { http: &self.http, settings }, &summary).await?
                    }
                    other => other,
                };
                match told {
                    Ok(()) => delivery.done().await?,
                    Err(delay) => self.put_off(&delivery, delay).await?,
                }
            }
        }
        Ok(())
    }

    async fn set_commit_status(&self, settings: &CommitStatus, summary: &Summary) -> Result<(), Duration> {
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
        let (api, commit) = (ForgeApi { http: &self.http, settings }, summary.commit.as_str());
        let context = if summary.plan_of.is_some() { "trueup/plan" } else { "trueup" };
        let mut body = json!({"state": state, "context": context, "description": summary.to_string()});
        if let Some(url) = links::page(&self.ui, &links::commit_path(&summary.commit, summary.plan_of.is_some())) {
            body["target_url"] = url.into();
        }
        if matches!(settings.forge, Forge::GitLab) {
            let Some(pipeline) = pipeline_to_join(&api, summary).await? else { return Ok(()) };
            json_patch::merge(&mut body, &pipeline);
        }
        api.call(reqwest::Method::POST, &["statuses", commit], &[], Some(&body)).await.map(drop)
    }
}

/// Beside a merge request's own pipeline, a `ref` would make a second one, whose success could let the request be merged.
/// `None` for a fork's commit with no such pipeline, which is on no branch here.
async fn pipeline_to_join(api: &ForgeApi<'_>, summary: &Summary) -> Result<Option<serde_json::Value>, Duration> {
    let Some(reference) = &summary.plan_of else { return Ok(Some(json!({"ref": summary.branch}))) };
    let own = api.merge_requests(reference).await?.into_iter().find_map(|request| {
        request.head_pipeline.filter(|pipeline| {
            pipeline.sha == summary.commit.as_str() && pipeline.project_id == request.target_project_id
        })
    });
    Ok(own
        .map(|pipeline| json!({"pipeline_id": pipeline.id}))
        .or_else(|| Some(json!({"ref": reference.strip_prefix("refs/heads/")?}))))
}
