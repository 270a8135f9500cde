//! The plans of unmerged branches.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    bus::Bus,
    model::{Commit, Review, Summary},
};

/// What a branch would change.
#[derive(Serialize, Deserialize)]
pub struct StoredPlan {
    pub summary: Summary,
    pub review: Review,
}

/// What a list needs of a [`StoredPlan`], which may be large.
#[derive(Serialize, Deserialize)]
pub struct ListedPlan {
    pub summary: Summary,
    pub at: Timestamp,
}

impl Bus {
    pub async fn store_plan(&self, plan: &StoredPlan) -> Result<()> {
        let commit = &plan.summary.commit;
        self.ledgers().put(&format!("plans.{commit}"), plan).await?;
        let listed = ListedPlan { summary: plan.summary.clone(), at: Timestamp::now() };
        self.ledgers().put(&format!("planned.{commit}"), &listed).await
    }

    /// Returns the newest plan of each branch, the newest first.
    pub async fn listed_plans(&self) -> Result<Vec<ListedPlan>> {
        let stored = self.ledgers().entries::<ListedPlan>("planned.*").await?;
        let mut plans = Vec::from_iter(stored.into_iter().filter_map(|stored| stored.value));
        plans.sort_by_key(|plan| std::cmp::Reverse(plan.at));
        let mut branches = BTreeSet::new();
        plans.retain(|plan| plan.summary.superseded_by.is_none() && branches.insert(plan.summary.plan_of.clone()));
        Ok(plans)
    }

    pub async fn plan(&self, commit: &Commit) -> Result<Option<StoredPlan>> {
        Ok(self.ledgers().get(&format!("plans.{commit}")).await?.value)
    }
}
