//! The reconciler `deploy`: writes what the checks have passed, and keeps the record.

mod apply;
mod hooks;
mod plan;
mod rollout;
mod work;

use std::{collections::HashSet, sync::Arc};

use tokio::sync::Mutex;

use self::{
    apply::Records,
    plan::{Change, Seen},
    rollout::Rollout,
    work::Work,
};
use super::{
    checks::{Checker, Observed, Purpose},
    ownership,
    saas::{self, Deploy},
};
use crate::{
    catalog::{Field, Schema, View},
    clients::kube::Kind,
    framework::{
        Context, Info, Layer, NotRunnable, Objects, Plan, PodReplacement, Reconciler, TargetInfo, Topic, Watch,
    },
    k8s::write::{Permit, Writer},
    model::{Code, Finding},
};

pub struct Deployer(pub Arc<Checker>);

impl Reconciler for Deployer {
    type Desired = Deploy;
    type Observed = (Seen, Mutex<Records>);
    type Change = Change;

    fn info(&self) -> Info {
        Info {
            is_on_cluster: true,
            has_noted_reads: true,
            layer: Layer::Workloads,
            replaces_pods: PodReplacement::Judged,
            follows_vault: true,
            to_delete: "set `delete: true` on its entries in the saas file",
            ..Info::new(ownership::DEPLOY, Schema::SAAS_FILE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        saas::target_names(view, saas)
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Deploy, NotRunnable> {
        let mut deploy = Deploy::read(view, saas, name)?;
        if deploy.is_namespace_deleted {
            return Err(NotRunnable::disabled_by(saas, "the namespace has `delete: true`"));
        }
        deploy.hotfixes = saas::hotfixes(view, saas).unwrap_or_default();
        let mut keys = HashSet::new();
        for entry in &deploy.entries {
            if keys.insert(&entry.key) {
                continue;
            }
            let finding =
                Code::DUPLICATE_NAME.finding(format!("more than one entry of this target is `{}`", entry.key));
            deploy.faults.push(finding.at(&entry.place).help("give each its own `name`"));
        }
        Ok(deploy)
    }

    fn describe(want: &Deploy) -> TargetInfo {
        let mut info = want.describe();
        let namespace = &want.namespace;
        let marked = || Objects::Signed(ownership::signature(&want.name));
        info.watches.extend(want.managed.types.iter().map(|kind| Watch::within(namespace, kind.clone(), marked())));
        if !want.entries.is_empty() {
            info.owns.push("what its saas file has deployed".into());
        }
        let record = Watch::within(namespace, Kind::CONFIG_MAP, Objects::named(&ownership::record_name(&want.name)));
        info.watches.extend([
            Watch::of_namespace(namespace),
            record,
            Watch::within(namespace, Kind::POD, Objects::Reported),
        ]);
        info.namespace_file = Some(want.namespace_file.clone());
        for saas::Publisher { namespace, .. } in want.publishers() {
            info.promoted_from.push(format!("{}/{}", namespace.access.cluster, namespace.name));
        }
        info
    }

    fn topics(want: &Deploy) -> Vec<Topic> {
        let mut topics = Vec::from_iter(want.branches());
        for (_, parameter) in want.entries.iter().flat_map(|entry| &entry.parameters) {
            if let saas::Parameter::Secret(secret) = parameter {
                topics.push(Topic::vault(&secret.path));
            }
        }
        topics
    }

    async fn observe(&self, want: &Deploy, context: Context<'_, Deploy>) -> Result<Self::Observed, Finding> {
        let checked = self.0.read_world(want, &context, Purpose::Deploy).await?;
        let work = Work::of(&checked);
        let mut rollout = None;
        if should_judge_rollout(&checked, &work, &context) {
            match Rollout::read(&self.0.kube, &checked, &work).await {
                Ok(read) => rollout = Some(read),
                // This failure must neither hide what blocks the target, nor stop a release that was approved.
                Err(_) if work.leaves_last_release() => {}
                Err(error) => return Err(error.finding("read what is deployed", &want.namespace.access)),
            }
        }
        let reruns = checked.runs.reruns.due.clone();
        let records = Records { record: checked.record.clone(), generated: checked.generated.clone(), reruns };
        let needs_no_rollout =
            context.options.is_followed_up && !context.is_dry_run && plan::needs_no_rollout(&checked, &work);
        Ok((Seen { checked, rollout, needs_no_rollout }, records.into()))
    }

    fn plan(want: &Deploy, (seen, _): &Self::Observed) -> Plan<Change> {
        plan::plan(want, seen)
    }

    async fn apply(
        &self,
        want: &Deploy,
        (seen, records): &Self::Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let writer = Writer::real(&self.0.kube, &want.namespace, &permit);
        let mask = &seen.checked.mask;
        let outcome = records.lock().await.make(writer, want, change, mask).await;
        let findings = outcome.map_err(|failure| mask.finding(failure))?;
        Ok(findings.into_iter().map(|finding| mask.finding(finding)).collect())
    }
}

fn should_judge_rollout(have: &Observed, work: &Work, context: &Context<'_, Deploy>) -> bool {
    // What is live is not a branch's doing, and must not fail its plan.
    if !context.origin.is_merged() {
        return false;
    }
    let has_record = have.record.content.is_some();
    if work.writes_now() && !work.awaits_approval {
        // A dry run leaves the recorded release running, so its health still matters, except to a review.
        return has_record && context.is_dry_run && !context.options.is_review;
    }
    let has_first_release = !work.is_blocked && !have.entries.is_empty();
    has_record || has_first_release
}
