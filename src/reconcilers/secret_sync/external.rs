//! The entries that stand for resources of External Resources v2.

use std::collections::BTreeSet;

use shake::{
    Shake128,
    digest::{ExtendableOutput, Update},
};
use smol_str::{SmolStr, format_smolstr};

use super::{
    desired::{Entry, Namespace, Source, Texts},
    marks, template,
};
use crate::{
    catalog::{Field, Schema, View},
    model::Finding,
};

const SETTINGS: Schema = Schema("/external-resources/settings-1.yml");
const MODULE: Schema = Schema("/external-resources/module-1.yml");

#[derive(Debug, PartialEq)]
pub struct Resource {
    pub identifier: SmolStr,
    /// The name of its provisioner, such as an AWS account.
    pub provisioner: SmolStr,
    /// What a module may put before each output's name.
    pub prefix: SmolStr,
    /// Where its module runs, and leaves `output_secret`.
    pub workers: Namespace,
    pub output_secret: SmolStr,
    /// Where Vault keeps its outputs.
    pub stored_path: SmolStr,
    /// The Vault paths that its own declaration gives, which are the ones that an output may refer to.
    pub declared_paths: BTreeSet<SmolStr>,
    /// The Secret's keys and their templates. Without any, its data are the outputs.
    pub templates: Texts,
}

/// A resource, and the block of `externalResources` that it stands in.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    block: Field<'a>,
    resource: Field<'a>,
}

/// Those that are `managed_by_erv2`, or may be meant so.
pub fn items(namespace: Field<'_>) -> Result<Vec<Item<'_>>, Finding> {
    let mut items = Vec::new();
    if namespace.or_default("managedExternalResources")? {
        for block in namespace.or_default::<Vec<Field<'_>>>("externalResources")? {
            let resources = block.or_default::<Vec<Field<'_>>>("resources")?.into_iter();
            items.extend(
                resources
                    .filter(|resource| resource.or_default("managed_by_erv2") != Ok(false))
                    .map(|resource| Item { block, resource }),
            );
        }
    }
    Ok(items)
}

impl<'a> Item<'a> {
    /// The name of its Secret.
    pub fn name(self) -> Result<SmolStr, Finding> {
        self.resource
            .optional::<SmolStr>("output_resource_name")?
            .filter(|name| !name.is_empty())
            .map_or_else(|| self.prefix(), Ok)
    }

    fn prefix(self) -> Result<SmolStr, Finding> {
        Ok(format_smolstr!(
            "{}-{}",
            self.resource.name("identifier")?,
            self.resource.name("provider")?.replace('_', "-")
        ))
    }

    /// `None` for a resource that is not synced.
    pub fn entry(self, view: &View<'a>, namespace: &Namespace) -> Result<Option<Entry>, Finding> {
        let Self { block, resource } = self;
        if !resource.required::<bool>("managed_by_erv2")? || resource.or_default("delete")? {
            return Ok(None);
        }
        let (cloud, provider, identifier) =
            (block.name("provider")?, resource.name("provider")?, resource.name("identifier")?);
        let settings = self.only(view.all(SETTINGS)?, &format!("{} file", SETTINGS.0))?;
        let mut modules = view.all(MODULE)?;
        modules.retain(|module| {
            module.name("provision_provider").as_ref() == Ok(&cloud)
                && module.name("provider").as_ref() == Ok(&provider)
        });
        let module = self.only(modules, &format!("{} file for {cloud} {provider}", MODULE.0))?;
        if module.optional("outputs_secret_sync")? == Some(false) {
            return Ok(None);
        }

        let name = self.name()?;
        let reference = block.required("provisioner")?;
        let provisioner =
            if cloud == "aws" { view.follow(reference, Schema::AWS_ACCOUNT) } else { view.follow_any(reference) }?
                .name("name")?;
        let workers = view.follow(settings.required("workers_namespace")?, Schema::NAMESPACE)?;
        let workers = Namespace::read(
            workers,
            view.follow(settings.required("workers_cluster")?, Schema::CLUSTER)?,
            workers.or_default("clusterAdmin")?,
        )?;
        let folder = settings.name("vault_secrets_path")?;
        let is_vault_reference = |field: &Field<'_>| field.name("field").is_ok();

        let mut annotations: Texts = resource.or_default("annotations")?;
        annotations.insert(marks::RECYCLE.into(), "true".into());
        let described = [
            ("provision_provider", &cloud),
            ("provisioner_name", &provisioner),
            ("provider", &provider),
            ("identifier", &identifier),
        ];
        annotations.extend(described.map(|(key, value)| (format_smolstr!("external-resources/{key}"), value.clone())));

        let source = Source::External(Box::new(Resource {
            prefix: self.prefix()?,
            output_secret: output_secret(&format!("{cloud}-{provisioner}-{provider}-{identifier}")),
            stored_path: format_smolstr!(
                "{}/{}/{}/{name}",
                folder.trim_matches('/'),
                namespace.access.cluster,
                namespace.name
            ),
            declared_paths: resource
                .descendants()
                .filter(is_vault_reference)
                .filter_map(|field| field.name("path").ok())
                .collect(),
            templates: self.templates(&name)?,
            identifier,
            provisioner,
            workers,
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
            template::check(source).map_err(|fault| fault.finding(name, key).at(&format.place()))?;
        }
        Ok(templates)
    }
}

fn output_secret(resource_key: &str) -> SmolStr {
    let mut digest = [0; 16];
    Shake128::default().chain(resource_key).finalize_xof_into(&mut digest);
    format_smolstr!("external-resources-output-{}", hex::encode(digest))
}
