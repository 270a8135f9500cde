//! Whether an object is a composite, and which pipeline Crossplane would run for it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::composite::Composite;
use crate::{
    k8s::{dry_run::DryRunContext, object::Object},
    model::{Code, Finding},
};

const GROUP: &str = "apiextensions.crossplane.io";
const MAX_STEPS: usize = 99;

pub struct Pipeline {
    pub steps: Vec<Step>,
    /// The pipeline comes with the deploy, and not from the cluster.
    pub is_deployed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde(rename = "step")]
    pub name: String,
    pub function_ref: Named,
    pub input: Option<Value>,
    #[serde(default)]
    pub credentials: Vec<Credential>,
    #[serde(default)]
    pub requirements: Declared,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub name: String,
    pub secret_ref: Option<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Declared {
    pub required_resources: Vec<Requirement>,
    pub required_schemas: Vec<Requirement>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub requirement_name: String,
    pub api_version: String,
    pub kind: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub match_labels: Option<BTreeMap<String, String>>,
}

/// Rules out the well-known kinds, so that a deploy with no others need not read the cluster's definitions.
pub fn may_be_composite(object: &Object) -> bool {
    let group = &object.id.group;
    group.contains('.')
        && group != GROUP
        && ![".k8s.io", ".openshift.io", ".coreos.com"].iter().any(|home| group.ends_with(home))
}

/// Crossplane's definitions and Compositions: those of the deploy, and then the cluster's other ones.
pub struct Definitions {
    kinds: Vec<Value>,
    compositions: Vec<Value>,
}

impl Definitions {
    pub async fn read(cluster: &DryRunContext<'_>) -> Result<Self, Finding> {
        let (kinds, compositions) =
            tokio::try_join!(all(cluster, "CompositeResourceDefinition"), all(cluster, "Composition"))?;
        Ok(Self { kinds, compositions })
    }

    /// Returns `None` for an object that Crossplane leaves alone.
    pub async fn pipeline(
        &self,
        composite: &Composite<'_>,
        cluster: &DryRunContext<'_>,
    ) -> Result<Option<Pipeline>, Finding> {
        let id = &composite.object.id;
        // `names` is the field of a definition that names either its composite or its claim.
        let defines = |definition: &Value, names: &str| {
            definition["spec"]["group"] == *id.group && definition["spec"][names]["kind"] == *id.kind
        };
        let definition = self.kinds.iter().find(|definition| defines(definition, "names"));
        let has_composition = self.compositions.iter().map(|one| &one["spec"]["compositeTypeRef"]).any(|served| {
            served["kind"] == *id.kind
                && served["apiVersion"].as_str().and_then(|version| version.split('/').next()) == Some(&id.group)
        });
        if composite.body["metadata"]["annotations"]["crossplane.io/paused"] == "true" {
            return Ok(None);
        }
        if composite.is_operation() {
            return steps(&composite.body, true).map(Some);
        }
        if self.kinds.iter().any(|definition| defines(definition, "claimNames")) {
            return Err(Code::COMPOSITION_NOT_CHECKED.finding("it is a claim, and those are not expanded"));
        }
        if definition.is_none() && !has_composition {
            return Ok(None);
        }
        let composition = self.choose(composite, definition.map_or(&Value::Null, |definition| &definition["spec"]))?;
        let is_deployed = cluster.objects.iter().any(|object| object.body == *composition);
        match revision(composite, composition, is_deployed, cluster).await? {
            Some(revision) => steps(&revision, false).map(Some),
            None => steps(composition, is_deployed).map(Some),
        }
    }

