//! Sets each summary as the status of its commit, on GitHub or GitLab.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{
    Notifier,
    forge::{ForgeApi, ForgeResult},
    pipeline,
    post::Setback,
};
use crate::{
    bus::{Delivery, Queue, since},
    config::Forge,
    model::{Status, Summary},
    status::links,
};

impl Notifier {
    pub(super) async fn set_commit_statuses(&self) -> Result<()> {
        let Some(settings) = &self.settings.commit_status else { return Ok(()) };
        let mut subscription = self.subscribe(Queue::FinishedSummaries).await?;
        let api = ForgeApi { http: &self.http, settings };
        while !self.draining.is_cancelled() {
            for (delivery, summary) in self.gather(&mut subscription).await? {
                let status = self.set_commit_status(&api, &summary, since(delivery.published())).await;
                let is_put_off = matches!(status, Err(Setback::PutOff(_)));
                let comment =
                    if settings.comment && !is_put_off { self.comment(&api, &summary).await? } else { Ok(()) };
                self.settle(&delivery, [status, comment]).await?;
            }
        }
        Ok(())
    }

    /// A summary that comes again is sent whole, so nothing counts as dropped until its last time.
    async fn settle(&self, delivery: &Delivery, outcomes: [ForgeResult<()>; 2]) -> Result<()> {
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

    async fn set_commit_status(&self, api: &ForgeApi<'_>, summary: &Summary, age: Duration) -> ForgeResult<()> {
        let settings = api.settings;
        // A commit that never was the head has no result of its own.
        if summary.superseded_by.is_some() {
            return Ok(());
        }
        let state = state_of(summary, settings.forge);
        let context = if summary.plan_of.is_some() { "trueup/plan" } else { "trueup" };
        let mut body = json!({"state": state, "context": context, "description": summary.to_string()});
        if let Some(url) = links::page(&self.ui, &links::commit_path(&summary.commit, summary.plan_of.is_some())) {
            body["target_url"] = url.into();
        }
        let destinations = match settings.forge {
            Forge::GitHub => vec![pipeline::Destination { commit: summary.commit.to_string(), fields: json!({}) }],
            Forge::GitLab => pipeline::destinations(api, summary, age).await?,
        };
        for destination in destinations {
            let mut body = body.clone();
            json_patch::merge(&mut body, &destination.fields);
            api.write(reqwest::Method::POST, &["statuses", &destination.commit], Some(&body)).await?;
        }
        Ok(())
    }
}

/// Returns the forge's word for how a commit has fared.
fn state_of(summary: &Summary, forge: Forge) -> &'static str {
    let has = |status| summary.counts.contains_key(&status);
    let is_rejected = has(Status::Rejected);
    let is_unfinished = has(Status::Failed) || has(Status::Held) || summary.pending_count > 0;
    match forge {
        Forge::GitHub if is_rejected => "failure",
        Forge::GitHub if is_unfinished => "error",
        Forge::GitLab if is_rejected || is_unfinished => "failed",
        Forge::GitHub | Forge::GitLab => "success",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_succeeds_unless_a_target_is_rejected_failed_held_or_pending() {
        for (status, pending_count, on_github, on_gitlab) in [
            (Status::Applied, 0, "success", "success"),
            (Status::Waiting, 0, "success", "success"),
            (Status::Applied, 1, "error", "failed"),
            (Status::Held, 0, "error", "failed"),
            (Status::Failed, 0, "error", "failed"),
            (Status::Rejected, 1, "failure", "failed"),
        ] {
            let empty = Summary::new("a".repeat(40).parse().unwrap(), 2);
            let summary = Summary { counts: [(status, 1)].into(), pending_count, ..empty };
            assert_eq!(state_of(&summary, Forge::GitHub), on_github, "{summary}");
            assert_eq!(state_of(&summary, Forge::GitLab), on_gitlab, "{summary}");
        }
    }
}
