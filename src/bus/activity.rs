//! What operators have decided. It is published for bots, and the newest are also kept for `explain` and the page.

use anyhow::Result;

use super::Bus;
use crate::model::{Activity, ActivityKind};

const KEY: &str = "activity";
const MAX_KEPT: usize = 200;
const MAX_BYTES: usize = 256 << 10;

impl Bus {
    pub async fn record_activity(&self, activity: &Activity) -> Result<()> {
        // These are in their target's history, and must not crowd out what people did.
        if !matches!(activity.kind, ActivityKind::Repair | ActivityKind::Deploy) {
            let add = |kept: &mut Vec<Activity>| {
                kept.insert(0, activity.clone());
                kept.truncate(MAX_KEPT);
                while serde_json::json!(kept).to_string().len() > MAX_BYTES {
                    kept.pop();
                }
            };
            self.state().change(KEY, add).await?;
        }
        self.publish_activity(activity).await
    }

    /// Returns the activities that are kept, the newest first.
    pub async fn activities(&self) -> Result<Vec<Activity>> {
        Ok(self.state().get(KEY).await?.value.unwrap_or_default())
    }
}
