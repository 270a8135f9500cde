//! Reads the results stream from its start, as a bot that has been down would.

use async_nats::jetstream;
use serde_json::Value;

use super::eventually;

#[derive(Clone, Debug)]
pub struct Heard {
    pub subject: String,
    pub traceparent: String,
    pub event: Value,
}

impl Heard {
    pub fn data(&self) -> &Value {
        &self.event["data"]
    }
}

pub struct Bot {
    pub client: async_nats::Client,
    pub stream: String,
    heard: Vec<Heard>,
}

impl Bot {
    pub async fn connect(url: &str) -> Self {
        Self::on(async_nats::connect(url.split(',').collect::<Vec<_>>()).await.unwrap())
    }

    pub fn on(client: async_nats::Client) -> Self {
        Self { client, stream: "TRUEUP_RESULTS".into(), heard: Vec::new() }
    }

    pub fn jetstream(&self) -> jetstream::Context {
        jetstream::new(self.client.clone())
    }

    /// Everything that the stream holds by now.
    pub async fn all(&mut self) -> &[Heard] {
        // Only for messages that exist, since server 2.9.10 crashes if it is asked while it creates the stream.
        let Ok(stream) = self.jetstream().get_stream(&self.stream).await else { return &self.heard };
        for sequence in self.heard.len() as u64 + 1..=stream.cached_info().state.last_sequence {
            let Ok(message) = stream.get_raw_message(sequence).await else { break };
            self.heard.push(Heard {
                subject: message.subject.to_string(),
                traceparent: message
                    .headers
                    .get("traceparent")
                    .map(ToString::to_string)
                    .or(message.subject.contains(".activity.").then(String::new))
                    .expect("every message of a worker has a trace"),
                event: serde_json::from_slice(&message.payload).unwrap(),
            });
        }
        &self.heard
    }

    /// The messages so far on subjects that start with `subject`, whose data has all of `fields`.
    pub async fn matching(&mut self, subject: &str, fields: Value) -> Vec<Heard> {
        let has_fields =
            |heard: &Heard| fields.as_object().unwrap().iter().all(|(name, value)| heard.data()[name] == *value);
        let is_below = |heard: &Heard| {
            format!("{}.", heard.subject.split_once('.').unwrap().1).starts_with(&format!("{subject}."))
        };
        self.all().await.iter().filter(|heard| is_below(heard) && has_fields(heard)).cloned().collect()
    }

    /// Waits for such a message, and returns the last one.
    pub async fn hears(&mut self, subject: &str, fields: Value) -> Heard {
        eventually(&format!("{subject} with {fields}"), async || self.matching(subject, fields.clone()).await.pop())
            .await
    }

    /// Waits for such a message, and returns the first one, for a finding that the next run no longer reports.
    pub async fn hears_first(&mut self, subject: &str, fields: Value) -> Heard {
        self.hears(subject, fields.clone()).await;
        self.matching(subject, fields).await.remove(0)
    }

    pub async fn summary(&mut self, commit: &str) -> Value {
        self.hears("summaries", serde_json::json!({"commit": commit})).await.data().clone()
    }

    /// Waits until no target has a task, so that only a new event can start the next run.
    pub async fn idle(&self) {
        let tasks = self.jetstream().get_stream("TRUEUP_TASKS").await.unwrap();
        let is_empty =
            async |lane| tasks.get_last_raw_message_by_subject(&format!("trueup.tasks.{lane}.>")).await.is_err();
        super::until("the queues to empty", async || is_empty("changes").await && is_empty("resync").await).await;
    }

    pub async fn say(&self, subject: &str, payload: &str) {
        self.jetstream().publish(format!("trueup.{subject}"), payload.to_owned().into()).await.unwrap().await.unwrap();
    }
}
