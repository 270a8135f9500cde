//! The three questions that the plan guard puts to Amazon RDS.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::OnceCell;

use super::{
    http::Http,
    vault::{Values, Vault},
};
use crate::{
    config,
    model::{Code, Finding},
};

const FORM: &str = "application/x-www-form-urlencoded";
const MAX_PAGES: usize = 100;

pub struct Rds {
    http: Http,
    vault: Arc<Vault>,
    endpoint: Option<String>,
}

/// A session asks questions for one account. The account's keys are read when the first question is asked.
pub struct Session<'a> {
    rds: &'a Rds,
    keys_path: Result<&'a str, &'a Finding>,
    keys: OnceCell<Result<Credentials, Finding>>,
}

/// The name of an AWS region, checked so that it can stand in a host name.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Region(String);

impl Region {
    pub fn new(name: &str) -> Option<Self> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if name.is_empty() || !name.bytes().all(is_allowed) {
            return None;
        }
        Some(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct UpgradeTarget {
    pub engine_version: String,
    #[serde(default)]
    pub is_major_version_upgrade: bool,
}

/// An element whose children are all of one type, whatever they are called.
#[derive(Deserialize)]
struct List<T> {
    #[serde(rename = "$value", default = "Vec::new")]
    items: Vec<T>,
}

impl Rds {
    pub fn new(vault: Arc<Vault>) -> Self {
        Self {
            http: Http::default(),
            vault,
            endpoint: config::variable("AWS_ENDPOINT_URL_RDS").or_else(|| config::variable("AWS_ENDPOINT_URL")),
        }
    }

    pub fn session<'a>(&'a self, keys_path: Result<&'a str, &'a Finding>) -> Session<'a> {
        Session { rds: self, keys_path, keys: OnceCell::new() }
    }
}

/// Reads the keys in the Vault entry of an account's `automationToken`.
pub fn keys_in(entry: &Values, path: &str) -> Result<Credentials, Finding> {
    let field = |name: &str| {
        entry
            .0
            .get(name)
            .map(|value| value.trim())
            .ok_or_else(|| Code::UNREACHABLE.finding(format!("`{path}` in Vault has no `{name}`")))
    };
    Ok(Credentials::new(field("aws_access_key_id")?, field("aws_secret_access_key")?, None, None, "Vault"))
}

