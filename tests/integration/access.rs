//! Who may do what, a namespace's policies and copies of tokens, with no more rights than `deploy/` gives.

use std::fs;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{
    kube::{ADMIN_TOKEN, Kube, Namespace},
    site::{Ran, Site},
    until,
};

const ALL: [&str; 4] = ["access", "cluster-access", "namespace-policies", "token-sync"];
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

struct Scene {
    site: Site,
    shop: Namespace,
    ci: Namespace,
}

impl Scene {
    /// `user-a` and `user-b` hold the role `dev`, which gives `edit` in both namespaces and `view` in the cluster.
    async fn start() -> Self {
        let kube = Kube::start().await;
        let (shop, ci) = (kube.namespace().await, kube.namespace().await);
        kube.define("user.openshift.io/v1", "Group", "Cluster").await;
        let site = Site { only: ALL.into(), ..Site::on(&shop).await };
        site.vault.write("clusters/prod", json!({"token": shipped_rights(&ci).await})).await;
        site.repo.write(
            "clusters/prod.yml",
            site.repo.read("clusters/prod.yml") + "managedClusterRoles: true\nmanagedGroups: [developers]\n",
        );
        let scene = Self { site, shop, ci };
        scene.namespace("shop", json!({}));
        scene.namespace("ci", json!({}));
        let [shop, ci, prod] =
            ["/services/shop/prod.yml", "/services/shop/ci.yml", "/clusters/prod.yml"].map(reference);
        let in_cluster =
            [json!({"cluster": prod, "clusterRole": "view"}), json!({"cluster": prod, "group": "developers"})];
        scene.role("dev", json!({"access": [{"namespace": shop, "role": "edit"}, {"namespace": ci, "role": "edit"}, in_cluster[0], in_cluster[1]]}));
        scene.user("a", &["dev"]);
        scene.user("b", &["dev"]);
        scene.site.repo.commit();
        scene
    }

    fn file(&self, path: &str, mut fields: Value, common: Value) {
        json_patch::merge(&mut fields, &common);
        self.site.repo.write(path, serde_json::to_string_pretty(&fields).unwrap());
    }

    fn namespace(&self, which: &str, fields: Value) {
        let (path, name) = if which == "shop" { ("prod", &self.shop.name) } else { ("ci", &self.ci.name) };
        let common = json!({"$schema": "/openshift/namespace-1.yml", "name": name, "cluster": reference("/clusters/prod.yml"), "managedRoles": true});
        self.file(&format!("services/shop/{path}.yml"), fields, common);
    }

    fn role(&self, name: &str, fields: Value) {
        self.file(&format!("roles/{name}.yml"), fields, json!({"$schema": "/access/role-1.yml", "name": name}));
    }

    fn user(&self, letter: &str, roles: &[&str]) {
        let roles = Vec::from_iter(roles.iter().map(|role| reference(&format!("/roles/{role}.yml"))));
        let logins = json!({"github_username": format!("user-{letter}"), "org_username": format!("org-{letter}"), "roles": roles});
        self.file(&format!("users/{letter}.yml"), logins, json!({"$schema": "/access/user-1.yml"}));
    }

    async fn apply(&self, code: i32) -> Ran {
        self.site.repo.git(&["add", "-A"]);
        self.site.repo.git(&["commit", "-qm", "change", "--allow-empty"]);
        let ran = self.site.run(&["apply"]).await;
        assert_eq!(ran.code, code, "{}{}", ran.stdout, ran.stderr);
        ran
    }
}

fn reference(path: &str) -> Value {
    json!({"$ref": path})
}

async fn object(namespace: &Namespace, group: &str, path: &str) -> Option<Value> {
    namespace.kube.call(Method::GET, &format!("{group}/namespaces/{}/{path}", namespace.name), &Value::Null).await
}

async fn has_binding(namespace: &Namespace, name: &str) -> bool {
    object(namespace, RBAC, &format!("rolebindings/{name}")).await.is_some()
}

async fn developers(namespace: &Namespace) -> Value {
    let group = namespace.kube.call(Method::GET, "/apis/user.openshift.io/v1/groups/developers", &Value::Null).await;
    group.unwrap_or_default()["users"].clone()
}

