//! The health of custom resources. An operator's message may quote anything, so only its reason is passed on. Pure.

use serde::Deserialize;
use serde_json::{Value, json};
use serde_json_path::JsonPath;

use super::{
    cause::Cause,
    live::{Live, World},
    progress::{Health, Progress, duration},
};
use crate::k8s::marks::annotation;

const TIMEOUT_MINUTES: i64 = 5;

/// What a definition's `instance-rollout-conditions` holds, unless it is `true`.
#[derive(Deserialize)]
struct Conditions {
    success_conditions: Vec<Condition>,
    #[serde(default)]
    failure_conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    path: JsonPath,
    value: Value,
    custom_error_msg: Option<String>,
}

pub fn of(live: &Live, world: &World) -> Health {
    let definition = world.definitions.get(&(live.id.group.clone(), live.id.kind.clone()));
    let setting = |name: &str| annotation(definition?, &format!("krane.shopify.io/{name}"));
    let conditions = setting("instance-rollout-conditions");
    let outcome = if has_stale_status(live, conditions.is_some()) {
        Err("its controller has not seen this generation".into())
    } else if let Some(conditions) = conditions {
        by_definition(live, conditions)
    } else {
        by_kind(live)
    };
    outcome.unwrap_or_else(|obstacle| {
        let mut progress = Progress::of(live, TIMEOUT_MINUTES, obstacle);
        if let Some(limit) = setting("instance-timeout").and_then(duration) {
            progress.limit = Some(limit);
        }
        Health::UnderWay(progress)
    })
}

/// A definition that states conditions promises that its operator writes `observedGeneration`. Without that promise,
/// an absent `observedGeneration` means nothing.
fn has_stale_status(live: &Live, is_generation_promised: bool) -> bool {
    let of_ready = live.condition("Ready").and_then(|ready| ready.observed_generation);
    let observed = of_ready.or(live.status["observedGeneration"].as_i64());
    observed < live.metadata.generation && (observed.is_some() || is_generation_promised)
}

/// The error says what the resource still waits for.
type Outcome = Result<Health, String>;

fn by_kind(live: &Live) -> Outcome {
    match (&*live.id.group, &*live.id.kind) {
        ("operators.coreos.com", "Subscription") => subscription(live),
        ("cloud.redhat.com", "ClowdJobInvocation") => clowd_job_invocation(live),
        ("cloud.redhat.com", "ClowdApp") => clowd_app(live),
        _ => by_standard_conditions(live),
    }
}

fn subscription(live: &Live) -> Outcome {
    let state = &live.status["state"];
    if state == "AtLatestKnown" {
        return Ok(Health::Healthy);
    }
    for failure in ["InstallPlanFailed", "ResolutionFailed"] {
        if live.true_condition(failure).is_some() {
            return Ok(Health::Failed(failure.into()));
        }
    }
    if state == "UpgradeFailed" {
        return Ok(Health::Failed("UpgradeFailed".into()));
    }
    Err("it is not AtLatestKnown".into())
}

fn clowd_job_invocation(live: &Live) -> Outcome {
    let mut jobs = live.status["jobMap"].as_object().into_iter().flatten();
    if let Some((job, _)) = jobs.find(|(_, outcome)| *outcome == "Failed") {
        return Ok(Health::Failed(Cause::from("its job ").name(job).words(" has failed")));
    }
    if live.status["completed"] == true { Ok(Health::Healthy) } else { Err("it has not completed".into()) }
}

fn clowd_app(live: &Live) -> Outcome {
    let counts = &live.status["deployments"];
    let is_ready = counts.is_object() && counts["readyDeployments"] == counts["managedDeployments"];
    if is_ready { Ok(Health::Healthy) } else { Err("not all of its deployments are ready".into()) }
}

fn by_standard_conditions(live: &Live) -> Outcome {
    if let Some(stalled) = live.true_condition("Stalled") {
        return Ok(Health::Failed(format!("it is Stalled: {}", stalled.reason).into()));
    }
    match live.condition("Ready") {
        Some(ready) if !ready.is(true) => Err(format!("it is not Ready: {}", ready.reason)),
        _ => Ok(Health::Healthy),
    }
}

fn by_definition(live: &Live, conditions: &str) -> Outcome {
    if conditions == "true" {
        return match (live.true_condition("Failed"), live.true_condition("Ready")) {
            (Some(failed), _) => Ok(Health::Failed(format!("it has Failed: {}", failed.reason).into())),
            (None, Some(_)) => Ok(Health::Healthy),
            (None, None) => Err("it is not Ready".into()),
        };
    }
    let Conditions { success_conditions, failure_conditions } = serde_json::from_str(conditions)
        .map_err(|_| "`instance-rollout-conditions` of its definition cannot be read")?;
    let object = json!({"spec": live.spec, "status": live.status});
    let holds = |condition: &&Condition| condition.path.query(&object).first() == Some(&condition.value);
    if let Some(Condition { path, value, custom_error_msg }) = failure_conditions.iter().find(holds) {
        return Ok(Health::Failed(custom_error_msg.clone().unwrap_or_else(|| format!("{path} is {value}")).into()));
    }
    match success_conditions.iter().find(|condition| !holds(condition)) {
        Some(Condition { path, value, .. }) => Err(format!("{path} is not {value}")),
        None => Ok(Health::Healthy),
    }
}
