//! The writes of a deploy. Each leaves a state from which the next run can go on.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::plan::Change;
use crate::{
    k8s::{
        change::{self, was_refused},
        jobs::runs_once,
        object::Identity,
        write::Writer,
    },
    model::{Code, Finding},
    reconcilers::deploy::{
        checks::jobs,
        ownership::DEPLOY,
        record::{Edit, Generated, JobRun, Outcome, Record},
        saas::Deploy,
        store::Stored,
    },
    redact::Mask,
};

/// What a target stores in its namespace, as this run has read or last written it.
pub struct Records {
    pub record: Stored<Record>,
    /// The generated values are not read until they are needed.
    pub generated: Option<Stored<Generated>>,
    /// The Jobs that this run starts again, each with its order.
    pub reruns: BTreeMap<Identity, Timestamp>,
}

impl Records {
    pub async fn make(
        &mut self,
        writer: Writer<'_>,
        deploy: &Deploy,
        change: &Change,
        mask: &Mask,
    ) -> Result<Vec<Finding>, Finding> {
        match change {
            Change::Object(change) => return self.write(writer, change, mask).await,
            Change::Lifetime(change) => return change.make(writer, mask).await,
            Change::Record(edits) => self.edit(writer, edits).await?,
            Change::Generated(values) => self.generated(writer, deploy).await?.save(writer, values.clone()).await?,
            Change::Forget(entries) => self.forget(writer, entries).await?,
            Change::Close => self.close(writer, deploy).await?,
        }
        Ok(Vec::new())
    }

    async fn forget(&mut self, writer: Writer<'_>, entries: &[String]) -> Result<(), Finding> {
        if let Some(stored) = &mut self.generated
            && let Some(mut values) = stored.content.clone()
        {
            values.retain(|entry, _| !entries.contains(entry));
            stored.save(writer, values).await?;
        }
        let edits: Vec<_> = entries.iter().cloned().map(Edit::Forget).collect();
        self.edit(writer, &edits).await
    }

    async fn close(&mut self, writer: Writer<'_>, deploy: &Deploy) -> Result<(), Finding> {
        match self.generated(writer, deploy).await {
            Ok(stored) => stored.delete(writer).await?,
            // A token that may not read Secrets has written none.
            Err(refusal) if Code::UNAUTHORIZED.is_of(&refusal) => {}
            Err(fault) => return Err(fault),
        }
        self.record.delete(writer).await
    }

    async fn generated(&mut self, writer: Writer<'_>, deploy: &Deploy) -> Result<&mut Stored<Generated>, Finding> {
        let stored = match self.generated.take() {
            Some(stored) => stored,
            None => Stored::read(writer.kube, &deploy.namespace, &deploy.name).await?,
        };
        Ok(self.generated.insert(stored))
    }

    async fn edit(&mut self, writer: Writer<'_>, edits: &[Edit]) -> Result<(), Finding> {
        self.record.save(writer, self.record.content.clone().unwrap_or_default().edited(edits)).await
    }

    /// A Job is noted before it is created, so that no crash can make it run twice.
    async fn write(
        &mut self,
        writer: Writer<'_>,
        change: &change::Change,
        mask: &Mask,
    ) -> Result<Vec<Finding>, Finding> {
        use change::Change::{Create, Replace, Update};
        let (job, starts) = match change {
            Create { object, .. } | Replace { object, .. } if runs_once(object) => (object, true),
            Update { object, .. } if runs_once(object) => (object, false),
            _ => return change.make(writer.reporting_as(DEPLOY), mask).await,
        };
        let key = jobs::run_key(&job.id, mask);
        let before = self.record.content.as_ref().and_then(|record| jobs::noted(record, &job.id)).cloned();
        let job_outcome = match &before {
            Some(note) if !starts => note.outcome,
            _ => Outcome::Started,
        };
        let mut after = jobs::note(job, job_outcome, before.as_ref());
        if let Some(order) = self.reruns.get(&job.id) {
            after.rerun = Some(*order);
        }
        let creating_since = if starts { Some(Timestamp::now()) } else { None };
        let during = JobRun { creating_since, ..after.clone() };
        self.edit(writer, &[Edit::JobRun(key.clone(), Some(during))]).await?;

        let outcome = change.make(writer.reporting_as(DEPLOY), mask).await;
        match &outcome {
            Ok(_) => self.edit(writer, &[Edit::JobRun(key, Some(after))]).await?,
            Err(finding) if was_refused(finding) => self.edit(writer, &[Edit::JobRun(key, before)]).await?,
            // The write may have reached the server, so the note stays.
            Err(_) => {}
        }
        outcome
    }
}