/// The token of an account that has the shipped roles of the four reconcilers, and no others.
async fn shipped_rights(home: &Namespace) -> String {
    #[derive(Deserialize)]
    struct Named {
        metadata: Value,
    }

    let token = home.service_account("trueup", json!([])).await;
    let shipped =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/managed-cluster/writers/rbac.yaml")).unwrap();
    for role in shipped.split("\n---\n").map(|text| serde_saphyr::from_str::<Value>(text).unwrap()) {
        let Named { metadata } = Named::deserialize(&role).unwrap();
        if ALL.iter().any(|name| metadata["name"] == format!("trueup-{name}")) {
            let subjects = json!([{"kind": "ServiceAccount", "name": "trueup", "namespace": home.name}]);
            let binding = json!({"metadata": metadata, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": metadata["name"]}});
            home.kube.create(&format!("{RBAC}/clusterroles"), role).await;
            home.kube.create(&format!("{RBAC}/clusterrolebindings"), binding).await;
        }
    }
    token
}

#[tokio::test]
async fn all_four_work_with_the_shipped_rights_and_can_grant_no_more_than_those_allow() {
    let scene = Scene::start().await;
    let quota = json!({"quotas": [{"name": "compute", "resources": {"pods": 10}}]});
    scene.file("quota.yml", quota, json!({"$schema": "/openshift/quota-1.yml"}));
    let range = json!({"name": "defaults", "limits": [{"type": "Container", "default": {"memory": "1024Mi"}}]});
    scene.file("range.yml", range, json!({"$schema": "/openshift/limitrange-1.yml"}));
    let (ci, token) = (reference("/services/shop/ci.yml"), "marker-token");
    let policies = json!({
        "quota": reference("/quota.yml"), "limitRanges": reference("/range.yml"), "networkPoliciesAllow": [ci],
        "openshiftServiceAccountTokens": [{"name": "copy", "namespace": ci, "serviceAccountName": "trueup"}],
    });
    scene.namespace("shop", policies);
    assert!(scene.apply(0).await.stdout.contains("[token-pending]"));
    scene.ci.patch("secrets/trueup-token-trueup", json!({"stringData": {"token": token}})).await;
    assert!(!scene.apply(0).await.stdout.contains(token));
    assert_eq!(scene.shop.values("copy").await, json!({"token": token}));
    assert_eq!(developers(&scene.shop).await, json!(["user-a", "user-b"]));
    assert!(scene.apply(0).await.stdout.ends_with("5 targets: 5 in-sync\n"));

    scene.role(
        "root",
        json!({"access": [{"namespace": reference("/services/shop/prod.yml"), "role": "cluster-admin"}]}),
    );
    scene.user("a", &["dev", "root"]);
    scene.user("b", &[]);
    scene.namespace("shop", json!({"networkPoliciesAllow": [ci]}));
    let said = scene.apply(3).await.stdout;
    assert!(said.contains("`bind` on the role `cluster-admin`") && said.matches("[orphan]").count() == 2, "{said}");
    assert!(!has_binding(&scene.shop, "edit-user-b").await && !has_binding(&scene.shop, "cluster-admin-user-a").await);
}

#[tokio::test]
async fn one_persons_leaving_needs_no_approval_and_runs_only_their_targets() {
    let scene = Scene::start().await;
    scene.site.also_configure("brake.max_deletions = 1\n");
    scene.role("ops", json!({"access": [{"namespace": reference("/services/shop/ci.yml"), "role": "view"}]}));
    ["c", "d"].into_iter().for_each(|letter| scene.user(letter, &["dev"]));
    scene.apply(0).await;
    scene.user("d", &[]);
    scene.apply(0).await;
    assert!(!has_binding(&scene.shop, "edit-user-d").await);

    let Scene { site, shop, ci } = scene;
    let mut served = site.served(2).await;
    served.site.repo.replace("users/a.yml", "org-a", "renamed");
    assert_eq!(served.push().await.1, json!({}));
    served.site.repo.replace("users/a.yml", r#""roles": ["#, r#""roles": [{"$ref": "/roles/ops.yml"},"#);
    assert_eq!(served.push().await.1, json!({"applied": 1}));
    served.site.repo.git(&["rm", "-q", "data/users/c.yml"]);
    assert_eq!(served.push().await.1, json!({"applied": 3}));

    served.site.repo.git(&["rm", "-q", "data/users/a.yml", "data/users/b.yml"]);
    let (commit, counts) = served.push().await;
    assert_eq!(counts, json!({"held": 3}));
    let lingers = format!("[access-lingers]: user-b keeps edit in prod/{}, because the deletion brake", shop.name);
    assert!(served.command("status").await.stdout.contains(&lingers));
    assert_eq!(served.workers[0].metric_sum("trueup_lingering_access").await, 3);
    served.command(&format!("approve {commit}")).await;
    until("the revocations", async || !has_binding(&ci, "edit-user-a").await && developers(&shop).await == json!([]))
        .await;
}

#[tokio::test]
async fn drift_is_mended_by_a_watch_and_a_pause_says_what_lingers() {
    let Scene { site, shop, .. } = Scene::start().await;
    let mut served = site.served(1).await;
    let group = "/apis/user.openshift.io/v1/groups/developers";
    shop.kube.call(Method::PATCH, group, &json!({"users": ["user-a", "user-b", "intruder"]})).await.unwrap();
    shop.kube
        .call(Method::DELETE, &format!("{RBAC}/namespaces/{}/rolebindings/edit-user-a", shop.name), &Value::Null)
        .await
        .unwrap();
    until("the repairs", async || {
        has_binding(&shop, "edit-user-a").await && developers(&shop).await == json!(["user-a", "user-b"])
    })
    .await;

    served.command("pause --reason freeze").await;
    served.site.repo.git(&["rm", "-q", "data/users/b.yml"]);
    served.push().await;
    assert!(
        served
            .command("status")
            .await
            .stdout
            .contains("user-b stays in developers in prod, because the target is held")
    );
    assert!(has_binding(&shop, "edit-user-b").await);
}

#[tokio::test]
async fn an_unreadable_file_keeps_only_the_access_of_those_whom_nobody_names() {
    let scene = Scene::start().await;
    scene.apply(0).await;
    scene.site.repo.write("users/a.yml", "{");
    scene.user("b", &[]);
    assert!(scene.apply(1).await.stdout.contains("[deletion-unsafe]: user-a keeps edit"));
    assert!(has_binding(&scene.shop, "edit-user-a").await && !has_binding(&scene.shop, "edit-user-b").await);
    assert_eq!(developers(&scene.shop).await, json!(["user-a"]));
}

#[tokio::test]
async fn the_plan_of_a_branch_says_first_who_gains_and_reads_no_new_token() {
    let scene = Scene::start().await;
    scene.apply(0).await;
    let token = json!({"type": "kubernetes.io/service-account-token", "stringData": {"token": "marker-token"},
        "metadata": {"name": "t", "annotations": {"kubernetes.io/service-account.name": "trueup"}}});
    scene.ci.create("secrets", token).await;
    let entry = json!({"namespace": reference("/services/shop/ci.yml"), "serviceAccountName": "trueup"});
    scene.namespace("shop", json!({"openshiftServiceAccountTokens": [entry]}));
    scene.user("c", &["dev"]);
    scene.user("b", &[]);
    let comment = scene.site.run(&["plan", "--since", "HEAD", "--format", "markdown"]).await.stdout;
    let first = comment.split("#### ").nth(1).unwrap();
    assert!(
        first.starts_with("Access")
            && first.contains(&format!("user-c gains edit in prod/{}, by the role `dev`", scene.shop.name)),
        "{comment}"
    );
    assert!(first.contains("user-b leaves developers in prod") && comment.contains("not-read"), "{comment}");
}

#[tokio::test]
async fn who_answers_from_the_data_and_lists_what_gives_nothing_last() {
    let scene = Scene::start().await;
    let access = json!([{"namespace": reference("/services/shop/prod.yml"), "role": "admin"}]);
    scene.role("incident", json!({"expirationDate": "2020-02-03", "access": access}));
    scene.role("extra", json!({"access": [{"cluster": reference("/clusters/prod.yml"), "group": "others"}]}));
    scene.user("a", &["dev", "incident", "extra"]);
    let here = format!("prod/{}", scene.shop.name);
    let rows = scene.site.run(&["who", "--target", &here, "--holder", "org-a", "--json"]).await.reports();
    let told = Vec::from_iter(
        rows.iter().map(|row| ["state", "right", "place"].map(|key| row[key].as_str().unwrap()).join(" ")),
    );
    let expected = [
        "in-force group developers prod",
        "in-force view prod",
        "in-force edit HERE",
        "expired admin HERE",
        "ignored group others prod",
    ];
    assert_eq!(told, expected.map(|row| row.replace("HERE", &here)));
    assert!(
        rows[3]["role_at"].as_str().unwrap().starts_with("data/roles/incident.yml:")
            && rows[3]["expires"] == "2020-02-03"
    );
    assert_eq!(scene.site.run(&["who", "--target", "nowhere"]).await.code, 2);

    let tomorrow = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date().tomorrow().unwrap();
    scene.role("incident", json!({"expirationDate": tomorrow.tomorrow().unwrap(), "access": access}));
    assert!(scene.site.run(&["plan"]).await.stdout.contains("[access-expiring]: user-a will lose admin"));
}

#[tokio::test]
async fn it_names_grants_that_give_nothing_and_keeps_its_own_access() {
    let scene = Scene::start().await;
    let bot = |roles: Value| {
        let account = format!("{}/trueup", scene.ci.name);
        let fields = json!({"name": "trueup", "openshift_serviceaccount": account, "roles": roles});
        scene.file("bots/trueup.yml", fields, json!({"$schema": "/access/bot-1.yml"}));
    };
    bot(json!([reference("/roles/dev.yml")]));
    let nameless =
        json!({"name": "other", "openshift_serviceaccount": "other", "roles": [reference("/roles/dev.yml")]});
    scene.file("bots/other.yml", nameless, json!({"$schema": "/access/bot-1.yml"}));
    let subjects = json!([{"kind": "User", "name": "user-z"}]);
    let by_hand = json!({"metadata": {"name": "by-hand"}, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "view"}});
    scene.shop.kube.create(&format!("{RBAC}/namespaces/{}/rolebindings", scene.shop.name), by_hand).await;
    let said = scene.apply(0).await.stdout;
    for code in ["access-granted", "grant-ignored", "unmanaged-access"] {
        assert!(said.contains(&format!("[{code}]")), "{code}: {said}");
    }

    bot(json!([]));
    scene.user("b", &[]);
    let said = scene.site.run(&["plan"]).await.stdout;
    assert!(said.contains("[own-access]") && said.contains("[access-revoked]"), "{said}");

    scene.role("odd", json!({"access": [{"namespace": reference("/services/shop/prod.yml"), "role": "absent"}]}));
    scene.user("a", &["dev", "odd"]);
    scene.site.vault.write("clusters/prod", json!({"token": ADMIN_TOKEN})).await;
    assert!(scene.site.run(&["plan"]).await.stdout.contains("[role-missing]"));
}

#[tokio::test]
async fn a_bot_keeps_its_role_while_the_next_is_refused_and_a_token_stays_while_a_workload_needs_it() {
    let scene = Scene::start().await;
    let bot = |role: &str| {
        let fields = json!({"name": "ci", "openshift_serviceaccount": "ci/runner", "roles": [reference(role)]});
        scene.file("bots/ci.yml", fields, json!({"$schema": "/access/bot-1.yml"}));
    };
    bot("/roles/dev.yml");
    let entry =
        json!({"name": "copy", "namespace": reference("/services/shop/ci.yml"), "serviceAccountName": "trueup"});
    scene.namespace("shop", json!({"openshiftServiceAccountTokens": [entry]}));
    scene.apply(0).await;
    scene.ci.patch("secrets/trueup-token-trueup", json!({"stringData": {"token": "marker-token"}})).await;
    scene.apply(0).await;
    let container = json!({"name": "web", "image": "web", "envFrom": [{"secretRef": {"name": "copy"}}]});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    scene.shop.create("deployments", json!({"metadata": {"name": "web"}, "spec": spec})).await;

    let root = json!({"namespace": reference("/services/shop/prod.yml"), "role": "cluster-admin"});
    scene.role("root", json!({"access": [root]}));
    bot("/roles/root.yml");
    scene.namespace("shop", json!({"openshiftServiceAccountTokens": []}));
    assert!(scene.apply(1).await.stdout.contains("Deployment/web needs it"));
    assert!(has_binding(&scene.shop, "edit-ci-runner").await && !has_binding(&scene.ci, "edit-ci-runner").await);
    assert!(scene.shop.get("secrets/copy").await.is_some());
}

#[tokio::test]
async fn a_plan_warns_of_traffic_that_is_cut_or_opened_and_of_a_quota_below_its_use() {
    let scene = Scene::start().await;
    let quota = |pods: u32| {
        let quotas = json!({"quotas": [{"name": "compute", "resources": {"pods": pods}}]});
        scene.file("quota.yml", quotas, json!({"$schema": "/openshift/quota-1.yml"}));
    };
    quota(10);
    let allowed = [reference("/services/shop/ci.yml")];
    scene.namespace("shop", json!({"quota": reference("/quota.yml"), "networkPoliciesAllow": allowed}));
    assert!(scene.apply(0).await.stdout.contains("[traffic-cut]"));

    scene.shop.patch("resourcequotas/compute/status", json!({"status": {"used": {"pods": "5"}}})).await;
    quota(2);
    scene.namespace("shop", json!({"quota": reference("/quota.yml"), "networkPoliciesAllow": []}));
    let said = scene.site.run(&["plan"]).await.stdout;
    assert!(said.contains("[quota-below-use]") && said.contains("[traffic-opened]"), "{said}");
}
