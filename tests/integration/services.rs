//! Where the real services are stricter, or stranger, than one would guess.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use axum::{Router, extract::Request, http::StatusCode, response::IntoResponse};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    deploy::{SAAS, gist, plan, publish, shop},
    manifests::top,
    support::{
        forge::Forge,
        kube::Kube,
        listen,
        listener::Tripwire,
        relay::{answering, forward},
        site::{Ran, Site, WEBHOOK_SECRET, api_values},
        slack::Slack,
        until,
    },
    vault_login::app_role,
};

#[tokio::test]
async fn a_kind_whose_dry_run_openshift_would_perform_is_never_sent_and_a_v1_route_gets_its_group() {
    let (site, namespace) = shop().await;
    // The server refuses all of this kind, so a request would show.
    let schema = json!({"openAPIV3Schema": {"type": "object", "required": ["never"], "properties": {"never": {"type": "string"}}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"group": "image.openshift.io", "scope": "Namespaced", "names": {"kind": "ImageStreamTag", "plural": "imagestreamtags"}, "versions": versions});
    namespace
        .kube
        .create(
            crate::support::kube::DEFINITIONS,
            json!({"metadata": {"name": "imagestreamtags.image.openshift.io"}, "spec": spec}),
        )
        .await;
    namespace.kube.define("route.openshift.io/v1", "Route", "Namespaced").await;
    site.repo.replace(SAAS, "Secret]", "Secret, ImageStreamTag, Route]");
    publish(
        &site,
        json!(
            ["ImageStreamTag", "Route"]
                .map(|kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "web"}}))
        ),
    );
    until("the plan", async || gist(&plan(&site, &[]).await) == "planned: create web, create web; not-dry-run").await;
}

#[tokio::test]
async fn neither_a_denied_path_nor_a_refused_login_leads_to_more_logins() {
    let site = Site::new().await;
    site.configure(&app_role(&site, "1h").await);
    site.vault.allow(&[("secret/data/other", &["read"])]).await;
    site.write_fleet(0..20, 1, 1);
    let tokens = async || {
        site.vault.call(Method::GET, "auth/token/accessors?list=true", Value::Null).await.unwrap()["data"]["keys"]
            .as_array()
            .unwrap()
            .len()
    };
    let before = tokens().await;
    assert_eq!((site.run(&["plan"]).await.code, tokens().await), (3, before + 1));

    site.also_configure("[worker]\nslots = 1");
    site.file("secret-id", "wrong");
    assert_eq!(site.run(&["plan"]).await.code, 3);
    site.file("secret-id", "marker-secret-id");
    site.vault.allow(&[("secret/data/ocm", &["read"])]).await;
    assert_eq!(site.run(&["plan"]).await.code, 0, "the role is not locked");
}

#[tokio::test]
async fn a_mount_may_have_a_slash_and_insist_on_check_and_set() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.vault.post("sys/mounts/teams/shop", json!({"type": "kv", "options": {"version": "2"}})).await;
    until("the mount", async || {
        site.vault.call(Method::POST, "teams/shop/config", json!({"cas_required": true})).await.is_some()
    })
    .await;
    crate::secret_sync::use_erv2(&site);
    site.repo.replace("erv2/settings.yml", "secret/outputs", "teams/shop/outputs");
    for password in ["marker-first", "marker-second"] {
        let expected = crate::secret_sync::leave_outputs(&namespace, password).await;
        assert_eq!((site.run(&["apply"]).await.code, namespace.values("database").await), (0, expected));
    }
}

#[tokio::test]
async fn a_busy_api_server_is_asked_again_and_a_proxy_is_obeyed() {
    let namespace = Kube::shared().await.namespace().await;
    let (site, answered, upstream) = (Site::on(&namespace).await, Arc::new(Mutex::new(0)), namespace.kube.url.clone());
    let busy_at_first = async move |request: Request| {
        *answered.lock().unwrap() += 1;
        if *answered.lock().unwrap() <= 2 {
            return StatusCode::TOO_MANY_REQUESTS.into_response();
        }
        let passed =
            crate::support::http().get(format!("{upstream}{}", request.uri())).headers(request.headers().clone());
        let reply = passed.send().await.unwrap();
        (reply.status(), reply.bytes().await.unwrap()).into_response()
    };
    let proxy = Tripwire::new();
    let through_proxy = async |exceptions: &str| {
        let mut command = site.command(&["plan"]);
        command.env("HTTPS_PROXY", proxy.url().replace("https", "http")).env("NO_PROXY", exceptions);
        (Ran::of(command).await.code, proxy.was_dialled())
    };
    site.also_configure("kubernetes.request_timeout = '2s'\n");
    assert_eq!((through_proxy("127.0.0.1").await, through_proxy("").await), ((0, false), (3, true)));

    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &listen(Router::new().fallback(busy_at_first)).await);
    assert_eq!(site.run(&["plan"]).await.code, 0);
}

