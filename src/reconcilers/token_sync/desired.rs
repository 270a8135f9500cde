//! The tokens that a namespace's file asks for. An entry that is wrong fails alone. Pure.

use smol_str::{SmolStr, format_smolstr};

use crate::{
    appdata::{Managed, namespace},
    catalog::{Field, Schema, View},
    clients::kube::Namespace,
    framework::{
        NotRunnable,
        objects::{Declared, Duty, Parts, Scope},
    },
    k8s::{marks::Integration, object::Identity},
    model::{Code, Finding, Place},
};

pub const TOKENS: Integration = Integration { name: "openshift-serviceaccount-tokens", version: "0.1.0" };
const KEY: &str = "openshiftServiceAccountTokens";

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub scope: Scope,
    pub entries: Vec<Entry>,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Entry {
    /// The name of the Secret that holds the copy.
    pub name: SmolStr,
    pub source: Namespace,
    pub account: SmolStr,
    /// The source's cluster disables the integration, so qontract-reconcile would delete the copy.
    pub is_source_handed_over: bool,
    pub place: Place,
}

impl Entry {
    fn read<'a>(view: &View<'a>, item: Field<'a>) -> Result<Self, Finding> {
        let file = view.follow(item.required("namespace")?, Schema::NAMESPACE)?;
        let cluster = namespace::cluster_of(view, file)?;
        let source = namespace::read(file, cluster, file.or_default("clusterAdmin")?)?;
        let account = item.name("serviceAccountName")?;
        let usual = || format_smolstr!("{}-{}-{account}", source.access.cluster, source.name);
        Ok(Self {
            name: item.optional::<SmolStr>("name")?.filter(|name| !name.is_empty()).unwrap_or_else(usual),
            is_source_handed_over: view.disabled_in(cluster)?.iter().any(|name| name.read() == Ok(TOKENS.name)),
            source,
            account,
            place: item.place(),
        })
    }

    pub fn is_same_token(&self, other: &Self) -> bool {
        self.source == other.source && self.account == other.account
    }

    /// Describes the token's source in words such as `the account deployer of stage/ci`.
    pub fn described(&self) -> String {
        format!("the account {} of {}/{}", self.account, self.source.access.cluster, self.source.name)
    }
}

/// Lists the namespace's own items, and those of its `sharedResources`. The result is `None` if no file has the key.
pub fn items<'a>(view: &View<'a>, file: Field<'a>) -> Result<Option<Vec<Field<'a>>>, Finding> {
    let mut items: Option<Vec<_>> = file.optional(KEY)?;
    for reference in file.or_default::<Vec<Field<'_>>>("sharedResources")? {
        if let Some(shared) = view.follow(reference, Schema::SHARED_RESOURCES)?.optional::<Vec<Field<'a>>>(KEY)? {
            items.get_or_insert_default().extend(shared);
        }
    }
    Ok(items)
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>, synced: &Declared) -> Result<Self, NotRunnable> {
        NotRunnable::if_deleted(file)?;
        let cluster = namespace::cluster_of(view, file)?;
        let mut parts = Parts::on(view, cluster);
        parts.add(TOKENS, Managed::all_of(file, "Secret"), Duty::Keep)?;
        let parts = parts.finish()?;
        let mut scope = Scope::new(namespace::read(file, cluster, file.or_default("clusterAdmin")?)?, parts);

        let mut entries = Vec::<Entry>::new();
        let synced = synced(view, file);
        for item in items(view, file)?.unwrap_or_default() {
            let entry = match Entry::read(view, item) {
                Ok(entry) => entry,
                Err(fault) => {
                    scope.faults.push(fault);
                    continue;
                }
            };
            let id = Identity::core("Secret", &entry.name);
            let refusal = |code: Code, why: &str| code.finding(format!("{id} {why}")).at(&entry.place);
            if synced.objects.contains(&id) {
                scope.faults.push(refusal(Code::OWNED_BY_OTHER, &format!("belongs to {}", synced.writer)));
            } else if !scope.named.contains(&id) {
                entries.push(entry);
            } else if !entries.iter().any(|other| other.name == entry.name && other.is_same_token(&entry)) {
                scope.faults.push(refusal(
                    Code::DUPLICATE_OBJECT,
                    "is asked for by two different entries, so it stays as it is",
                ));
                entries.retain(|other| other.name != id.name);
            }
            scope.named.insert(id);
        }
        Ok(Self { scope, entries })
    }
}
