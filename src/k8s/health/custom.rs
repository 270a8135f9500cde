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

const MINUTES: i64 = 5;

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
    let seen = live
        .condition("Ready")
        .and_then(|ready| ready.observed_generation)
        .or(live.status["observedGeneration"].as_i64());
    let conditions = setting("instance-rollout-conditions");
    // A definition that states conditions promises that its operator writes `observedGeneration`.
    let outcome = if seen < live.metadata.generation && (seen.is_some() || conditions.is_some()) {
        Err("its controller has not seen this generation".into())
    } else {
        conditions.map_or_else(|| by_kind(live), |conditions| by_definition(live, conditions))
    };
    outcome.unwrap_or_else(|obstacle| {
        let progress = Progress::of(live, MINUTES, obstacle);
        Health::UnderWay(Progress {
            limit: setting("instance-timeout").and_then(duration).or(progress.limit),
            ..progress
        })
    })
}

/// The error is what it still waits for.
type Outcome = Result<Health, String>;

fn by_kind(live: &Live) -> Outcome {
    let holds = |name: &str| live.condition(name).filter(|condition| condition.is(true));
    let (status, settled) = (
        &live.status,
        |is_done: bool, obstacle: &str| if is_done { Ok(Health::Healthy) } else { Err(obstacle.to_owned()) },
    );
    match (&*live.id.group, &*live.id.kind) {
        ("operators.coreos.com", "Subscription") => {
            let failure = ["InstallPlanFailed", "ResolutionFailed"].into_iter().find(|name| holds(name).is_some());
            return match failure.or((status["state"] == "UpgradeFailed").then_some("UpgradeFailed")) {
                Some(cause) if status["state"] != "AtLatestKnown" => Ok(Health::Failed(cause.into())),
                _ => settled(status["state"] == "AtLatestKnown", "it is not AtLatestKnown"),
            };
        }
        ("cloud.redhat.com", "ClowdJobInvocation") => {
            return match status["jobMap"].as_object().into_iter().flatten().find(|(_, outcome)| *outcome == "Failed") {
                Some((job, _)) => Ok(Health::Failed(Cause::from("its job ").name(job).words(" has failed"))),
                None => settled(status["completed"] == true, "it has not completed"),
            };
        }
        ("cloud.redhat.com", "ClowdApp") => {
            let counts = &status["deployments"];
            return settled(
                counts.is_object() && counts["readyDeployments"] == counts["managedDeployments"],
                "not all of its deployments are ready",
            );
        }
        _ => {}
    }
    match live.condition("Ready") {
        _ if let Some(stalled) = holds("Stalled") => {
            Ok(Health::Failed(format!("it is Stalled: {}", stalled.reason).into()))
        }
        Some(ready) if !ready.is(true) => Err(format!("it is not Ready: {}", ready.reason)),
        _ => Ok(Health::Healthy),
    }
}

fn by_definition(live: &Live, conditions: &str) -> Outcome {
    if conditions == "true" {
        let holds = |name| live.condition(name).filter(|condition| condition.is(true));
        return match (holds("Failed"), holds("Ready")) {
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
