//! The service level objectives that must be met before an entry gets a new release.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use futures::{StreamExt, stream};
use regex::{NoExpand, Regex};
use serde_json::Value;
use smol_str::SmolStr;

use super::{entries::Listed, promotion::listed_versions};
use crate::{
    appdata::{self, namespace},
    catalog::{Field, Schema, View},
    clients::prometheus::{Access, Login, Prometheus},
    framework::Endpoint,
    model::{Commit, Finding},
};

const MAX_PER_ENTRY: usize = 500;
const QUERIES_AT_ONCE: usize = 4;

/// The SLOs of one entry. There is at least one.
#[derive(Debug, PartialEq, Hash)]
pub struct Objectives {
    pub slos: Vec<Slo>,
    hotfixes: Vec<SmolStr>,
}

impl Objectives {
    pub(super) fn read<'a>(view: &View<'a>, saas: Field<'a>, listed: Listed<'a>) -> Result<Option<Arc<Self>>, Finding> {
        let slos = Slo::read_all(view, listed.entry)?;
        if slos.is_empty() {
            return Ok(None);
        }
        let hotfixes = listed_versions(view, saas, listed.template.required("url")?, "hotfixVersions")?;
        Ok(Some(Arc::new(Self { slos, hotfixes })))
    }

    pub fn is_hotfix(&self, commit: &Commit) -> bool {
        self.hotfixes.iter().any(|fix| fix == commit.as_str())
    }
}

/// Every Prometheus that an SLO document names.
pub(super) fn endpoints<'a>(view: &View<'a>) -> Vec<Endpoint> {
    let documents = view.all(Schema::SLO_DOCUMENT).unwrap_or_default();
    let items = documents.iter().flat_map(|file| file.or_default::<Vec<Field<'_>>>("namespaces").unwrap_or_default());
    let endpoint = |item: Field<'a>| {
        let namespace = view.follow(item.required("namespace").ok()?, Schema::NAMESPACE).ok()?;
        Some(Endpoint::Prometheus(Box::new(access(view, item, namespace).ok()?)))
    };
    items.filter_map(endpoint).collect()
}

/// One objective of a document, in one of the document's namespaces.
#[derive(Debug, PartialEq)]
pub struct Slo {
    document: SmolStr,
    name: String,
    namespace: SmolStr,
    access: Access,
    query: String,
    target: f64,
}

impl std::hash::Hash for Slo {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let Self { document, name, namespace, access, query, target } = self;
        (document, name, namespace, access, query, target.to_bits()).hash(hasher);
    }
}

impl Slo {
    fn read_all<'a>(view: &View<'a>, entry: Field<'a>) -> Result<Vec<Self>, Finding> {
        let mut all = Vec::new();
        for reference in entry.or_default::<Vec<Field<'a>>>("slos")? {
            let document = view.follow(reference, Schema::SLO_DOCUMENT)?;
            let objectives: Vec<Field<'a>> = document.or_default("slos")?;
            for item in document.required::<Vec<Field<'a>>>("namespaces")? {
                if all.len() + objectives.len() > MAX_PER_ENTRY {
                    return Err(reference.invalid(&format!("brings more than the limit of {MAX_PER_ENTRY} queries")));
                }
                let namespace = view.follow(item.required("namespace")?, Schema::NAMESPACE)?;
                let access = access(view, item, namespace)?;
                for objective in &objectives {
                    all.push(Self {
                        document: document.name("name")?,
                        name: objective.required::<&str>("name")?.into(),
                        namespace: namespace.name("name")?,
                        access: access.clone(),
                        query: query(*objective)?,
                        target: target(*objective)?,
                    });
                }
            }
        }
        Ok(all)
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::Prometheus(Box::new(self.access.clone()))
    }

    /// Says why the objective is not known to be met. The words hold no measured value, so they change only when the
    /// verdict does.
    async fn breach(&self, prometheus: &Prometheus) -> Option<String> {
        let predicate = match prometheus.first_value(&self.access, &self.query).await {
            Ok(Some(value)) if value >= self.target => return None,
            Ok(Some(value)) if value.is_nan() => "cannot be judged, since its query gives NaN".into(),
            Ok(Some(_)) => format!("is below its target of {}", self.target),
            Ok(None) => "cannot be judged, since its query gives no result".into(),
            Err(error) => format!("cannot be judged by Prometheus at {}: {error}", self.access.url),
        };
        Some(format!("{self} {predicate}"))
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the SLO `{}` of `{}` in namespace `{}`", self.name, self.document, self.namespace)
    }
}

/// What keeps the gate closed: the first objective that is not known to be met.
pub async fn breach(prometheus: &Prometheus, slos: &[Slo]) -> Option<String> {
    let queries = Vec::from_iter(slos.iter().map(|slo| slo.breach(prometheus)));
    stream::iter(queries).buffered(QUERIES_AT_ONCE).filter_map(std::future::ready).next().await
}

