//! Runs Terraform for an account's admitted specs, and hands the outputs to secret sync.
//!
//! ```text
//! specs ─▶ root module ─▶ init, plan, show ─▶ guard ─▶ apply of that very plan ─▶ outputs ─▶ Vault
//! ```

mod desired;
mod hidden_specs;
mod observe;
mod plan;
mod root;
mod values;
mod workspace;

use std::sync::Arc;

use desired::Account;
use observe::Observed;
use plan::Change;
use tokio::sync::Semaphore;

use crate::{
    catalog::{Field, Schema, View},
    clients::{Clients, rds::Rds, vault::Vault},
    config::{self, Config},
    framework::{Context, Endpoint, Info, NotRunnable, Plan, Reconciler, ReconcilerKind, RunLimits, TargetInfo},
    k8s::write::Permit,
    model::Finding,
};

pub const NAME: &str = "terraform-resources";

pub struct Resources {
    settings: config::Terraform,
    vault: Arc<Vault>,
    rds: Arc<Rds>,
    /// All lanes and plans share these slots, since it is memory that is short.
    slots: Arc<Semaphore>,
}

impl Resources {
    pub fn new(clients: &Clients, config: &Config) -> Self {
        let slots = Arc::new(Semaphore::new(config.terraform.slots.get().into()));
        Self { settings: config.terraform.clone(), vault: clients.vault.clone(), rds: clients.rds.clone(), slots }
    }
}

impl Reconciler for Resources {
    type Desired = Account;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        Info {
            kind: ReconcilerKind::Writer { prunes_at_once: true },
            reads_resources: true,
            to_delete: "remove its resources from their namespaces",
            limits: Some(RunLimits {
                slots: self.settings.slots.get().into(),
                run_timeout: self.settings.run_timeout.0,
            }),
            ..Info::new(NAME, Schema::AWS_ACCOUNT)
        }
    }

    fn targets<'a>(&self, _: &View<'a>, account: Field<'a>) -> Result<Vec<String>, Finding> {
        let name = account.name("name")?;
        if self.settings.plans(&name) { Ok(vec![name.into()]) } else { Ok(Vec::new()) }
    }

    fn desired<'a>(&self, view: &View<'a>, account: Field<'a>, _: &str) -> Result<Account, NotRunnable> {
        Account::read(view, account, &self.settings)
    }

    fn describe(want: &Account) -> TargetInfo {
        let account = Endpoint::Account {
            name: want.name.clone(),
            keys: want.keys_path.clone(),
            state: format!("{:?}", want.state),
        };
        TargetInfo {
            may_apply: want.may_apply,
            owns: vec!["the resources in its Terraform state".into()],
            ..TargetInfo::with_endpoints(vec![account])
        }
    }

    async fn observe(&self, want: &Account, context: Context<'_, Account>) -> Result<Observed, Finding> {
        self.read_world(want, context).await
    }

    fn plan(want: &Account, have: &Observed) -> Plan<Change> {
        plan::plan(&want.calls, &have.preview)
    }

    async fn apply(
        &self,
        want: &Account,
        have: &Observed,
        change: &Change,
        _: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let (call, values) = match *change {
            Change::Apply => return have.workspace.apply().await.map(|()| Vec::new()),
            Change::PartOfApply => return Ok(Vec::new()),
            Change::HandOver { call, is_after_apply } => {
                let outputs = if is_after_apply {
                    have.applied.get_or_try_init(|| have.workspace.outputs()).await?
                } else {
                    &have.outputs
                };
                (&want.calls[call], outputs.of(&want.calls[call].name)?)
            }
        };
        let failure = |error: crate::clients::vault::VaultError| {
            error.finding(format_args!("cannot store the outputs of `{}`", call.name))
        };
        if self.vault.read_if_present(&call.stored_path).await.map_err(failure)?.as_ref() != Some(&values) {
            self.vault.write(&call.stored_path, &values).await.map_err(failure)?;
        }
        Ok(Vec::new())
    }
}
