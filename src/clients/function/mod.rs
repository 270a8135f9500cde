//! The servers of Crossplane functions, over gRPC. Only the settings name them.

pub mod json;
pub mod wire;

use std::{collections::BTreeMap, fs, sync::OnceLock, time::Duration};

use anyhow::{Context, Result};
use tonic::{
    Code, Request, Status,
    client::Grpc,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use wire::{RunFunctionRequest, RunFunctionResponse};

use super::http::root_cause;
use crate::config;

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const V1_PATH: &str = "/apiextensions.fn.proto.v1.FunctionRunnerService/RunFunction";
/// Older functions serve only this path.
const V1BETA1_PATH: &str = "/apiextensions.fn.proto.v1beta1.FunctionRunnerService/RunFunction";

#[derive(Debug, thiserror::Error)]
pub enum FunctionError {
    #[error("a message to or from it is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    Unreachable(String),
}

pub struct Functions(BTreeMap<String, Function>);

pub struct Function {
    pub may_see_secrets: bool,
    endpoint: Endpoint,
    timeout: Duration,
    channel: OnceLock<Channel>,
}

impl Functions {
    pub fn new(settings: &BTreeMap<String, config::Function>) -> Result<Self> {
        let mut functions = BTreeMap::new();
        for (name, settings) in settings {
            let function = Function::new(settings).with_context(|| format!("bad settings for functions.{name}"))?;
            functions.insert(name.clone(), function);
        }
        Ok(Self(functions))
    }

    pub fn get(&self, name: &str) -> Option<&Function> {
        self.0.get(name)
    }
}

impl Function {
    fn new(settings: &config::Function) -> Result<Self> {
        let scheme = if settings.insecure { "http" } else { "https" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", settings.address))
            .context("the address is not HOST:PORT")?;
        if let Some(folder) = &settings.tls_dir {
            let read = |name| {
                fs::read(folder.join(name)).with_context(|| format!("cannot read {name} in {}", folder.display()))
            };
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("ca.crt")?));
            endpoint = endpoint.tls_config(tls.identity(Identity::from_pem(read("tls.crt")?, read("tls.key")?)))?;
        }
        let timeout = Duration::from_secs(settings.timeout_seconds.map_or(30, |seconds| seconds.get().into()));
        Ok(Self {
            may_see_secrets: settings.secrets,
            endpoint: endpoint.connect_timeout(timeout),
            timeout,
            channel: OnceLock::new(),
        })
    }

    pub async fn run(&self, request: &RunFunctionRequest) -> Result<RunFunctionResponse, FunctionError> {
        crate::reads::note_unverifiable();
        if prost::Message::encoded_len(request) > MAX_MESSAGE_BYTES {
            return Err(FunctionError::TooLarge);
        }
        let call = async {
            match self.call(V1_PATH, request).await {
                Err(status) if status.code() == Code::Unimplemented => self.call(V1BETA1_PATH, request).await,
                outcome => outcome,
            }
        };
        let late = |_| {
            FunctionError::Unreachable(format!("it gave no answer within {}", humantime::format_duration(self.timeout)))
        };
        let answer = crate::slots::waiting_for("composition functions", tokio::time::timeout(self.timeout, call)).await;
        answer.map_err(late)?.map_err(|status| failure(&status))
    }

    async fn call(&self, path: &'static str, request: &RunFunctionRequest) -> Result<RunFunctionResponse, Status> {
        let mut grpc = Grpc::new(self.channel.get_or_init(|| self.endpoint.connect_lazy()).clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let reply = grpc
            .unary(
                Request::new(request.clone()),
                http::uri::PathAndQuery::from_static(path),
                tonic_prost::ProstCodec::default(),
            )
            .await?;
        Ok(reply.into_inner())
    }
}

/// The server's own words are left out, since they can quote the request.
fn failure(status: &Status) -> FunctionError {
    let code = status.code();
    if matches!(code, Code::OutOfRange | Code::ResourceExhausted) {
        return FunctionError::TooLarge;
    }
    match std::error::Error::source(status) {
        Some(cause) => FunctionError::Unreachable(root_cause(cause)),
        None => FunctionError::Unreachable(format!("its answer is not usable: gRPC status {code:?}")),
    }
}
