//! Compositions, with the real function-pythonic. No Crossplane runs, so its kinds are defined by hand.

use std::{path::Path, process::Command, sync::Arc};

use axum::Router;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{SAAS, deployed, gist, plan, publish};
use crate::{
    manifests::token_with,
    support::{
        http,
        kube::{ADMIN_TOKEN, DEFINITIONS, Kube, Namespace},
        listen,
        process::{Process, free_port},
        site::Site,
        until,
    },
};

const COMPOSITIONS: &str = "/apis/apiextensions.crossplane.io/v1/compositions";

struct Stage {
    site: Site,
    namespace: Namespace,
    address: String,
    _function: Process,
}

impl Stage {
    /// The function takes only clients with a certificate if `has_tls`.
    async fn new(has_tls: bool) -> Self {
        let kube = Kube::start().await;
        for (api_version, kind, scope) in [
            ("apiextensions.crossplane.io/v1", "Composition", "Cluster"),
            ("ops.crossplane.io/v1alpha1", "Operation", "Cluster"),
            ("protection.crossplane.io/v1beta1", "Usage", "Namespaced"),
            ("shop.example.org/v1", "Store", "Namespaced"),
        ] {
            kube.define(api_version, kind, scope).await;
        }
        let (namespace, address) = (kube.namespace().await, format!("127.0.0.1:{}", free_port()));
        let site = Site { only: vec!["deploy-validation"], ..Site::on(&namespace).await };
        let types = "[Store, Operation, Composition]\nmanagedResourceNames:\n- {resource: Operation, resourceNames: [stocktake]}\n- {resource: Composition, resourceNames: [stores, rival]}";
        site.repo.replace(SAAS, "[ConfigMap, Deployment, Secret]", types).commit();

        let (folder, mut command) = (site.folder.path(), Command::new("function-pythonic"));
        command.args(["grpc", "--address", &address]);
        if has_tls {
            for (file, name) in [(&kube.tls.ca, "ca.crt"), (&kube.tls.cert, "tls.crt"), (&kube.tls.key, "tls.key")] {
                std::fs::copy(file, folder.join(name)).unwrap();
            }
            command.arg("--tls-certs-dir").arg(folder);
        } else {
            command.arg("--insecure");
        }
        let function = Process::start(&mut command, &folder.join("function.log"));
        until("the function", async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;
        Self { site, namespace, address, _function: function }
    }

    fn configure(&self, function: &str) {
        self.site.configure(&format!(
            "kubernetes.ca_file = {:?}\nfunctions.function-pythonic = {{{function}}}",
            self.namespace.kube.tls.ca
        ));
    }

    /// Deploys a Store together with a Composition whose script does `body`.
    fn script(&self, body: &str) {
        publish(&self.site, json!([store(), composition("stores", body)]));
    }
}

fn store() -> Value {
    json!({"apiVersion": "shop.example.org/v1", "kind": "Store", "metadata": {"name": "corner"}, "spec": {}})
}

fn composition(name: &str, body: &str) -> Value {
    let script = format!("class Store(BaseComposite):\n  def compose(self):\n    {}", body.replace('\n', "\n    "));
    let step = json!({"step": "build", "functionRef": {"name": "function-pythonic"}, "input": {"apiVersion": "pythonic.fn.crossplane.io/v1alpha1", "kind": "Composite", "composite": script}});
    let spec = json!({"compositeTypeRef": {"apiVersion": "shop.example.org/v1", "kind": "Store"}, "pipeline": [step]});
    json!({"apiVersion": "apiextensions.crossplane.io/v1", "kind": "Composition", "metadata": {"name": name}, "spec": spec})
}

/// Makes an object live as Crossplane would, or as anyone would if it is not composed.
async fn make_live(kube: &Arc<Kube>, namespace: &str, object: &Value) {
    if object["kind"] == "CustomResourceDefinition" {
        kube.create(DEFINITIONS, object.clone()).await;
        let is_published = async || {
            kube.call(Method::GET, "/openapi/v3/apis/shop.example.org/v1", &Value::Null)
                .await
                .is_some_and(|document| document.to_string().contains("EUR"))
        };
        return until("its schema", is_published).await;
    }
    let path = format!(
        "/api/v1/namespaces/{namespace}/{}s/{}",
        object["kind"].as_str().unwrap().to_lowercase(),
        object["metadata"]["name"].as_str().unwrap()
    );
    let manager =
        format!("apiextensions.crossplane.io/composed/{}", hex::encode(Sha256::digest("cornerStore.shop.example.org")));
    let request = http()
        .patch(format!("{}{path}?fieldManager={manager}", kube.url))
        .bearer_auth(ADMIN_TOKEN)
        .header("Content-Type", "application/apply-patch+yaml");
    request.body(object.to_string()).send().await.unwrap().error_for_status().unwrap();
    if let Some(status) = object.get("status") {
        kube.call(Method::PATCH, &format!("{path}/status"), &json!({"status": status})).await.unwrap();
    }
}

#[tokio::test]
async fn every_scenario_gives_its_report() {
    let stage = Stage::new(false).await;
    stage.configure(&format!("address = '{}', insecure = true", stage.address));
    let (site, kube) = (&stage.site, &stage.namespace.kube);
    let scenarios = std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/integration/deploy/compositions.yml"),
    )
    .unwrap();
    let scenarios: Vec<Value> = serde_saphyr::from_str(&scenarios).unwrap();
    assert_eq!(scenarios.len(), 12);
    for scenario in scenarios {
        let namespace = kube.namespace().await.name;
        site.repo.git(&["checkout", "."]);
        site.repo.replace(
            "services/shop/prod.yml",
            &format!("name: {}\n", stage.namespace.name),
            &format!("name: {namespace}\n"),
        );
        let mut text = scenario
            .to_string()
            .replace("\"shop\"", &format!("\"{namespace}\""))
            .replace("'shop'", &format!("'{namespace}'"));
        let mut own = text.parse::<Value>().unwrap()["composite"].take();
        if let Some(uid) = own["metadata"].as_object_mut().and_then(|metadata| metadata.remove("uid")) {
            let live = kube
                .create(&format!("/apis/shop.example.org/v1/namespaces/{namespace}/stores"), deployed(own.clone()))
                .await;
            text = text.replace(&uid.to_string(), &live["metadata"]["uid"].to_string());
        }
        let scenario: Value = text.parse().unwrap();
        for object in ["observed", "required"].iter().flat_map(|list| scenario[list].as_array().unwrap()) {
            make_live(kube, &namespace, object).await;
        }
        kube.call(Method::DELETE, &format!("{COMPOSITIONS}/stores"), &Value::Null).await;
        if own["kind"].is_null() {
            own = scenario["composition"].clone();
        } else {
            kube.create(COMPOSITIONS, scenario["composition"].clone()).await;
        }
        publish(site, json!([own]));

        let report = plan(site, &[]).await;
        let words = |item: &Value, keys: [&str; 2]| keys.map(|key| item[key].as_str().unwrap()).join(" ");
        let composed = report["actions"].as_array().unwrap().iter().filter(|action| action["kind"] != own["kind"]);
        let actions: Vec<_> = composed
            .map(|action| format!("{}/{}", words(action, ["verb", "kind"]), action["name"].as_str().unwrap()))
            .collect();
        let findings: Vec<_> =
            report["findings"].as_array().unwrap().iter().map(|finding| words(finding, ["severity", "code"])).collect();
        assert_eq!(
            json!({"status": report["status"], "actions": actions, "findings": findings}),
            scenario["report"],
            "{}: {report}",
            scenario["name"]
        );
    }
}

