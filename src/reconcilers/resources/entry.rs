//! One item of `openshiftResources` that names a file.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use smol_str::SmolStr;

use crate::{
    appdata::{Managed, namespace, visible},
    catalog::{Field, Schema, View},
    k8s::{marks::Integration, ownership::Signature},
    model::{Finding, Place},
    template::Dialect,
};

/// Each provider is an integration of its own in qontract-reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Provider {
    Resource,
    Route,
    PrometheusRule,
}

impl Provider {
    pub const ALL: [Self; 3] = [Self::Resource, Self::Route, Self::PrometheusRule];

    pub fn integration(self) -> Integration {
        match self {
            Self::Resource => Integration { name: "openshift_resources", version: "1.9.3" },
            Self::Route => Integration { name: "openshift-routes", version: "1.9.3" },
            Self::PrometheusRule => Integration { name: "openshift-prometheus-rules", version: "1.0.0" },
        }
    }

    pub fn signature() -> Signature {
        Signature { integrations: Self::ALL.map(|provider| provider.integration().name).into(), caller: None }
    }

    pub fn managed(self, namespace: Field<'_>) -> Result<Managed, Finding> {
        self.types().map_or_else(|| Managed::read(namespace), |types| Managed::with_types(namespace, types))
    }

    /// The provider has this name in `disable.integrations`.
    pub fn switch(self) -> &'static str {
        if self == Self::Resource { "openshift-resources" } else { self.integration().name }
    }

    /// `None` stands for the namespace's `managedResourceTypes`.
    pub fn types(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Resource => None,
            Self::Route => Some(&["Route.route.openshift.io"]),
            Self::PrometheusRule => Some(&["PrometheusRule.monitoring.coreos.com", "PrometheusRule.monitoring.rhobs"]),
        }
    }
}

/// Equal entries render the same object.
#[derive(Debug, PartialEq, Hash)]
pub struct Entry {
    pub provider: Provider,
    /// The path of the entry's file in the repository.
    pub file: SmolStr,
    pub content: Arc<[u8]>,
    /// A template has a dialect and variables. They are kept as JSON text, which takes a tenth of the memory of a tree.
    pub template: Option<(Dialect, Box<str>)>,
    /// The Vault path and version of a route's certificate.
    pub tls: Option<(SmolStr, u32)>,
    pub validates_json: bool,
    pub alertmanager_key: Option<SmolStr>,
    /// The address at which the file can be read in a browser.
    pub url: Option<String>,
    pub place: Place,
}

type Item<'a> = Result<(Provider, Field<'a>), Finding>;

/// An item whose provider cannot be read may be one of ours, so it is kept as an error, and stops the pruning.
pub fn items<'a>(view: &View<'a>, file: Field<'a>) -> Result<Vec<Item<'a>>, Finding> {
    let mut items = Vec::new();
    for item in namespace::resources(view, file)? {
        match provider_of(item) {
            Ok(Some(provider)) => items.push(Ok((provider, item))),
            Ok(None) => {}
            Err(fault) => items.push(Err(fault)),
        }
    }
    Ok(items)
}

/// The result is `None` for a provider that this reconciler does not serve.
fn provider_of(item: Field<'_>) -> Result<Option<Provider>, Finding> {
    let field: Field<'_> = item.required("provider")?;
    Ok(match field.among(&["resource", "resource-template", "route", "prometheus-rule"])? {
        Some("route") => Some(Provider::Route),
        Some("prometheus-rule") => Some(Provider::PrometheusRule),
        Some(_) => Some(Provider::Resource),
        None => None,
    })
}

/// An item's `provider` and `type` choose its dialect. A file that is no template has none.
fn dialect(provider: &str, kind: Option<Field<'_>>) -> Result<Option<Dialect>, Finding> {
    let plain = Some(Dialect::Jinja2);
    let curly = Some(Dialect::ExtraCurly);
    match (provider, kind) {
        ("resource-template", None) => Ok(plain),
        ("resource-template", Some(kind)) => kind.one_of(&[("jinja2", plain), ("extracurlyjinja2", curly)]),
        ("prometheus-rule", Some(kind)) => kind.one_of(&[
            ("resource", None),
            ("resource-template-jinja2", plain),
            ("resource-template-extracurlyjinja2", curly),
        ]),
        _ => Ok(None),
    }
}

fn mentions(content: &[u8], word: &str) -> bool {
    content.windows(word.len()).any(|window| window == word.as_bytes())
}

impl Entry {
    pub fn read<'a>(
        view: &View<'a>,
        namespace: Field<'a>,
        provider: Provider,
        item: Field<'a>,
    ) -> Result<Self, Finding> {
        let written: &str = item.required("provider")?;
        let kind: Option<Field<'_>> = item.optional("type")?;
        let path: &str = item.required("path")?;
        let (file, content) = view.resource_file(item.required("path")?)?;
        let dialect = dialect(written, kind)?;
        let variables = |dialect| {
            let mut seen = Value::from(item.or_default::<Map<_, _>>("variables")?);
            seen.sort_all_objects();
            seen["resource"] = json!({
                "provider": written,
                "type": item.optional::<&str>("type")?,
                "variables": item.optional::<Field<'_>>("variables")?.map(|_| seen.to_string()),
                "resource": {"path": path},
                "namespace": visible::for_resource(view, namespace)?,
            });
            Ok::<_, Finding>((dialect, seen.to_string().into()))
        };
        let tls = match provider {
            Provider::Route => item.optional("vault_tls_secret_path")?.zip(item.optional("vault_tls_secret_version")?),
            _ => None,
        };
        let alertmanager_key = if item.or_default("validate_alertmanager_config")? {
            Some(item.optional("alertmanager_config_key")?.unwrap_or("alertmanager.yaml".into()))
        } else {
            None
        };
        // The settings are read only where they may matter, so that a change to them wakes few targets.
        let may_hold_rules = dialect.is_some() || mentions(content, "PrometheusRule");
        let settings = if may_hold_rules { view.all(Schema::SETTINGS)?.first().copied() } else { None };
        let repository: Option<&str> = settings.map_or(Ok(None), |settings| settings.optional("repoUrl"))?;
        Ok(Self {
            provider,
            file,
            content: content.clone(),
            template: dialect.map(variables).transpose()?,
            tls,
            validates_json: item.or_default("validate_json")?,
            alertmanager_key,
            url: repository.map(|url| format!("{url}/blob/master/resources{path}")),
            place: item.place(),
        })
    }
}
