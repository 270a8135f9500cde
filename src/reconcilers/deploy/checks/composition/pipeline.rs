//! Runs the steps of a pipeline, each until its requirements have settled.

use std::collections::BTreeMap;

use prost::Message;
use serde_json::Value;

use super::{
    composite::Composite,
    inputs::Inputs,
    select::{Pipeline, Requirement, Step},
};
use crate::{
    clients::function::{
        FunctionError, Functions,
        json::{from_struct, to_struct},
        wire::{self, RunFunctionRequest, RunFunctionResponse, Selector, State},
    },
    model::{Code, Finding, decode_base64, digest},
    redact::Mask,
};

const MAX_CALLS: usize = 6;
const MAX_REQUIREMENTS: usize = 200;

pub struct Ran {
    /// The desired resources, by their keys.
    pub desired: BTreeMap<String, Value>,
    /// Each result comes with the name of its step, and has its message masked.
    pub results: Vec<(String, wire::Outcome)>,
}

pub async fn run(
    pipeline: &Pipeline,
    composite: &Composite<'_>,
    observed: &BTreeMap<String, Value>,
    inputs: &Inputs<'_>,
    functions: &Functions,
    is_merged: bool,
    mask: &mut Mask,
) -> Result<Ran, Finding> {
    let state = State {
        composite: Some(resource(&composite.body)),
        resources: observed.iter().map(|(key, live)| (key.clone(), resource(live))).collect(),
    };
    let mut request = RunFunctionRequest {
        observed: (!composite.is_operation()).then_some(state),
        desired: Some(State::default()),
        context: Some(Default::default()),
        ..Default::default()
    };
    // What one step has seen can reach all later ones, so all of them must be allowed to see it.
    let is_trusted =
        |step: &Step| functions.get(&step.function_ref.name).is_some_and(|function| function.may_see_secrets);
    let may_see_secrets = is_merged && pipeline.steps.iter().all(is_trusted);
    let mut caller = Caller { inputs, functions, may_see_secrets, is_deployed: pipeline.is_deployed, mask };
    for object in observed.values().chain([&composite.body]) {
        caller.admit(object)?;
    }

    let mut results = Vec::new();
    for step in &pipeline.steps {
        let response = caller.settle(step, request.clone()).await;
        let response = response.map_err(|fault| fault.about(format_args!("step `{}`", step.name)))?;
        request.desired = Some(response.desired.unwrap_or_default());
        request.context = response.context;
        for mut result in response.results {
            result.message = caller.mask.hide(&result.message);
            results.push((step.name.clone(), result));
        }
    }
    let resources = request.desired.unwrap_or_default().resources;
    let desired = resources.into_iter().map(|(key, one)| (key, from_struct(one.resource.unwrap_or_default())));
    Ok(Ran { desired: desired.collect(), results })
}

struct Caller<'a> {
    inputs: &'a Inputs<'a>,
    functions: &'a Functions,
    may_see_secrets: bool,
    is_deployed: bool,
    mask: &'a mut Mask,
}