#[tokio::test]
async fn a_function_that_is_down_slow_or_no_function_fails_with_a_clear_finding() {
    let stage = Stage::new(false).await;
    stage.script("import time\ntime.sleep(600)");
    assert_eq!(gist(&plan(&stage.site, &[]).await), "planned: create corner, create stores; composition-not-checked");
    let nonsense = listen(Router::new().fallback("hello")).await;
    for (address, words) in [
        ("127.0.0.1:1", "refused"),
        (nonsense.trim_start_matches("http://"), "the function"),
        (&stage.address, "no answer within 2s"),
    ] {
        stage.configure(&format!("address = '{address}', insecure = true, timeout_seconds = 2"));
        let report = plan(&stage.site, &[]).await;
        assert_eq!(gist(&report), "failed: create corner, create stores; unreachable");
        let message = report["findings"][0]["message"].as_str().unwrap();
        assert!(
            message.starts_with("Store/corner: step `build`: the function `function-pythonic`")
                && message.contains(words),
            "{message}"
        );
    }
}

#[tokio::test]
async fn over_mutual_tls_a_function_gets_a_secret_only_if_it_may_and_bad_objects_fail_alone() {
    let stage = Stage::new(true).await;
    let (site, namespace) = (&stage.site, &stage.namespace);
    let tls = format!("address = '{}', tls_dir = {:?}", stage.address, site.folder.path());
    namespace
        .create("secrets", json!({"metadata": {"name": "db"}, "stringData": {"password": "marker-password"}}))
        .await;
    let echo = |namespace: &str| {
        format!(
            "db = self.requireds.db('v1', 'Secret', namespace='{namespace}', name='db')\nself.results.info('Echo', f'got {{db[0].data.password}}')"
        )
    };
    let withheld = "planned: create corner, create stores; composition-not-checked";

    stage.script(&echo(&namespace.name));
    stage.configure(&tls);
    assert_eq!(gist(&plan(site, &[]).await), withheld);
    stage.configure(&format!("{tls}, secrets = true"));
    assert_eq!(gist(&plan(site, &["--trust", "main"]).await), withheld);
    assert_eq!(plan(site, &[]).await["findings"][0]["message"], "Store/corner: step `build`: got (hidden)");
    stage.script(&echo("kube-system"));
    assert_eq!(gist(&plan(site, &[]).await), withheld);

    stage.script("self.resources.a('v1', 'ConfigMap', name='good').data.k = 'v'\nself.resources.b('v1', 'ConfigMap', name='bad').spec.k = 'v'\nself.resources.c('v1', 'Namespace', name='wide')");
    assert_eq!(
        gist(&plan(site, &[]).await),
        "rejected: create corner, create stores, create good; invalid-object, invalid-object"
    );
    publish(site, json!([store(), composition("stores", "pass"), composition("rival", "pass")]));
    assert!(gist(&plan(site, &[]).await).ends_with("; composition-ambiguous"));
}