/// The item's own Prometheus, or else that of the namespace's cluster.
fn access<'a>(view: &View<'a>, item: Field<'a>, namespace: Field<'a>) -> Result<Access, Finding> {
    if let Some(own) = item.optional::<Field<'a>>("prometheusAccess")? {
        let login = match (own.optional("username")?, own.optional("password")?) {
            (Some(user), Some(password)) => Login::Basic { user, password },
            _ => Login::Anonymous,
        };
        return Ok(Access { url: own.required("url")?, login });
    }
    let cluster = namespace::cluster_of(view, namespace)?;
    Ok(Access { url: cluster.required("prometheusUrl")?, login: Login::Bearer(appdata::access(cluster, false)?.token) })
}

fn query(objective: Field<'_>) -> Result<String, Finding> {
    static WINDOW: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{\s*window\s*\}\}").expect("the pattern is a constant"));
    const MAX_WINDOW_BYTES: usize = 32;
    let window: Field<'_> = objective.required::<Field<'_>>("SLOParameters")?.required("window")?;
    let duration: &str = window.read()?;
    if duration.len() > MAX_WINDOW_BYTES {
        return Err(window.not_a("a duration, such as `28d`"));
    }
    let expression: Field<'_> = objective.required("expr")?;
    let query = match expression.read()? {
        Value::String(text) => WINDOW.replace_all(&text, NoExpand(duration)).into_owned(),
        Value::Number(number) => number.to_string(),
        _ => return Err(expression.not_a("a PromQL expression")),
    };
    if query.contains("{{") || query.contains("{%") {
        return Err(expression.invalid("has other Jinja than `{{ window }}`"));
    }
    Ok(query)
}

fn target(objective: Field<'_>) -> Result<f64, Finding> {
    let field: Field<'_> = objective.required("SLOTarget")?;
    field.read::<Value>()?.as_f64().ok_or_else(|| field.mismatch("a number"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{clients::Clients, testing::with_file};

    fn read(item: Value, expression: &str) -> Result<Vec<Slo>, Finding> {
        let mut item = item;
        item["namespace"] = json!({"$ref": "/shop.yml"});
        let objective = json!({"name": "up", "expr": expression, "SLOTarget": 0.9, "SLOParameters": {"window": "28d"}});
        let document =
            json!({"$schema": "/app-sre/slo-document-1.yml", "name": "web", "namespaces": [item], "slos": [objective]});
        let cluster = "{$schema: /openshift/cluster-1.yml, name: prod, serverUrl: 'https://127.0.0.1:1',
            prometheusUrl: 'https://127.0.0.1:1/metrics', automationToken: {path: secret/prod, field: token}}";
        let namespace = "{$schema: /openshift/namespace-1.yml, name: shop, cluster: {$ref: /prod.yml}}";
        let files = [("slo.yml", &*document.to_string()), ("prod.yml", cluster), ("shop.yml", namespace)];
        with_file("{$schema: /app-sre/saas-file-target-1.yml, slos: [{$ref: /slo.yml}]}", &files, Slo::read_all)
    }

    #[test]
    fn the_clusters_token_goes_only_to_the_clusters_prometheus() {
        let slo = read(json!({}), "rate(a[{{ window }}]) / rate(b[{{window}}])").unwrap().remove(0);
        assert_eq!(slo.query, "rate(a[28d]) / rate(b[28d])");
        assert_eq!(slo.access.url.path(), "/metrics");
        assert!(matches!(&slo.access.login, Login::Bearer(token) if token.path == "secret/prod"));

        let own = |access: Value| read(json!({"prometheusAccess": access}), "up").unwrap().remove(0).access.login;
        let secret = json!({"path": "secret/a", "field": "b"});
        assert_eq!(own(json!({"url": "https://127.0.0.1:1"})), Login::Anonymous);
        assert!(matches!(
            own(json!({"url": "https://127.0.0.1:1", "username": secret, "password": secret})),
            Login::Basic { .. }
        ));
        assert!(read(json!({}), "a[{{ other }}]").unwrap_err().message.contains("other Jinja"));
    }

    #[tokio::test]
    async fn only_a_number_at_its_target_opens_the_gate() {
        let folder = tempfile::tempdir().unwrap();
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        std::fs::write(folder.path().join("prometheus.yml"), "{}").unwrap();
        let mut server = tokio::process::Command::new("prometheus");
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
        let _server =
            server.args(["--web.listen-address", &address]).current_dir(&folder).kill_on_drop(true).spawn().unwrap();
        let prometheus = Clients::new(&Default::default()).unwrap().prometheus;
        let verdict = async |expression: &str| {
            let slos = read(json!({"prometheusAccess": {"url": format!("http://{address}")}}), expression).unwrap();
            breach(&prometheus, &slos).await
        };
        let opening = async {
            while verdict("vector(0.9)").await.is_some() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(90), opening).await.unwrap();
        assert_eq!(verdict("1 + 0").await, None);
        for (expression, ending) in [
            ("vector(0.89)", "the SLO `up` of `web` in namespace `shop` is below its target of 0.9"),
            ("vector(0) / 0", "gives NaN"),
            ("rate(absent_series[{{ window }}])", "gives no result"),
            ("absent_series[{{ window }}]", "gives no number"),
            ("(", "it answered 400 Bad Request"),
        ] {
            let words = verdict(expression).await.unwrap();
            assert!(words.ends_with(ending), "{words}");
        }
    }
}
