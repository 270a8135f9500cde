//! What Crossplane would make of the composites in a deploy, in one pass of their pipelines.
//!
//! ```text
//! select (which pipeline) ─▶ observed objects ─▶ pipeline (steps, with their inputs) ─▶ finish ─▶ a dry run of each
//! ```

mod composite;
mod finish;
mod inputs;
mod pipeline;
mod results;
mod select;

use std::collections::{BTreeMap, HashSet};

use composite::Composite;
use futures::{FutureExt, StreamExt, stream};
use inputs::Inputs;
use select::{Definitions, Pipeline};
use serde_json::Value;

use crate::{
    clients::function::Functions,
    k8s::{
        dry_run::{DryRunContext, DryRunResult},
        object::Object,
    },
    model::{Action, Code, Finding, Verb},
    redact::Mask,
};

const MAX_COMPOSED: usize = 1000;
const DRY_RUNS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Forecast {
    pub actions: Vec<Action>,
    pub findings: Vec<Finding>,
}

/// `candidates` are the objects of the deploy that the server has not refused.
pub async fn forecast(
    cluster: &DryRunContext<'_>,
    functions: &Functions,
    is_merged: bool,
    mut candidates: Vec<(&Object, &DryRunResult)>,
) -> Forecast {
    let mut all = Forecast::default();
    candidates.retain(|(object, _)| select::may_be_composite(object));
    if candidates.is_empty() {
        return all;
    }
    let definitions = match Definitions::read(cluster).await {
        Ok(definitions) => definitions,
        Err(obstacle) => return Forecast { findings: vec![obstacle], ..all },
    };
    for (object, result) in candidates {
        let composite = Composite::new(object, result, cluster);
        let mut own = Forecast::default();
        let mut mask = cluster.mask.clone();
        let outcome = match definitions.pipeline(&composite, cluster).await {
            Ok(Some(pipeline)) => {
                compose(cluster, functions, is_merged, &composite, &pipeline, &mut mask, &mut own).await
            }
            Ok(None) => Ok(()),
            Err(fault) => Err(fault),
        };
        if let Err(fault) = outcome {
            own.findings.push(fault);
        }
        let about_it =
            |finding: Finding| mask.finding(finding).about(mask.hide(&object.id.to_string())).at(&object.place);
        all.findings.extend(own.findings.into_iter().map(about_it));
        all.actions.extend(own.actions.into_iter().map(|action| mask.action(action)));
    }
    all
}

async fn compose(
    cluster: &DryRunContext<'_>,
    functions: &Functions,
    is_merged: bool,
    composite: &Composite<'_>,
    pipeline: &Pipeline,
    mask: &mut Mask,
    forecast: &mut Forecast,
) -> Result<(), Finding> {
    // A pipeline can name any kind, so what is cached cannot be known to be enough.
    let access = &cluster.namespace.access;
    let discovery =
        cluster.kube.discovery(access, |_| false).await.map_err(|error| error.finding("read the kinds", access))?;
    let cluster = &DryRunContext { discovery: &discovery, objects: cluster.objects.clone(), ..*cluster };
    let inputs = Inputs { cluster };
    let observed = inputs.observed(composite).await?;
    let ran = pipeline::run(pipeline, composite, &observed, &inputs, functions, is_merged, mask).await?;
    if ran.desired.len() > MAX_COMPOSED {
        return Err(
            Code::COMPOSITION_NOT_CHECKED.finding(format!("it composes more than the limit of {MAX_COMPOSED} objects"))
        );
    }
    let (findings, held_back) = results::findings(&ran);
    forecast.findings = findings;

    let mut finished = Vec::new();
    let mut seen = HashSet::new();
    for (key, desired) in ran.desired.iter().filter(|(key, _)| !held_back.contains(key.as_str())) {
        let of_key = move |finding: Finding| finding.about(format_args!("composed as `{key}`"));
        let one = match finish::finish(composite, key, desired.clone(), observed.get(key), cluster.discovery) {
            Ok(one) => one,
            Err(fault) => {
                forecast.findings.push(of_key(fault));
                continue;
            }
        };
        let namespace = one.object.body["metadata"]["namespace"].to_string();
        if seen.insert((one.object.id.clone(), namespace)) {
            finished.push((one, of_key));
        } else {
            forecast.findings.push(of_key(one.object.finding(Code::INVALID_OBJECT, "is composed twice")));
        }
    }
    let cluster = &DryRunContext { mask, objects: cluster.objects.clone(), ..*cluster };
    let manager = composite.field_manager();
    let dry_runs: Vec<_> = finished.iter().map(|(one, _)| cluster.of_composed(&one.object, &manager).boxed()).collect();
    let results: Vec<DryRunResult> = stream::iter(dry_runs).buffered(DRY_RUNS_AT_ONCE).collect().await;
    for ((one, of_key), result) in finished.into_iter().zip(results) {
        let shown = |finding: Finding| Finding {
            message: finding.message.replace(&*one.object.id.name, &one.shown_name),
            ..finding
        };
        forecast.findings.extend(one.findings.iter().cloned().chain(result.findings).map(shown).map(&of_key));
        if let Some(action) = result.action {
            forecast.actions.push(Action { name: one.shown_name.clone(), ..action });
        }
    }
    let is_wanted = |key: &str| ran.desired.contains_key(key) || held_back.contains(key);
    forecast.actions.extend(leftovers(composite, &observed, is_wanted));
    Ok(())
}

/// The deletions of the composed objects that are no longer wanted. An object with no controller is left alone.
fn leftovers(
    composite: &Composite<'_>,
    observed: &BTreeMap<String, Value>,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<Action> {
    let gone =
        observed.iter().filter(|(key, live)| !is_wanted(key) && composite::controller(live) == Some(composite.uid()));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    gone.map(|(_, live)| Action::new(Verb::Delete, &text(&live["kind"]), &text(&live["metadata"]["name"]), Vec::new()))
        .collect()
}
