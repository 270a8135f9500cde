//! Makes a plan, and has the guard judge it.

use serde_json::Value;
use smol_str::SmolStr;
use tokio::sync::OnceCell;

use super::{
    Resources,
    desired::{Account, State},
    plan::{Preview, Stored},
    root,
    workspace::{Outputs, Workspace},
};
use crate::{
    catalog::{Entry, Field, Schema, Snapshot, View},
    clients::{rds, vault::Values},
    framework::{Context, Origin},
    model::{Code, Finding, Place},
    reconcilers::terraform::guard,
};

pub struct Observed {
    pub workspace: Workspace,
    pub preview: Preview,
    /// As the state has them now, and as it has them after the apply.
    pub outputs: Outputs,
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
        preview.findings.extend(preview.destroys().then(|| doubt(context.catalog)).flatten());
        for call in want.calls.iter().filter(|_| is_merged && want.may_apply) {
            let stored = self
                .vault
                .read_if_present(&call.stored_path)
                .await
                .map_err(|error| error.finding(format_args!("the outputs of `{}`", call.name)))?;
            preview.stored.push(match stored {
                None => Stored::Absent { is_known: state.outputs.has(&call.name) },
                Some(stored) if state.outputs.of(&call.name).is_ok_and(|current| current != stored) => Stored::Outdated,
                Some(_) => Stored::Current,
            });
        }
        Ok(Observed { workspace, preview, outputs: state.outputs, applied: OnceCell::new() })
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

/// A spec that cannot be seen looks just like one that was removed.
fn doubt(catalog: &Snapshot) -> Option<Finding> {
    let view = View::new(catalog);
    let broken_provisioner = |namespace: Field<'_>| {
        let blocks = namespace.or_default::<Vec<Field<'_>>>("externalResources");
        let check = |block: Field<'_>| {
            if block.selects("provider", "aws")? {
                view.follow(block.required("provisioner")?, Schema::AWS_ACCOUNT).map(drop)
            } else {
                Ok(())
            }
        };
        let is_off =
            namespace.or_default("managedExternalResources") == Ok(false) || namespace.or_default("delete") == Ok(true);
        blocks.and_then(|blocks| blocks.into_iter().try_for_each(check)).err().filter(|_| !is_off)
    };
    let hideout = |(path, entry): (&SmolStr, &Entry)| {
        let what = match entry {
            Entry::Unreadable(file) => return Some(file.fault.clone()),
            Entry::Barrier(kind) if !path.starts_with("resources/") => format!("a {kind} is never entered"),
            Entry::Document(file)
                if file.schema != Schema::NAMESPACE.0
                    && file.root().or_default("managedExternalResources") == Ok(true) =>
            {
                "the file has external resources, and its `$schema` is not that of a namespace".into()
            }
            _ => return None,
        };
        Some(Code::INVALID_DATA.finding(what).at(&Place { file: path.clone(), line: 1 }))
    };
    let cause = catalog
        .entries()
        .find_map(hideout)
        .or_else(|| view.all(Schema::NAMESPACE).ok()?.into_iter().find_map(broken_provisioner))?;
    let finding = Code::DELETION_UNSAFE.finding(format!(
        "the plan deletes something, and a spec for it may be hidden by a fault here: {}",
        cause.message
    ));
    Some(Finding { file: cause.file, line: cause.line, ..finding }.help("mend that, and then `trueup retry`"))
}
