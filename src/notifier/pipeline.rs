//! Where a status goes on GitLab.
//!
//! A status that names a `ref` makes a pipeline, which becomes the head pipeline of that branch's merge requests. Its
//! success would then let a request be merged whose own pipeline has failed. So a status joins that pipeline instead.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::{
    forge::{ForgeApi, ForgeResult, MergeRequest, Pipeline},
    post::Setback,
};
use crate::model::Summary;

/// GitLab updates a request, and makes its pipeline, some time after the push.
const GRACE: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub commit: String,
    /// What the status says about its pipeline.
    pub fields: Value,
}

/// How the head pipeline of one open merge request stands to the commit.
#[derive(Clone, Debug)]
enum HeadPipeline {
    /// The pipeline is of the commit. A shared one belongs to the branch, and not to this request.
    Current { destination: Destination, is_shared: bool },
    /// The pipeline is of an earlier commit.
    Outdated,
    /// The request has no pipeline, or one that only statuses have made.
    Bare,
    /// The request's tip is another commit.
    Elsewhere,
    /// The pipeline runs in a fork, where we cannot write.
    Foreign,
}

/// Returns where the status of `summary` has to be set. `age` is how long ago the summary was published.
pub async fn destinations(api: &ForgeApi<'_>, summary: &Summary, age: Duration) -> ForgeResult<Vec<Destination>> {
    let tracked = || format!("refs/heads/{}", summary.branch.as_deref().unwrap_or_default());
    let reference = summary.plan_of.clone().unwrap_or_else(tracked);
    let commit = summary.commit.as_str();
    let mut pipelines = Vec::new();
    for request in api.merge_requests(&reference).await? {
        pipelines.push(head_pipeline(api, request, commit).await?);
    }
    // A fork's commit is on no branch here.
    let branch = reference.strip_prefix("refs/heads/");
    let on_branch = branch.map(|branch| Destination { commit: commit.into(), fields: json!({"ref": branch}) });
    let chosen = choose(&pipelines, on_branch, age);
    if chosen == Err(Setback::Dropped) {
        warn!("{commit} gets no status, since its merge request still has the pipeline of an earlier commit");
    }
    chosen
}

async fn head_pipeline(api: &ForgeApi<'_>, request: MergeRequest, commit: &str) -> ForgeResult<HeadPipeline> {
    if request.sha.as_deref() != Some(commit) {
        return Ok(HeadPipeline::Elsewhere);
    }
    let Some(pipeline) = request.head_pipeline else { return Ok(HeadPipeline::Bare) };
    if pipeline.project_id != request.target_project_id {
        return Ok(HeadPipeline::Foreign);
    }
    if pipeline.sha == commit || is_merged_result_of(api, &pipeline, commit).await? {
        let is_shared = !is_of_request(&pipeline);
        let destination = Destination { commit: pipeline.sha, fields: json!({"pipeline_id": pipeline.id}) };
        return Ok(HeadPipeline::Current { destination, is_shared });
    }
    Ok(if pipeline.source.as_deref() == Some("external") { HeadPipeline::Bare } else { HeadPipeline::Outdated })
}

fn is_of_request(pipeline: &Pipeline) -> bool {
    pipeline.reference.starts_with("refs/merge-requests/")
}

/// A merged-results pipeline runs on a merge commit that is on no branch.
async fn is_merged_result_of(api: &ForgeApi<'_>, pipeline: &Pipeline, commit: &str) -> ForgeResult<bool> {
    #[derive(Deserialize)]
    struct Merge {
        parent_ids: Vec<String>,
    }

    if !is_of_request(pipeline) || pipeline.reference.ends_with("/head") {
        return Ok(false);
    }
    let merge: Option<Merge> = api.get(&["repository", "commits", &pipeline.sha]).await?;
    Ok(merge.is_some_and(|merge| merge.parent_ids.iter().any(|parent| parent == commit)))
}

fn choose(pipelines: &[HeadPipeline], on_branch: Option<Destination>, age: Duration) -> ForgeResult<Vec<Destination>> {
    let early = Setback::Early((age / 2).clamp(Duration::from_secs(2), Duration::from_secs(60)));
    let any = |is: fn(&HeadPipeline) -> bool| pipelines.iter().any(is);
    if any(|pipeline| matches!(pipeline, HeadPipeline::Outdated)) {
        return Err(if age < LONGEST_WAIT { early } else { Setback::Dropped });
    }
    if age < GRACE && any(|pipeline| matches!(pipeline, HeadPipeline::Bare | HeadPipeline::Elsewhere)) {
        return Err(early);
    }
    // Joining the branch's pipeline makes it the head of all the branch's requests.
    let has_own = any(|pipeline| matches!(pipeline, HeadPipeline::Current { is_shared: false, .. }));
    let joinable = |pipeline: &HeadPipeline| match pipeline {
        HeadPipeline::Current { destination, is_shared } if !(*is_shared && has_own) => Some(destination.clone()),
        _ => None,
    };
    let mut destinations: Vec<_> = pipelines.iter().filter_map(joinable).collect();
    destinations.dedup();
    if pipelines.iter().all(|pipeline| matches!(pipeline, HeadPipeline::Bare)) {
        destinations.extend(on_branch);
    }
    Ok(destinations)
}

#[cfg(test)]
mod tests {
    use super::{HeadPipeline::*, *};

    #[test]
    fn a_ref_is_sent_only_where_no_request_has_or_is_about_to_have_a_pipeline() {
        let destination = |name: &str| Destination { commit: name.into(), fields: Value::Null };
        let own = Current { destination: destination("own"), is_shared: false };
        let shared = Current { destination: destination("shared"), is_shared: true };
        for (pipelines, seconds, expected) in [
            (vec![], 0, "ref"),
            (vec![own.clone()], 0, "own"),
            (vec![shared.clone(), shared.clone()], 0, "shared"),
            (vec![shared, own.clone()], 0, "own"),
            (vec![Bare], 0, "later"),
            (vec![Bare], 60, "ref"),
            (vec![Bare, own], 60, "own"),
            (vec![Outdated], 60, "later"),
            (vec![Outdated], 3600, "dropped"),
            (vec![Elsewhere], 0, "later"),
            (vec![Elsewhere], 60, ""),
            (vec![Foreign], 0, ""),
        ] {
            let chosen = match choose(&pipelines, Some(destination("ref")), Duration::from_secs(seconds)) {
                Ok(destinations) => destinations.into_iter().map(|destination| destination.commit).collect(),
                Err(Setback::Dropped) => "dropped".into(),
                Err(_) => String::from("later"),
            };
            assert_eq!(chosen, expected, "{pipelines:?} after {seconds} s");
        }
    }
}
