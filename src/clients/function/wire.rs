//! The messages of Crossplane's function protocol, as far as a forecast needs them.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::Struct;

pub const FATAL: i32 = 1;
pub const NORMAL: i32 = 3;
/// These numbers say that trueup announces capabilities at all, and supports required resources, conditions and
/// schemas.
pub const CAPABILITIES: [i32; 4] = [1, 2, 4, 5];
pub const CREDENTIALS_CAPABILITY: i32 = 3;

#[derive(Clone, PartialEq, Message)]
pub struct RunFunctionRequest {
    #[prost(message, optional, tag = "1")]
    pub meta: Option<RequestMeta>,
    #[prost(message, optional, tag = "2")]
    pub observed: Option<State>,
    #[prost(message, optional, tag = "3")]
    pub desired: Option<State>,
    #[prost(message, optional, tag = "4")]
    pub input: Option<Struct>,
    #[prost(message, optional, tag = "5")]
    pub context: Option<Struct>,
    #[prost(btree_map = "string, message", tag = "6")]
    pub extra_resources: BTreeMap<String, Resources>,
    #[prost(btree_map = "string, message", tag = "7")]
    pub credentials: BTreeMap<String, Credentials>,
    #[prost(btree_map = "string, message", tag = "8")]
    pub required_resources: BTreeMap<String, Resources>,
    #[prost(btree_map = "string, message", tag = "9")]
    pub required_schemas: BTreeMap<String, Schema>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RunFunctionResponse {
    #[prost(message, optional, tag = "2")]
    pub desired: Option<State>,
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<Outcome>,
    #[prost(message, optional, tag = "4")]
    pub context: Option<Struct>,
    #[prost(message, optional, tag = "5")]
    pub requirements: Option<Requirements>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RequestMeta {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(int32, repeated, tag = "2")]
    pub capabilities: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct State {
    #[prost(message, optional, tag = "1")]
    pub composite: Option<Resource>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, Resource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Struct>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub connection_details: BTreeMap<String, Vec<u8>>,
    #[prost(int32, tag = "3")]
    pub ready: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resources {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Resource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Requirements {
    #[prost(btree_map = "string, message", tag = "1")]
    pub extra_resources: BTreeMap<String, Selector>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, Selector>,
    #[prost(btree_map = "string, message", tag = "3")]
    pub schemas: BTreeMap<String, Selector>,
}

/// A selector picks resources by name or by labels. The selector of a schema has only the first two fields.
#[derive(Clone, PartialEq, Message)]
pub struct Selector {
    #[prost(string, tag = "1")]
    pub api_version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, optional, tag = "3")]
    pub match_name: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub match_labels: Option<Labels>,
    #[prost(string, optional, tag = "5")]
    pub namespace: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Labels {
    #[prost(btree_map = "string, string", tag = "1")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Schema {
    #[prost(message, optional, tag = "1")]
    pub openapi_v3: Option<Struct>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Credentials {
    #[prost(message, optional, tag = "1")]
    pub credential_data: Option<CredentialData>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CredentialData {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub data: BTreeMap<String, Vec<u8>>,
}

/// The protocol calls this message `Result`.
#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(string, optional, tag = "3")]
    pub reason: Option<String>,
}
