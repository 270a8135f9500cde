//! Makes a plan, and has the guard judge it.

use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    Resources,
    desired::{Account, Call, State},
    hidden_specs::hidden_spec,
    plan::{Preview, Stored},
    root,
    workspace::{Outputs, Workspace},
};
use crate::{
    clients::{rds, vault::Values},
    framework::{Context, Origin},
    model::{Code, Finding},
    reconcilers::terraform::guard,
};

pub struct Observed {
    pub workspace: Workspace,
    pub preview: Preview,
    /// The outputs as the state has them now.
    pub outputs: Outputs,
    /// The outputs after the apply. They are read when the first of them is handed over.
    pub applied: OnceCell<Outputs>,
}

impl Resources {
    pub(super) async fn read_world(&self, want: &Account, context: Context<'_, Account>) -> Result<Observed, Finding> {
        let is_merged = matches!(context.origin, Origin::Merged);
        if !is_merged && !self.settings.plan_unmerged {
            return Err(Code::NOT_PLANNED
                .finding("the specs are sound; Terraform runs once they are merged, since a plan runs code"));
        }
        let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        let entry = self.vault.read(&want.keys_path, None).await.map_err(|error| error.finding("no AWS keys"))?;
        let files = root::files(want, self.backend(want, &entry)?);
        let workspace =
            Workspace::new(&self.settings, slot, rds::keys_in(&entry, &want.keys_path)?, want.region.clone(), &files)?;
        let state = workspace.init().await?;
        if let Some(address) = state.flat_resource() {
            let finding = Code::FOREIGN_STATE
                .finding(format!("the state holds {address} outside any module, as qontract-reconcile writes it"));
            return Err(finding.help("trueup cannot take such a state over"));
        }

        let (actions, findings) =
            guard::judge(&workspace.plan(context.is_dry_run).await?, &want.guard, &self.rds).await;
        let mut preview = Preview { actions, findings, stored: Vec::new() };
        if preview.destroys()
            && let Some(finding) = hidden_spec(context.catalog)
        {
            preview.findings.push(finding);
        }
        if is_merged && want.may_apply {
            for call in &want.calls {
                preview.stored.push(self.compare_stored(call, &state.outputs).await?);
            }
        }
        Ok(Observed { workspace, preview, outputs: state.outputs, applied: OnceCell::new() })
    }

    async fn compare_stored(&self, call: &Call, outputs: &Outputs) -> Result<Stored, Finding> {
        let stored = self.vault.read_if_present(&call.stored_path).await;
        let stored = stored.map_err(|error| error.finding(format_args!("the outputs of `{}`", call.name)))?;
        Ok(match stored {
            None => Stored::Absent { is_known: outputs.has(&call.name) },
            Some(stored) if outputs.of(&call.name).is_ok_and(|current| current != stored) => Stored::Outdated,
            Some(_) => Stored::Current,
        })
    }

    fn backend(&self, want: &Account, keys_entry: &Values) -> Result<Value, Finding> {
        if let Some(folder) = &self.settings.state_dir {
            return Ok(root::local_backend(folder, &want.name));
        }
        let field = |name: &str| keys_entry.0.get(name);
        let state = want
            .state
            .clone()
            .or_else(|| State::new(field("bucket")?, field("region")?, field("terraform_resources_key")?));
        let lacking = || {
            Code::NO_STATE
                .finding(format!("neither `terraformState` nor `{}` in Vault says where the state is", want.keys_path))
        };
        state.as_ref().map(root::s3_backend).ok_or_else(lacking)
    }
}
