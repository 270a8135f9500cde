//! The entries that stand for external resources: those of External Resources v2, and those of our Terraform runs.

use shake::{
    Shake128,
    digest::{ExtendableOutput, Update},
};
use smol_str::{SmolStr, format_smolstr};

use super::{
    entry::{Entry, ModuleRun, Resource, Source, Texts},
    marks,
};
use crate::{
    catalog::{Field, Schema, View},
    clients::kube::Namespace,
    config::Terraform,
    k8s::marks::RECYCLE,
    model::Finding,
    template::output_format,
};

/// A resource, and the block of `externalResources` that it stands in.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    block: Field<'a>,
    resource: Field<'a>,
    pub is_terraform: bool,
}

/// Lists the resources that are `managed_by_erv2` or may be meant so, and the other resources of the accounts that
/// `terraform` applies.
pub fn items<'a>(view: &View<'a>, namespace: Field<'a>, terraform: &Terraform) -> Result<Vec<Item<'a>>, Finding> {
    let mut items = Vec::new();
    if !namespace.or_default::<bool>("managedExternalResources")? {
        return Ok(items);
    }
    for block in namespace.or_default::<Vec<Field<'_>>>("externalResources")? {
        let is_aws = block.selects("provider", "aws")?;
        let is_applied = !terraform.apply.is_empty()
            && is_aws
            && account_of(view, block).is_ok_and(|account| terraform.applies(&account));
        for resource in block.or_default::<Vec<Field<'a>>>("resources")? {
            let is_terraform = resource.or_default("managed_by_erv2") == Ok(false);
            if !is_terraform || is_applied {
                items.push(Item { block, resource, is_terraform });
            }
        }
    }
    Ok(items)
}

fn account_of(view: &View<'_>, block: Field<'_>) -> Result<SmolStr, Finding> {
    let reference = block.required("provisioner")?;
    let provisioner = if block.name("provider")? == "aws" {
        view.follow(reference, Schema::AWS_ACCOUNT)?
    } else {
        view.follow_any(reference)?
    };
    provisioner.name("name")
}

impl<'a> Item<'a> {
    /// Reads the name of the resource's Secret.
    pub fn name(self) -> Result<SmolStr, Finding> {
        match self.resource.optional::<SmolStr>("output_resource_name")? {
            Some(name) if !name.is_empty() => Ok(name),
            _ => self.prefix(),
        }
    }

    fn prefix(self) -> Result<SmolStr, Finding> {
        let provider = self.resource.name("provider")?;
        let identifier = self.resource.name("identifier")?;
        let provider = if self.is_terraform { provider.into() } else { provider.replace('_', "-") };
        Ok(format_smolstr!("{identifier}-{provider}"))
    }

    /// Reads the entry of the resource's Secret. A resource that is not synced has none.
    pub fn entry(
        self,
        view: &View<'a>,
        namespace: &Namespace,
        terraform: &Terraform,
    ) -> Result<Option<Entry>, Finding> {
        let Self { block, resource, is_terraform } = self;
        if !is_terraform && (!resource.required::<bool>("managed_by_erv2")? || resource.or_default("delete")?) {
            return Ok(None);
        }
        let cloud = block.name("provider")?;
        let provider = resource.name("provider")?;
        let identifier = resource.name("identifier")?;
        let settings = if is_terraform {
            None
        } else {
            let Some(settings) = self.synced_by(view, &cloud, &provider)? else { return Ok(None) };
            Some(settings)
        };
        let name = self.name()?;
        let provisioner = account_of(view, block)?;
        let cluster = &namespace.access.cluster;
        let mut annotations: Texts = resource.or_default("annotations")?;
        annotations.insert(RECYCLE.into(), "true".into());
        let mut module_run = None;
        let mut stored_path = terraform.stored_path(cluster, &namespace.name, &name).into();
        if let Some(settings) = settings {
            let described = [
                ("provision_provider", &cloud),
                ("provisioner_name", &provisioner),
                ("provider", &provider),
                ("identifier", &identifier),
            ];
            annotations
                .extend(described.map(|(key, value)| (format_smolstr!("external-resources/{key}"), value.clone())));
            module_run = Some(ModuleRun {
                workers: workers(view, settings)?,
                output_secret: output_secret(&format!("{cloud}-{provisioner}-{provider}-{identifier}")),
            });
            stored_path = format_smolstr!(
                "{}/{cluster}/{}/{name}",
                settings.name("vault_secrets_path")?.trim_matches('/'),
                namespace.name
            );
        }

        let vault_references = resource.descendants().filter(|field| field.get("field").is_some());
        let declared_paths = vault_references.filter_map(|field| field.get("path")?.read().ok()).collect();
        let prefix = self.prefix()?;
        let templates = self.templates(&name)?;
        let source = Source::External(Box::new(Resource {
            identifier,
            provisioner,
            prefix,
            module_run,
            stored_path,
            declared_paths,
            templates,
        }));
        Ok(Some(Entry {
            name,
            kind: marks::OPAQUE.into(),
            labels: Texts::new(),
            annotations,
            source,
            place: resource.place(),
        }))
    }

    /// Finds the settings of External Resources v2. The result is `None` if the module for this resource has no outputs
    /// to sync.
    fn synced_by(self, view: &View<'a>, cloud: &str, provider: &str) -> Result<Option<Field<'a>>, Finding> {
        let settings = self.only(view.all(Schema::ERV2_SETTINGS)?, &format!("{} file", Schema::ERV2_SETTINGS.0))?;
        let mut modules = view.all(Schema::ERV2_MODULE)?;
        modules.retain(|module| {
            module.required("provision_provider") == Ok(cloud) && module.required("provider") == Ok(provider)
        });
        let module = self.only(modules, &format!("{} file for {cloud} {provider}", Schema::ERV2_MODULE.0))?;
        if module.optional("outputs_secret_sync")? == Some(false) {
            return Ok(None);
        }
        Ok(Some(settings))
    }

    fn only(self, files: Vec<Field<'a>>, what: &str) -> Result<Field<'a>, Finding> {
        match files[..] {
            [file] => Ok(file),
            [] => Err(self.resource.invalid(&format!("is `managed_by_erv2`, and there is no {what}"))),
            [one, other, ..] => Err(self.resource.invalid(&format!(
                "needs one {what}, and finds {} and {}",
                one.place().file,
                other.place().file
            ))),
        }
    }

    fn templates(self, name: &str) -> Result<Texts, Finding> {
        let Some(format) = self.resource.optional::<Field<'_>>("output_format")? else { return Ok(Texts::new()) };
        format.required::<Field<'_>>("provider")?.one_of(&[("generic-secret", ())])?;
        let templates: Texts = format.or_default("data")?;
        for (key, source) in &templates {
            output_format::check(source).map_err(|fault| fault.finding(name, key).at(&format.place()))?;
        }
        Ok(templates)
    }
}

fn workers<'a>(view: &View<'a>, settings: Field<'a>) -> Result<Namespace, Finding> {
    let file = view.follow(settings.required("workers_namespace")?, Schema::NAMESPACE)?;
    let cluster = view.follow(settings.required("workers_cluster")?, Schema::CLUSTER)?;
    crate::appdata::namespace::read(file, cluster, file.or_default("clusterAdmin")?)
}

fn output_secret(resource_key: &str) -> SmolStr {
    let mut digest = [0; 16];
    Shake128::default().chain(resource_key).finalize_xof_into(&mut digest);
    format_smolstr!("external-resources-output-{}", hex::encode(digest))
}
