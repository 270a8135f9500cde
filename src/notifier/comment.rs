//! One comment on each merge request, edited in place: its plan, and after the merge what was applied.

use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    Notifier,
    forge::{ForgeApi, ForgeResult},
    post::Setback,
};
use crate::{
    bus::TargetState,
    config::Forge,
    model::{Commit, Report, Review, Summary},
    status::{links, markdown::Comment},
};

/// GitHub asks for this much between two writes.
const PACE: Duration = Duration::from_secs(1);

/// A pull request of GitHub, or a merge request of GitLab.
#[derive(Deserialize)]
struct PullRequest {
    #[serde(alias = "iid")]
    number: u64,
    head: Option<Head>,
    merged_at: Option<String>,
}

#[derive(Deserialize)]
struct Head {
    sha: String,
}

#[derive(Deserialize)]
struct PostedComment {
    id: u64,
    body: Option<String>,
    #[serde(alias = "author")]
    user: Option<User>,
}

#[derive(Deserialize)]
struct User {
    id: u64,
}

impl Notifier {
    /// Writes `summary` into the comment of each of its merge requests. The outer error is the broker's, and the inner
    /// one the forge's.
    pub(super) async fn comment(&self, api: &ForgeApi<'_>, summary: &Summary) -> Result<ForgeResult<()>> {
        if summary.superseded_by.is_some() {
            return Ok(Ok(()));
        }
        let found = match &summary.plan_of {
            Some(reference) => open_at_tip(api, reference, summary.commit.as_str()).await,
            None => merged_by(api, summary.commit.as_str()).await,
        };
        let numbers = match found {
            Ok(numbers) if numbers.is_empty() => return Ok(Ok(())),
            Ok(numbers) => numbers,
            Err(setback) => return Ok(Err(setback)),
        };
        let is_plan = summary.plan_of.is_some();
        let (verdict, review) = if is_plan {
            (summary.to_string(), self.bus.plan(&summary.commit).await?.map(|plan| plan.review).unwrap_or_default())
        } else {
            (format!("merged, {summary}"), self.applied(summary).await?)
        };
        let comment = Comment { verdict, commit: Some(&summary.commit), review: &review, ui: &self.ui };
        let body = format!("{}\n{}", self.marker, comment.text(Some(links::commit_path(&summary.commit, is_plan))));
        let may_create = is_plan && (summary.targets > 0 || !summary.left_behind.is_empty());
        for number in numbers {
            if let Err(setback) = self.upsert_comment(api, &number.to_string(), &body, may_create).await {
                return Ok(Err(setback));
            }
        }
        Ok(Ok(()))
    }

    /// Returns what a push has applied. A later run may have found the changes in place, and then the target's history
    /// says what the push did.
    async fn applied(&self, summary: &Summary) -> Result<Review> {
        let Some(ledger) = self.bus.ledger(&summary.commit).await?.value else { return Ok(Review::default()) };
        let states = self.bus.states_of(&self.bus.all_ledger_targets(&ledger).await?).await?;
        let reports = states.into_iter().flatten().filter_map(|state| report_of_push(state, &summary.commit));
        Ok(Review::of(reports.collect(), Vec::new()))
    }

    /// Leaves the merge request with one comment of ours, which says `body`.
    async fn upsert_comment(&self, api: &ForgeApi<'_>, number: &str, body: &str, may_create: bool) -> ForgeResult<()> {
        let is_github = matches!(api.settings.forge, Forge::GitHub);
        let all = if is_github { ["issues", number, "comments"] } else { ["merge_requests", number, "notes"] };
        let own = api.own_id().await?;
        let mut posted = api.list::<PostedComment>(&all, &[]).await?;
        // Anyone can quote the marker, so the author has to be ours too.
        posted.retain(|one| {
            one.user.as_ref().is_some_and(|user| user.id == own)
                && one.body.as_ref().is_some_and(|body| body.starts_with(&self.marker))
        });
        posted.sort_by_key(|one| one.id);
        let write = async |method: Method, id: Option<u64>, text: Option<&str>| {
            let id = id.map(|id| id.to_string());
            let path = match id.as_deref() {
                Some(id) if is_github => vec!["issues", "comments", id],
                id => all.into_iter().chain(id).collect(),
            };
            let outcome = api.write(method, &path, text.map(|text| json!({"body": text})).as_ref()).await;
            tokio::time::sleep(PACE).await;
            outcome
        };
        for duplicate in posted.iter().skip(1) {
            match write(Method::DELETE, Some(duplicate.id), None).await {
                // A duplicate that stays must not keep the comment from being updated.
                Ok(()) | Err(Setback::Dropped) => {}
                later => return later,
            }
        }
        let Some(oldest) = posted.first() else {
            return if may_create { write(Method::POST, None, Some(body)).await } else { Ok(()) };
        };
        if oldest.body.as_deref().map(str::trim_end) == Some(body.trim_end()) {
            return Ok(());
        }
        let method = if is_github { Method::PATCH } else { Method::PUT };
        write(method, Some(oldest.id), Some(body)).await
    }
}

fn report_of_push(state: TargetState, commit: &Commit) -> Option<Report> {
    let status = state.outcome()?;
    let mut report = Report { status, ..state.report? };
    if report.actions.is_empty() {
        let of_push = state.history.entries.into_iter().filter(|entry| entry.commit.as_ref() == Some(commit));
        report.actions = of_push.flat_map(|entry| entry.actions).collect();
    }
    Some(report)
}

/// The open requests of a branch or of a fork's ref, if `commit` is still their tip.
async fn open_at_tip(api: &ForgeApi<'_>, reference: &str, commit: &str) -> ForgeResult<Vec<u64>> {
    if matches!(api.settings.forge, Forge::GitLab) {
        let requests = api.merge_requests(reference).await?;
        let at_tip = requests.into_iter().filter(|request| request.sha.as_deref() == Some(commit));
        return Ok(at_tip.map(|request| request.iid).collect());
    }
    let owner = api.settings.repository.split('/').next().unwrap_or_default();
    let requests: Vec<PullRequest> = match reference.strip_prefix("refs/heads/") {
        Some(branch) => api.list(&["pulls"], &[("head", &format!("{owner}:{branch}")), ("state", "open")]).await?,
        None => Vec::from_iter(api.get(&["pulls", reference.split('/').nth(2).unwrap_or_default()]).await?),
    };
    let is_current = |request: &PullRequest| {
        request.merged_at.is_none() && request.head.as_ref().is_some_and(|head| head.sha == commit)
    };
    Ok(requests.into_iter().filter(is_current).map(|request| request.number).collect())
}

async fn merged_by(api: &ForgeApi<'_>, commit: &str) -> ForgeResult<Vec<u64>> {
    let path = match api.settings.forge {
        Forge::GitHub => vec!["commits", commit, "pulls"],
        Forge::GitLab => vec!["repository", "commits", commit, "merge_requests"],
    };
    let requests = api.list::<PullRequest>(&path, &[]).await?.into_iter();
    Ok(requests.filter(|request| request.merged_at.is_some()).map(|request| request.number).collect())
}
