//! What bots and operators read: reports, summaries and dead letters.

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{Bus, Delivery, Generation, json, names};
use crate::{
    model::{Activity, Announcement, CloudEvent, Report, Summary, Target, Transition, clipped},
    waves::WaveNews,
};

const MAX_DEAD_LETTER_BYTES: usize = 16 << 10;

/// A message that could not be decoded.
#[derive(Serialize, JsonSchema)]
pub struct DeadLetter {
    /// Where it was published.
    subject: String,
    reason: String,
    /// Its first 16 KiB, as text.
    payload: String,
}

impl Bus {
    /// How many bytes of JSON a report may have, leaving room for its envelope and headers.
    pub fn max_report_bytes(&self) -> usize {
        self.jetstream.client().server_info().max_payload.min(1 << 20) / 2
    }

    /// Stores the report as a result, and also as an error if it is one.
    pub async fn publish_report(&self, report: &Report) -> Result<()> {
        let event = self.report_event(report);
        let tokens = names::tokens(&report.target);
        self.publish("results", &tokens, &event).await?;
        if report.status.is_error() {
            self.publish("errors", &tokens, &event).await?;
        }
        Ok(())
    }

    /// Workers that give the same `id` publish one event.
    pub async fn publish_transition(&self, id: String, transition: &Transition) -> Result<()> {
        let target = &transition.report.target;
        let event = self.event(id, "trueup.transition.v1", event_subject(target), transition);
        self.publish("transitions", &names::tokens(target), &event).await
    }

    pub(super) async fn publish_activity(&self, activity: &Activity) -> Result<()> {
        let kind = activity.kind.to_string();
        let event = self.event(Uuid::new_v4().to_string(), "trueup.activity.v1", kind.clone(), activity);
        self.publish("activity", &kind, &event).await
    }

    /// A repeat has the same id, so the broker drops it.
    pub async fn announce(&self, target: &Target, announcement: Announcement<'_>) -> Result<()> {
        let Announcement::Promotion(promotion) = announcement;
        let id = crate::model::digest(serde_json::to_vec(promotion)?);
        let event = self.event(id, "trueup.promotion.v1", event_subject(target), promotion);
        self.publish("promotions", &names::tokens(target), &event).await
    }

    /// A repeat has the same id, so the broker drops it.
    pub async fn publish_wave(&self, news: &WaveNews) -> Result<()> {
        let id = crate::model::digest(serde_json::to_vec(news)?);
        let key = names::of_waves(&news.owner.app);
        let (family, app) = key.split_once('.').unwrap_or_default();
        let event = self.event(id, "trueup.wave.v1", news.owner.app.clone(), news);
        self.publish(family, app, &event).await
    }

    pub async fn last_result(&self, target: &Target) -> Result<Option<Report>> {
        self.last_published("results", &names::tokens(target)).await
    }

    pub async fn last_transition(&self, target: &Target) -> Result<Option<Transition>> {
        self.last_published("transitions", &names::tokens(target)).await
    }

    pub async fn publish_plan(&self, report: &Report) -> Result<()> {
        self.publish("plans", &names::tokens(&report.target), &self.report_event(report)).await
    }

    pub async fn publish_plan_summary(&self, summary: &Summary) -> Result<()> {
        self.publish_summary_as(Uuid::new_v4().to_string(), summary).await
    }

    /// The id follows from the arguments, so that two workers that both finish a summary publish one event.
    pub async fn publish_summary(&self, generation: &Generation, summary: &Summary) -> Result<()> {
        let commit = summary.commit.as_str();
        let id = match summary.superseded_by {
            Some(_) => format!("{}-superseded-{commit}", generation.epoch),
            None => format!("{}-{}-{commit}", generation.epoch, generation.number),
        };
        self.publish_summary_as(id, summary).await
    }

    /// Keeps a copy of a message that cannot be decoded, and takes it off its queue.
    pub async fn set_aside(&self, delivery: &Delivery, reason: String) -> Result<()> {
        let letter = DeadLetter {
            subject: delivery.0.subject.to_string(),
            reason: clipped(reason, 1000),
            payload: clipped(String::from_utf8_lossy(delivery.payload()).into_owned(), MAX_DEAD_LETTER_BYTES),
        };
        let family = delivery.topic().split('.').next().unwrap_or_default();
        self.store(self.names.subject(format!("dead-letters.{family}")), json(&letter)?).await?;
        delivery.done().await
    }

    /// The name of the dead letters' stream, and how many it holds.
    pub async fn dead_letters(&self) -> Result<(String, u64)> {
        let name = self.names.store(names::DEAD_LETTERS);
        let count = self.jetstream.get_stream(&name).await?.cached_info().state.messages;
        Ok((name, count))
    }

    async fn publish_summary_as(&self, id: String, summary: &Summary) -> Result<()> {
        let commit = summary.commit.as_str();
        self.publish("summaries", commit, &self.event(id, "trueup.summary.v1", commit.into(), summary)).await
    }

    fn report_event<'a>(&self, report: &'a Report) -> CloudEvent<&'a Report> {
        let subject = event_subject(&report.target);
        self.event(Uuid::new_v4().to_string(), "trueup.report.v1", subject, report)
    }

    fn event<T>(&self, id: String, kind: &'static str, subject: String, data: T) -> CloudEvent<T> {
        CloudEvent::new(id, self.names.event_source(), kind, subject, Timestamp::now(), data)
    }

    /// What cannot be decoded is not ours, and counts as never said.
    async fn last_published<T: DeserializeOwned>(&self, family: &str, tokens: &str) -> Result<Option<T>> {
        let subject = self.names.subject(format_args!("{family}.{tokens}"));
        let message = self.last_message(&self.names.store(names::RESULTS), &subject).await?;
        Ok(message.and_then(|message| CloudEvent::data_of(&message.payload).ok()))
    }

    async fn publish(&self, family: &str, tokens: &str, event: &CloudEvent<impl Serialize>) -> Result<()> {
        // The broker drops duplicates per stream, and one stream holds an event's copies in all families.
        let message = json(event)?
            .message_id(format!("{}@{family}", event.id))
            .header("Content-Type", "application/cloudevents+json");
        self.store(self.names.subject(format!("{family}.{tokens}")), message).await
    }
}

fn event_subject(target: &Target) -> String {
    format!("{}/{}", target.reconciler, target.name)
}