#[tokio::test]
async fn an_overloaded_api_server_is_left_alone_for_as_long_as_its_header_asks() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    let upstream = namespace.kube.url.clone();
    let first_write = Arc::new(OnceLock::new());
    let refusals = Arc::new(Mutex::new(0));
    let counted = refusals.clone();
    let overloaded = answering(move |request: Request| {
        let upstream = upstream.clone();
        let is_busy = request.method() == Method::POST
            && first_write.get_or_init(Instant::now).elapsed() < Duration::from_secs(3);
        *counted.lock().unwrap() += u32::from(is_busy);
        async move {
            if is_busy {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")], "Too many requests").into_response();
            }
            forward(&upstream, request).await
        }
    })
    .await;
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &overloaded);
    assert_eq!(site.run(&["apply"]).await.code, 0);
    assert_eq!(*refusals.lock().unwrap(), 1);
}

#[tokio::test]
async fn a_project_request_gets_a_minute_and_a_reserved_name_gets_a_plain_namespace() {
    let namespace = Kube::start().await.plan_namespace();
    for kind in ["Project", "ProjectRequest"] {
        namespace.kube.define("project.openshift.io/v1", kind, "Cluster").await;
    }
    let site = Site { only: vec!["namespaces"], ..Site::on(&namespace).await };
    let upstream = namespace.kube.url.clone();
    let openshift = answering(move |request: Request| {
        let upstream = upstream.clone();
        async move {
            if request.uri().path().ends_with("/projectrequests") {
                assert!(request.uri().query().unwrap().ends_with("timeout=60s"));
                tokio::time::sleep(Duration::from_secs(6)).await;
            }
            forward(&upstream, request).await
        }
    })
    .await;
    site.also_configure("kubernetes.request_timeout = '5s'\n");
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &openshift);
    let reserved = ["openshift", "openshift-a", "kube", "kube-a", "kubernetes", "kubernetes-a"];
    for name in reserved.into_iter().chain(["kubecost"]) {
        let file =
            json!({"$schema": "/openshift/namespace-1.yml", "name": name, "cluster": {"$ref": "/clusters/prod.yml"}});
        site.repo.write(&format!("services/{name}.yml"), file.to_string());
    }
    let ran = site.run(&["apply"]).await;
    assert_eq!(ran.code, 0, "{}", ran.stdout);

    let get = async |path: &str| namespace.kube.call(Method::GET, path, &Value::Null).await;
    for name in reserved {
        assert!(get(&format!("/api/v1/namespaces/{name}")).await.is_some(), "{name}");
    }
    let requests = get("/apis/project.openshift.io/v1/projectrequests").await.unwrap();
    let requested = requests["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap());
    assert_eq!(Vec::from_iter(requested), ["kubecost", &namespace.name]);
}

#[tokio::test]
async fn the_commented_rules_let_a_token_bind_the_roles_that_they_name_and_no_other() {
    for (file, reconciler, command, done) in
        [("rbac.yaml", "deploy-validation", "plan", "planned"), ("writers/rbac.yaml", "deploy", "apply", "applied")]
    {
        let (site, namespace) = shop().await;
        let site = Site { only: vec![reconciler], ..site };
        let shipped = std::fs::read_to_string(top(&format!("deploy/managed-cluster/{file}"))).unwrap();
        // No controller fills `view` here, and anybody may bind an empty role.
        let viewer = "system:aggregate-to-view";
        let edited =
            shipped.replace("\n# - ", "\n- ").replace("\n#   ", "\n  ").replace("[view]", &format!("['{viewer}']"));
        let roles = serde_saphyr::from_multiple::<Value>(&edited).unwrap();
        let role = roles.iter().find(|role| role["metadata"]["name"] == format!("trueup-{reconciler}")).unwrap();
        let token = namespace.service_account("trueup", role["rules"].clone()).await;
        site.vault.write("clusters/prod", json!({"token": token})).await;
        site.repo.replace(SAAS, "Secret]", "Secret, RoleBinding]");
        for (role, expected) in
            [("cluster-admin", "failed: ; unauthorized".into()), (viewer, format!("{done}: create web; "))]
        {
            let binding = json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "web"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            });
            publish(&site, json!([binding]));
            assert_eq!(gist(&site.run(&[command, "--json"]).await.reports()[0]), expected, "{file}");
        }
    }
}