impl Session<'_> {
    /// Lists the versions to which `version` can be upgraded. The result is `None` if AWS does not list `version`,
    /// which without `includes_retired` means that it is retired.
    pub async fn upgrade_targets(
        &self,
        region: &Region,
        engine: &str,
        version: &str,
        includes_retired: bool,
    ) -> Result<Option<Vec<UpgradeTarget>>, Finding> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Version {
            valid_upgrade_target: Option<List<UpgradeTarget>>,
        }

        let mut query = vec![("Engine", engine), ("EngineVersion", version)];
        if includes_retired {
            query.push(("IncludeAll", "true"));
        }
        let found: Vec<Version> = self.describe(region, "DescribeDBEngineVersions", &query).await?;
        let Some(listed) = found.into_iter().next() else { return Ok(None) };
        Ok(Some(listed.valid_upgrade_target.map(|list| list.items).unwrap_or_default()))
    }

    pub async fn parameter(&self, region: &Region, group: &str, name: &str) -> Result<Option<String>, Finding> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Parameter {
            parameter_name: String,
            parameter_value: Option<String>,
        }

        let all: Vec<Parameter> =
            self.describe(region, "DescribeDBParameters", &[("DBParameterGroupName", group)]).await?;
        Ok(all
            .into_iter()
            .find(|parameter| parameter.parameter_name == name)
            .and_then(|parameter| parameter.parameter_value))
    }

    /// The changes that wait for a database's maintenance window, by Terraform's names for them.
    pub async fn pending(&self, region: &Region, identifier: &str) -> Result<BTreeMap<&'static str, String>, Finding> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Instance {
            pending_modified_values: Option<Pending>,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Pending {
            engine_version: Option<String>,
            #[serde(rename = "DBInstanceClass")]
            instance_class: Option<String>,
            allocated_storage: Option<String>,
            storage_type: Option<String>,
            #[serde(rename = "MultiAZ")]
            multi_az: Option<String>,
            iops: Option<String>,
        }

        let found: Vec<Instance> =
            self.describe(region, "DescribeDBInstances", &[("DBInstanceIdentifier", identifier)]).await?;
        let pending = found.into_iter().next().and_then(|instance| instance.pending_modified_values);
        // The values stand in the order of `DEFERRABLE`.
        let values = pending.map(|all| {
            [all.engine_version, all.instance_class, all.allocated_storage, all.storage_type, all.multi_az, all.iops]
        });
        Ok(DEFERRABLE
            .into_iter()
            .zip(values.unwrap_or_default())
            .filter_map(|(field, value)| Some((field, value?)))
            .collect())
    }

    /// Reads every page of a list. A database that is not found gives an empty list.
    async fn describe<T: DeserializeOwned>(
        &self,
        region: &Region,
        action: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, Finding> {
        #[derive(Deserialize)]
        struct Response<T> {
            #[serde(
                rename = "DescribeDBInstancesResult",
                alias = "DescribeDBParametersResult",
                alias = "DescribeDBEngineVersionsResult"
            )]
            page: Page<T>,
        }

        #[derive(Deserialize)]
        struct Page<T> {
            #[serde(rename = "DBInstances", alias = "Parameters", alias = "DBEngineVersions")]
            list: Option<List<T>>,
            #[serde(rename = "Marker")]
            marker: Option<String>,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Refusal {
            error: Cause,
        }

        /// The error's message is left out, since it quotes the question.
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Cause {
            code: String,
        }

        let failure = |code: Code, why: &dyn std::fmt::Display| {
            code.finding(format!("{action} has failed: {why}")).of_service("AWS")
        };
        let mut all = Vec::new();
        let mut marker = None::<String>;
        for _ in 0..MAX_PAGES {
            let pairs = [("Action", action), ("Version", "2014-10-31")]
                .into_iter()
                .chain(query.iter().copied())
                .chain(marker.as_deref().map(|marker| ("Marker", marker)));
            let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let domain = if region.0.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
            let url = self.rds.endpoint.clone().unwrap_or_else(|| format!("https://rds.{}.{domain}/", region.0));
            let headers = signature(self.keys().await?, region, &url, &body)
                .ok_or_else(|| failure(Code::UNREACHABLE, &"AWS_ENDPOINT_URL is not a URL"))?;
            let request = |client: &reqwest::Client| {
                let mut request = client.post(&url).header("content-type", FORM).body(body.clone());
                for (name, value) in &headers {
                    request = request.header(name, value);
                }
                request
            };
            let reply = self.rds.http.read(request).await.map_err(|cause| failure(Code::UNREACHABLE, &cause))?;
            if !reply.status.is_success() {
                let cause = reply.xml::<Refusal>().map(|refusal| refusal.error.code).unwrap_or_default();
                if cause == "DBInstanceNotFound" {
                    return Ok(all);
                }
                let code =
                    if matches!(reply.status.as_u16(), 401 | 403) { Code::UNAUTHORIZED } else { Code::UNREACHABLE };
                return Err(failure(code, &format_args!("{} {cause}", reply.status)));
            }
            let Response { page } = reply.xml().map_err(|cause| failure(Code::UNREACHABLE, &cause))?;
            all.extend(page.list.into_iter().flat_map(|list: List<T>| list.items));
            marker = page.marker.filter(|marker| !marker.is_empty());
            if marker.is_none() {
                return Ok(all);
            }
        }
        Err(failure(Code::UNREACHABLE, &format_args!("the list goes on past {MAX_PAGES} pages")))
    }

    async fn keys(&self) -> Result<Credentials, Finding> {
        let read = async || {
            let path = self.keys_path.map_err(Finding::clone)?;
            let entry = self.rds.vault.read(path, None).await.map_err(|error| match error {
                super::vault::VaultError::Absent(_) => Code::UNREACHABLE.finding(format!("no AWS keys: {error}")),
                _ => error.finding("no AWS keys"),
            })?;
            keys_in(&entry, path)
        };
        self.keys.get_or_init(read).await.clone()
    }
}

/// The fields of an `aws_db_instance` whose change AWS may put off.
pub const DEFERRABLE: [&str; 6] =
    ["engine_version", "instance_class", "allocated_storage", "storage_type", "multi_az", "iops"];

fn signature(keys: Credentials, region: &Region, url: &str, body: &str) -> Option<Vec<(String, String)>> {
    let identity = keys.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(&region.0)
        .name("rds")
        .time(SystemTime::now())
        .settings(SigningSettings::default());
    let request =
        SignableRequest::new("POST", url, [("content-type", FORM)].into_iter(), SignableBody::Bytes(body.as_bytes()))
            .ok()?;
    let signed = sign(request, &parameters.build().ok()?.into()).ok()?;
    Some(signed.output().headers().map(|(name, value)| (name.into(), value.into())).collect())
}
