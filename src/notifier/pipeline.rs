//! Where a status goes on GitLab.
//!
//! A status that names a `ref` makes a pipeline, which becomes the head pipeline of that branch's merge requests. Its
//! success would then let a request be merged whose own pipeline has failed. So a status joins that pipeline instead.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::{
    forge::{ForgeApi, Later, MergeRequest, Pipeline},
    post::Setback,
};
use crate::model::Summary;

/// GitLab updates a request, and makes its pipeline, some time after the push.
const GRACE: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub commit: String,
    /// What the status says about its pipeline.
    pub fields: Value,
}

/// How one open request stands to the commit.
#[derive(Clone, Debug)]
enum Standing {
    /// Its pipeline is of the commit. One that is `shared` belongs to the branch, and not to this request.
    Current { place: Place, is_shared: bool },
    /// Its pipeline is of an earlier commit.
    Outdated,
    /// It has no pipeline, or one that only statuses have made.
    Bare,
    /// Its tip is another commit.
    Elsewhere,
    /// Its pipeline runs in a fork, where we cannot write.
    Foreign,
}

/// `age` is how long ago the summary was published.
pub async fn places(api: &ForgeApi<'_>, summary: &Summary, age: Duration) -> Later<Vec<Place>> {
    let tracked = || format!("refs/heads/{}", summary.branch.as_deref().unwrap_or_default());
    let reference = summary.plan_of.clone().unwrap_or_else(tracked);
    let commit = summary.commit.as_str();
    let mut standings = Vec::new();
    for request in api.merge_requests(&reference).await? {
        standings.push(standing(api, request, commit).await?);
    }
    // A fork's commit is on no branch here.
    let branch = reference.strip_prefix("refs/heads/");
    let on_branch = branch.map(|branch| Place { commit: commit.into(), fields: json!({"ref": branch}) });
    choose(&standings, on_branch, age).inspect_err(|setback| {
        if *setback == Setback::Dropped {
            warn!("{commit} gets no status, since its merge request still has the pipeline of an earlier commit");
        }
    })
}

async fn standing(api: &ForgeApi<'_>, request: MergeRequest, commit: &str) -> Later<Standing> {
    if request.sha.as_deref() != Some(commit) {
        return Ok(Standing::Elsewhere);
    }
    let Some(pipeline) = request.head_pipeline else { return Ok(Standing::Bare) };
    if pipeline.project_id != request.target_project_id {
        return Ok(Standing::Foreign);
    }
    if pipeline.sha == commit || is_merged_result_of(api, &pipeline, commit).await? {
        let is_shared = !is_of_request(&pipeline);
        let place = Place { commit: pipeline.sha, fields: json!({"pipeline_id": pipeline.id}) };
        return Ok(Standing::Current { place, is_shared });
    }
    Ok(if pipeline.source.as_deref() == Some("external") { Standing::Bare } else { Standing::Outdated })
}

fn is_of_request(pipeline: &Pipeline) -> bool {
    pipeline.reference.starts_with("refs/merge-requests/")
}

/// A merged-results pipeline runs on a merge commit that is on no branch.
async fn is_merged_result_of(api: &ForgeApi<'_>, pipeline: &Pipeline, commit: &str) -> Later<bool> {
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

fn choose(standings: &[Standing], on_branch: Option<Place>, age: Duration) -> Later<Vec<Place>> {
    let early = Setback::Early((age / 2).clamp(Duration::from_secs(2), Duration::from_secs(60)));
    let any = |is: fn(&Standing) -> bool| standings.iter().any(is);
    if any(|standing| matches!(standing, Standing::Outdated)) {
        return Err(if age < LONGEST_WAIT { early } else { Setback::Dropped });
    }
    if age < GRACE && any(|standing| matches!(standing, Standing::Bare | Standing::Elsewhere)) {
        return Err(early);
    }
    // Joining the branch's pipeline makes it the head of all the branch's requests.
    let has_own = any(|standing| matches!(standing, Standing::Current { is_shared: false, .. }));
    let joinable = |standing: &Standing| match standing {
        Standing::Current { place, is_shared } if !(*is_shared && has_own) => Some(place.clone()),
        _ => None,
    };
    let mut places: Vec<_> = standings.iter().filter_map(joinable).collect();
    places.dedup();
    if standings.iter().all(|standing| matches!(standing, Standing::Bare)) {
        places.extend(on_branch);
    }
    Ok(places)
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    #[test]
    fn a_ref_is_sent_only_where_no_request_has_or_is_about_to_have_a_pipeline() {
        let place = |name: &str| Place { commit: name.into(), fields: Value::Null };
        let own = Current { place: place("own"), is_shared: false };
        let shared = Current { place: place("shared"), is_shared: true };
        for (standings, seconds, expected) in [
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
            let chosen = match choose(&standings, Some(place("ref")), Duration::from_secs(seconds)) {
                Ok(places) => places.into_iter().map(|place| place.commit).collect(),
                Err(Setback::Dropped) => "dropped".into(),
                Err(_) => String::from("later"),
            };
            assert_eq!(chosen, expected, "{standings:?} after {seconds} s");
        }
    }
}