#[tokio::test]
async fn a_gitlab_status_joins_the_merge_requests_pipeline_and_outlasts_a_conflict() {
    let (site, forge) = (Site::new().await, Forge::start().await);
    site.configure(&forge.settings("gitlab", &site));
    let mut served = site.served(1).await;
    let notifier = served.site.notifier(&served.broker.url(), &Slack::start().await).await;
    until("its consumer", async || notifier.process.log().contains("notify-summaries")).await;

    let topic =
        served.site.repo.branch("topic", |repo| repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4"));
    forge.open(7, "topic", &topic);
    forge.world().refusals.push_back(409);
    let event = json!({"object_kind": "push", "ref": "refs/heads/topic"}).to_string();
    let headers = [("X-Gitlab-Event", "System Hook"), ("X-Gitlab-Token", WEBHOOK_SECRET)];
    assert_eq!(served.workers[0].post("gitlab", &headers, r#"{"event_name": "user_create"}"#).await.0, 200);
    assert_eq!(served.workers[0].post("gitlab", &headers, &event).await.0, 202);
    assert_eq!(forge.status_of(&topic).await["pipeline_id"], 700);

    served.site.repo.replace("settings.yml", "msk", "rds");
    let status = forge.status_of(&served.push().await.0).await;
    assert_eq!(
        (&status["state"], &status["ref"], &status["context"]),
        (&json!("failed"), &json!("main"), &json!("trueup"))
    );
}

#[tokio::test]
async fn a_gitlab_status_waits_for_the_merged_results_pipeline_of_its_commit_and_a_refused_one_is_counted() {
    let site = Site::new().await;
    let forge = Forge::start().await;
    site.configure(&forge.settings("gitlab", &site));
    let mut served = site.served(1).await;
    let notifier = served.site.notifier(&served.broker.url(), &Slack::start().await).await;
    until("its consumer", async || notifier.process.log().contains("notify-summaries")).await;

    let topic =
        served.site.repo.branch("topic", |repo| repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4"));
    forge.open(7, "topic", &topic);
    forge.world().merged_results.insert(7, ("old-merge".into(), "old-tip".into()));
    served.bot.say("events.git.push", r#"{"ref": "refs/heads/topic"}"#).await;
    forge.comment_with(7, &topic).await;
    assert!(!forge.world().statuses.contains_key(&topic) && !forge.world().statuses.contains_key("old-merge"));

    forge.world().merged_results.insert(7, ("new-merge".into(), topic.clone()));
    let status = forge.status_of("new-merge").await;
    assert_eq!((&status["pipeline_id"], &status["ref"]), (&json!(700), &Value::Null));
    assert_eq!(notifier.metric_sum("trueup_notifier_dropped_total").await, 0);

    forge.world().forbids_statuses = true;
    served.push().await;
    until("the count", async || notifier.metric_sum("trueup_notifier_dropped_total").await == 1).await;
    assert_eq!(notifier.metric_sum("trueup_notifier_put_off_total").await, 0);
}

#[tokio::test]
async fn a_github_status_outlasts_a_rate_limit_that_comes_as_403() {
    let (site, forge) = (Site::new().await, Forge::start().await);
    site.configure(&forge.settings("github", &site));
    let mut served = site.served(1).await;
    let notifier = served.site.notifier(&served.broker.url(), &Slack::start().await).await;
    until("its consumer", async || notifier.process.log().contains("notify-summaries")).await;
    forge.world().refusals.extend([403, 401]);
    served.site.repo.replace("settings.yml", "msk", "rds");
    let status = forge.status_of(&served.push().await.0).await;
    assert_eq!((&status["state"], &status["description"]), (&json!("failure"), &json!("1 target: 1 rejected")));
}

#[tokio::test]
async fn an_immutable_secret_is_deleted_only_for_new_data_and_a_restart_that_restarts_nothing_says_so() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.run(&["apply"]).await;
    namespace.patch("secrets/api", json!({"immutable": true})).await;
    let apply = async || gist(&site.run(&["apply", "--json"]).await.reports()[0]);
    site.repo.replace(
        "services/shop/prod.yml",
        "secret/shop/api",
        "secret/shop/api\n  annotations: {qontract.recycle: 'true'}",
    );
    assert_eq!((apply().await, namespace.values("api").await), ("applied: update api; ".into(), api_values()));

    namespace
        .workload("deployments", "web", json!({"volumes": [{"name": "v", "secret": {"secretName": "api"}}]}))
        .await;
    namespace.patch("deployments/web", json!({"spec": {"paused": true}})).await;
    site.vault.write("shop/api", json!({"token": "marker-next"})).await;
    assert_eq!(apply().await, "applied: replace api; not-restarted");
    assert_eq!(namespace.get("secrets/api").await.unwrap()["immutable"], true);

    let quota = json!({"count/secrets": "1"});
    namespace.create("resourcequotas", json!({"metadata": {"name": "few"}, "spec": {"hard": quota}})).await;
    namespace.patch("resourcequotas/few/status", json!({"status": {"hard": quota, "used": quota}})).await;
    site.vault.write("shop/api", json!({"token": "marker-third"})).await;
    assert_eq!(apply().await, "rejected: replace api; admission-denied");
    assert_eq!(namespace.values("api").await, json!({"token": "marker-next"}));
}

#[test]
fn the_image_has_every_program_that_the_code_runs() {
    let (top, dockerfile) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), include_str!("../../deploy/Dockerfile"));
    let sources = walkdir::WalkDir::new(top.join("src"))
        .into_iter()
        .flatten()
        .filter(|file| file.file_name() != "tests.rs")
        .filter_map(|file| std::fs::read_to_string(file.path()).ok());
    let code: String = sources.map(|text| text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()).collect();
    let call = regex::Regex::new(r#"Command::new\("([^"/]+)"\)"#).unwrap();
    let (_, copied) = include_str!("../../scripts/tools.py").split_once("def install_for_image").unwrap();
    let copied = copied.split("\ndef ").next().unwrap().split('"');
    let installed =
        Vec::from_iter(dockerfile.rsplit("apt-get install").next().unwrap().split_whitespace().chain(copied));
    // Terraform's name is a setting, git runs ssh, and the manual's CI job runs curl.
    for program in call.captures_iter(&code).map(|found| found.get(1).unwrap().as_str()).chain(["tofu", "ssh", "curl"])
    {
        let package = if program == "ssh" { "openssh-client" } else { program };
        assert!(installed.contains(&package), "{program}");
    }
    for copied in
        dockerfile.lines().filter_map(|line| line.strip_prefix("COPY ")).filter(|line| !line.starts_with("--from"))
    {
        let source = copied.split(' ').next().unwrap();
        let folder = source.split('/').next().unwrap();
        assert!(
            top.join(source).exists() && include_str!("../../.dockerignore").contains(&format!("!{folder}\n")),
            "{source}"
        );
    }
}

#[tokio::test]
async fn validation_that_loses_the_race_to_a_first_deploy_reports_no_error() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["deploy-validation"], ..Site::on(&namespace).await };
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
    crate::deploy::publish(&site, json!([map]));
    let (upstream, name) = (namespace.kube.clone(), namespace.name.clone());
    let racing = answering(move |request: Request| {
        let (kube, map, collection) = (upstream.clone(), map.clone(), format!("/api/v1/namespaces/{name}/configmaps"));
        async move {
            if request.method() == Method::POST && request.uri().path() == collection {
                kube.create(&collection, map).await;
            }
            forward(&kube.url, request).await
        }
    })
    .await;
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &racing);
    let ran = site.run(&["plan"]).await;
    assert!(ran.code == 0 && namespace.get("configmaps/settings").await.is_some(), "{}", ran.stdout);
}
