//! Which addresses and credentials unmerged data may use: those that a trusted revision has already. Pure.

use std::{collections::HashSet, sync::OnceLock};

use super::{DesiredState, DesiredTarget, Endpoint};
use crate::{
    appdata,
    catalog::{Schema, View},
    model::{Code, Finding, Target},
};

pub struct Trust {
    desired_state: DesiredState,
    offered: OnceLock<HashSet<Endpoint>>,
}

impl Trust {
    pub fn new(desired_state: DesiredState) -> Self {
        Self { desired_state, offered: OnceLock::new() }
    }

    pub(super) fn desired(&self, target: &Target) -> Option<DesiredTarget> {
        self.desired_state.desired(target)
    }

    /// Returns one finding for each endpoint that the trusted revision neither gives this target nor offers to all.
    pub(super) fn refusals(&self, target: &Target, wanted: &DesiredTarget) -> Vec<Finding> {
        let own = self.desired(target).map(|own| own.describe().endpoints).unwrap_or_default();
        let mut refusals = Vec::new();
        for endpoint in wanted.describe().endpoints {
            let is_trusted = own.contains(&endpoint) || self.offers(&endpoint) || self.may_read_anonymously(&endpoint);
            if !is_trusted {
                refusals.push(refusal(&endpoint));
            }
        }
        refusals.dedup();
        refusals
    }

    pub(super) fn offers(&self, endpoint: &Endpoint) -> bool {
        self.offered().contains(endpoint)
    }

    /// A new repository on a known host may be read, but only without credentials.
    fn may_read_anonymously(&self, endpoint: &Endpoint) -> bool {
        let Endpoint::Repository(new) = endpoint else { return false };
        self.offered().iter().any(|known| matches!(known, Endpoint::Repository(known) if known.is_on_server_of(new)))
    }

    /// A cluster's ordinary token is offered to all. Its cluster-admin token is not.
    fn offered(&self) -> &HashSet<Endpoint> {
        self.offered.get_or_init(|| {
            let view = View::new(self.desired_state.catalog());
            let clusters =
                view.all(Schema::CLUSTER).into_iter().flatten().filter_map(|file| appdata::access(file, false).ok());
            clusters.map(Endpoint::Cluster).chain(self.desired_state.registry.offered_endpoints(&view)).collect()
        })
    }
}

fn refusal(endpoint: &Endpoint) -> Finding {
    let message = format!(
        "the address or credentials of {endpoint} are not those of the trusted revision, so nothing is dialled"
    );
    let cure = "have a reviewer merge that change by itself; or rebase, if the branch is behind";
    Code::ENDPOINT_CHANGED.finding(message).help(cure)
}