    fn choose(&self, composite: &Composite<'_>, definition: &Value) -> Result<&Value, Finding> {
        let own = composite.machinery();
        let Object { api_version, id, .. } = composite.object;
        let labels = &own["compositionSelector"]["matchLabels"];
        let named = definition["enforcedCompositionRef"]["name"].as_str().or(own["compositionRef"]["name"].as_str());
        let default = if labels.is_null() { definition["defaultCompositionRef"]["name"].as_str() } else { None };
        let name = named.or(default);
        let fits = |composition: &&Value| {
            let served = &composition["spec"]["compositeTypeRef"];
            let is_selected = name.map_or_else(|| has_labels(composition, labels), |name| name_of(composition) == name);
            served["apiVersion"] == **api_version && served["kind"] == *id.kind && is_selected
        };
        let fitting: Vec<&Value> = self.compositions.iter().filter(fits).collect();
        match fitting[..] {
            [only] => Ok(only),
            [] => Err(Code::COMPOSITION_NOT_FOUND.finding(format!(
                "no Composition{} fits it in `{api_version}`",
                name.map(|name| format!(" `{name}`")).unwrap_or_default()
            ))),
            _ => {
                let names: Vec<_> = fitting.iter().map(|one| name_of(one)).collect();
                let message =
                    format!("the Compositions {} all fit it, and Crossplane would draw lots", names.join(", "));
                Err(Code::COMPOSITION_AMBIGUOUS.finding(message).help("name one in `compositionRef`"))
            }
        }
    }
}

/// The revision that the composite is pinned to or selects, if that is not simply the Composition.
async fn revision(
    composite: &Composite<'_>,
    composition: &Value,
    is_deployed: bool,
    cluster: &DryRunContext<'_>,
) -> Result<Option<Value>, Finding> {
    let own = composite.machinery();
    let is_manual = own["compositionUpdatePolicy"] == "Manual";
    let pinned = if is_manual { own["compositionRevisionRef"]["name"].as_str() } else { None };
    let labels = &own["compositionRevisionSelector"]["matchLabels"];
    // A deployed Composition is about to be its own newest revision.
    let is_own_revision = is_deployed && has_labels(composition, labels);
    if pinned.is_none() && (labels.is_null() || is_own_revision) {
        return Ok(None);
    }
    let fits = |one: &Value| {
        let is_selected = || {
            one["metadata"]["labels"]["crossplane.io/composition-name"] == name_of(composition)
                && has_labels(one, labels)
        };
        pinned.map_or_else(is_selected, |name| name_of(one) == name)
    };
    let revisions = all(cluster, "CompositionRevision").await?;
    let newest = revisions.into_iter().filter(fits).max_by_key(|one| one["spec"]["revision"].as_i64());
    newest.map(Some).ok_or_else(|| {
        Code::COMPOSITION_NOT_FOUND
            .finding(format!("no revision of the Composition `{}` fits it", name_of(composition)))
    })
}

fn steps(holder: &Value, is_deployed: bool) -> Result<Pipeline, Finding> {
    let spec = &holder["spec"];
    let name = name_of(holder);
    if spec["mode"] == "Resources" || spec["pipeline"].is_null() {
        return Err(Code::COMPOSITION_NOT_CHECKED
            .finding(format!("`{name}` has no pipeline, and `mode: Resources` is not expanded")));
    }
    let steps = Vec::deserialize(&spec["pipeline"]).ok().filter(|steps: &Vec<Step>| steps.len() <= MAX_STEPS);
    steps.map(|steps| Pipeline { steps, is_deployed }).ok_or_else(|| {
        Code::INVALID_OBJECT
            .finding(format!("the pipeline of `{name}` is malformed, or has more than {MAX_STEPS} steps"))
    })
}

async fn all(cluster: &DryRunContext<'_>, kind: &str) -> Result<Vec<Value>, Finding> {
    let namespace = &cluster.namespace;
    let mut found: Vec<Value> = cluster
        .objects
        .iter()
        .filter(|object| object.id.group == GROUP && object.id.kind == kind)
        .map(|object| object.body.clone())
        .collect();
    let Some(resource) = cluster.discovery.of_kind(kind).find(|resource| resource.group == GROUP) else {
        return Ok(found);
    };
    let listed = cluster.kube.objects(&namespace.access, resource, &namespace.name, &BTreeMap::new()).await;
    let live: Vec<Value> = listed.map_err(|error| match error.code() {
        Some(403) => Code::COMPOSITION_NOT_CHECKED
            .finding("the token may not list Crossplane's definitions, so no composite is recognised"),
        _ => error.finding(&format!("list the objects of kind {kind}"), &namespace.access),
    })?;
    let others: Vec<Value> =
        live.into_iter().filter(|one| found.iter().all(|deployed| name_of(deployed) != name_of(one))).collect();
    found.extend(others);
    Ok(found)
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn has_labels(object: &Value, labels: &Value) -> bool {
    labels.as_object().into_iter().flatten().all(|(key, value)| object["metadata"]["labels"][key] == *value)
}