#[tokio::test]
async fn the_shipped_roles_are_enough_to_find_a_composition_and_try_its_objects() {
    let stage = Stage::new(false).await;
    stage.configure(&format!("address = '{}', insecure = true", stage.address));
    let (site, namespace) = (&stage.site, &stage.namespace);
    namespace
        .kube
        .create(COMPOSITIONS, composition("stores", "self.resources.a('v1', 'ConfigMap', name='note').data.k = 'v'"))
        .await;
    site.vault
        .write("clusters/prod", json!({"token": token_with(namespace, &["trueup-deploy-validation"]).await}))
        .await;
    let subjects = json!([{"kind": "ServiceAccount", "name": "trueup", "namespace": namespace.name}]);
    // The one thing that a team adds: its own managed type.
    namespace.patch("roles/trueup", json!({"rules": [{"apiGroups": ["shop.example.org"], "resources": ["stores"], "verbs": ["get", "list", "create", "patch"]}]})).await;
    site.repo.replace(SAAS, "[Store, Operation, Composition]", "[Store]");
    publish(site, json!([store()]));
    until("the role to hold", async || {
        gist(&plan(site, &[]).await) == "planned: create corner; composition-not-checked"
    })
    .await;

    let binding = json!({"metadata": {"name": "reader"}, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "trueup-cluster-reader"}});
    namespace.kube.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    until("the binding to hold", async || gist(&plan(site, &[]).await) == "planned: create corner, create note; ")
        .await;
}

#[tokio::test]
async fn a_composite_whose_composition_does_not_exist_is_rejected() {
    let stage = Stage::new(false).await;
    let mut store = store();
    store["spec"]["crossplane"] = json!({"compositionRef": {"name": "absent"}});
    publish(&stage.site, json!([store, composition("stores", "pass")]));
    assert!(gist(&plan(&stage.site, &[]).await).ends_with("composition-not-found"));
}