impl Caller<'_> {
    /// Calls a step's function until it asks for nothing new, and returns the last response. The earlier responses hold
    /// half-filled objects.
    async fn settle(&mut self, step: &Step, mut request: RunFunctionRequest) -> Result<RunFunctionResponse, Finding> {
        let name = &step.function_ref.name;
        let function = self.functions.get(name).ok_or_else(|| {
            Code::COMPOSITION_NOT_CHECKED.finding(format!("the settings name no server for the function `{name}`"))
        })?;
        if let Some(input) = &step.input {
            self.admit(input)?;
        }
        request.input = step.input.as_ref().map(to_struct);
        request.credentials = self.credentials(step).await?;
        let mut capabilities = Vec::from(wire::CAPABILITIES);
        if self.may_see_secrets {
            capabilities.push(wire::CREDENTIALS_CAPABILITY);
        }

        let mut asked = wire::Requirements::default();
        for _ in 0..MAX_CALLS {
            self.answer(step, &asked, &mut request).await?;
            request.meta =
                Some(wire::RequestMeta { tag: digest(request.encode_to_vec()), capabilities: capabilities.clone() });
            let response = function.run(&request).await.map_err(|error| match error {
                FunctionError::TooLarge => {
                    Code::COMPOSITION_NOT_CHECKED.finding(format!("the function `{name}`: {error}"))
                }
                FunctionError::Unreachable(_) => Code::UNREACHABLE.finding(format!("the function `{name}`: {error}")),
            })?;
            if let Some(fatal) = response.results.iter().find(|result| result.severity == wire::FATAL) {
                return Err(Code::FUNCTION_FATAL.finding(self.mask.hide(&fatal.message)));
            }
            let requirements = response.requirements.clone().unwrap_or_default();
            if requirements == asked {
                return Ok(response);
            }
            asked = requirements;
            request.context = response.context;
        }
        Err(Code::REQUIREMENTS_UNSETTLED
            .finding(format!("the function `{name}` still asks for something new on call {MAX_CALLS}")))
    }

    /// Fills the request with what the step declares, and with what its function has asked for.
    async fn answer(
        &mut self,
        step: &Step,
        asked: &wire::Requirements,
        request: &mut RunFunctionRequest,
    ) -> Result<(), Finding> {
        let with = |declared: &[Requirement], asked: &BTreeMap<String, Selector>| {
            declared.iter().map(selector).chain(asked.clone()).collect::<BTreeMap<_, _>>()
        };
        let resources = with(&step.requirements.required_resources, &asked.resources);
        let schemas = with(&step.requirements.required_schemas, &asked.schemas);
        if resources.len() + schemas.len() + asked.extra_resources.len() > MAX_REQUIREMENTS {
            return Err(Code::COMPOSITION_NOT_CHECKED
                .finding(format!("it has more than the limit of {MAX_REQUIREMENTS} requirements")));
        }
        request.required_resources = self.resources(&resources).await?;
        request.extra_resources = self.resources(&asked.extra_resources).await?;
        request.required_schemas.clear();
        for (key, selector) in schemas {
            let schema = self.inputs.schema(&selector).await?;
            request.required_schemas.insert(key, wire::Schema { openapi_v3: schema.as_ref().map(to_struct) });
        }
        Ok(())
    }

    async fn resources(
        &mut self,
        selectors: &BTreeMap<String, Selector>,
    ) -> Result<BTreeMap<String, wire::Resources>, Finding> {
        let mut answers = BTreeMap::new();
        for (key, selector) in selectors {
            // The refusal comes before the read, so that nothing tells whether the Secret exists.
            if selector.kind == "Secret" && !self.may_see_secrets {
                return Err(withheld());
            }
            let found = self.inputs.required(selector).await?;
            for object in &found {
                self.admit(object)?;
            }
            answers.insert(key.clone(), wire::Resources { items: found.iter().map(resource).collect() });
        }
        Ok(answers)
    }

    async fn credentials(&mut self, step: &Step) -> Result<BTreeMap<String, wire::Credentials>, Finding> {
        let mut all = BTreeMap::new();
        let home = &self.inputs.cluster.namespace.name;
        for credential in &step.credentials {
            let Some(reference) = &credential.secret_ref else { continue };
            let namespace = reference.namespace.as_deref().unwrap_or(home);
            if !self.may_see_secrets || (self.is_deployed && namespace != home) {
                return Err(withheld());
            }
            let secret = self.inputs.live("v1", "Secret", Some(namespace), &reference.name).await?;
            let secret = secret.ok_or_else(|| {
                Code::COMPOSITION_NOT_CHECKED
                    .finding(format!("its credentials need Secret/{}, which does not exist yet", reference.name))
            })?;
            self.admit(&secret)?;
            let data = wire::CredentialData { data: secret_data(&secret) };
            all.insert(credential.name.clone(), wire::Credentials { credential_data: Some(data) });
        }
        Ok(all)
    }

    /// A function can echo all that it is sent. So it gets a secret only if it may, and then its values are masked.
    fn admit(&mut self, object: &Value) -> Result<(), Finding> {
        let is_secret = object["kind"] == "Secret";
        let text = object.to_string();
        if !is_secret && self.mask.hide(&text) == text {
            return Ok(());
        }
        if !self.may_see_secrets {
            return Err(withheld());
        }
        if is_secret {
            for value in secret_data(object).values() {
                self.mask.add(&String::from_utf8_lossy(value));
            }
        }
        self.mask.hides_all_values = true;
        Ok(())
    }
}

fn withheld() -> Finding {
    Code::COMPOSITION_NOT_CHECKED
        .finding("its function would get a secret, which takes `secrets = true` in the settings, and merged data")
}

fn secret_data(secret: &Value) -> BTreeMap<String, Vec<u8>> {
    let entries = |field: &'static str| {
        secret[field].as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.clone(), value.as_str()?)))
    };
    let encoded = entries("data").map(|(key, text)| (key, decode_base64(text).unwrap_or_default()));
    encoded.chain(entries("stringData").map(|(key, text)| (key, text.into()))).collect()
}

fn resource(object: &Value) -> wire::Resource {
    wire::Resource { resource: Some(to_struct(object)), ..Default::default() }
}

fn selector(declared: &Requirement) -> (String, Selector) {
    let selector = Selector {
        api_version: declared.api_version.clone(),
        kind: declared.kind.clone(),
        match_name: declared.name.clone(),
        match_labels: declared.match_labels.clone().map(|labels| wire::Labels { labels }),
        namespace: declared.namespace.clone(),
    };
    (declared.requirement_name.clone(), selector)
}
