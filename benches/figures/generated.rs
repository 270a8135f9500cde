//! A generated repository. Scale 1 is 10,000 files: 100 clusters, 50 accounts, 1,000 apps with a role and a saas
//! file each, 3,000 namespaces and 4,000 users. Commits go straight into git, since a work tree of that size would take
//! most of the time.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::support::{ocm::Cluster, site::Site};

/// A path below `data/`, and its text.
pub type File = (String, String);

pub struct Generator {
    pub scale: usize,
    pub kube_url: String,
}

impl Generator {
    pub fn offline(scale: usize) -> Self {
        Self { scale, kube_url: "https://127.0.0.1:1".into() }
    }

    pub fn create(&self, site: &Site) -> String {
        let count = |at_scale_1| 0..at_scale_1 * self.scale;
        let files = count(100)
            .map(|number| self.cluster(number, 3))
            .chain(count(50).map(account))
            .chain(count(1000).flat_map(app))
            .chain(common())
            .chain([quota()]);
        add_clusters(site, 100 * self.scale);
        let map = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\ndata:\n  home: {{ resource.namespace.name }}\n";
        site.repo
            .write("../resources/terraform/rds.yml", "engine: postgres\n")
            .write("../resources/terraform/s3.yml", "acl: private\n");
        site.repo.write("../resources/settings.yml.j2", map).commit();
        commit(
            site,
            files
                .chain(count(3000).map(|number| self.namespace(number, 0)))
                .chain(count(4000).map(|number| self.user(number))),
        )
    }

    pub fn cluster(&self, number: usize, replicas: usize) -> File {
        let text = format!(
            "$schema: /openshift/cluster-1.yml\nlabels: {{}}\nname: c{number}\ndescription: Production cluster\nelbFQDN: elb.example.com\ninternal: false\nauth: []\n\
             consoleUrl: https://console.c{number}.example.com\nprometheusUrl: https://prometheus.c{number}.example.com\n\
             serverUrl: {}\nautomationToken:\n  path: secret/clusters/prod\n  field: token\nocm:\n  $ref: /ocm/acme.yml\n\
             spec:\n  product: osd\n  provider: aws\n  region: us-east-1\n  channel: stable\n  version: 4.18.3\n  multi_az: false\n  initial_version: 4.18.3\n  private: false\n\
             network:\n  vpc: 10.0.0.0/16\n  service: 172.30.0.0/16\n  pod: 10.128.0.0/14\n\
             machinePools:\n- id: worker\n  instance_type: m5.xlarge\n  replicas: {replicas}\n",
            self.kube_url
        );
        (format!("clusters/c{number}/cluster.yml"), text)
    }

    pub fn namespace(&self, number: usize, revision: usize) -> File {
        let (app, cluster, account) = (number / 3, number % (100 * self.scale), number % (50 * self.scale));
        let text = format!(
            "$schema: /openshift/namespace-1.yml\nlabels: {{}}\nname: ns{number}\ndescription: A service in production\nenvironment:\n  $ref: /common/production.yml\n\
             cluster:\n  $ref: /clusters/c{cluster}/cluster.yml\napp:\n  $ref: /services/app{app}/app.yml\n\
             managedRoles: true\nquota:\n  $ref: /common/quota.yml\nnetworkPoliciesAllow:\n- $ref: /services/app{app}/ns{number}.yml\n\
             managedResourceTypes:\n- Secret\n- ConfigMap\nopenshiftResources:\n- provider: vault-secret\n  path: secret/shop/api\n  version: 1\n\
             - provider: resource-template\n  path: /settings.yml.j2\n\
             managedExternalResources: true\nexternalResources:\n- provider: aws\n  provisioner:\n    $ref: /aws/a{account}/account.yml\n  resources:\n\
             \x20 - provider: rds\n    identifier: ns{number}-db-{revision}\n    defaults: /terraform/rds.yml\n    output_resource_name: database\n\
             \x20 - provider: s3\n    identifier: ns{number}-files\n    defaults: /terraform/s3.yml\n    output_resource_name: files\n"
        );
        (format!("services/app{app}/ns{number}.yml"), text)
    }

    fn user(&self, number: usize) -> File {
        let roles: String =
            (0..3).map(|next| format!("- $ref: /roles/app{}.yml\n", (number + next) % (1000 * self.scale))).collect();
        let text = format!(
            "$schema: /access/user-1.yml\nlabels: {{}}\nname: User {number}\norg_username: u{number}\ngithub_username: u{number}\nroles:\n{roles}"
        );
        (format!("users/u{number}.yml"), text)
    }
}

pub fn account(number: usize) -> File {
    let text = format!(
        "$schema: /aws/account-1.yml\nlabels: {{}}\nname: a{number}\nuid: '{number:012}'\nresourcesDefaultRegion: us-east-1\n"
    );
    (format!("aws/a{number}/account.yml"), text)
}

fn common() -> [File; 3] {
    [("production", "environment"), ("escalation", "escalation-policy"), ("pipelines", "pipelines-provider")].map(
        |(name, schema)| (format!("common/{name}.yml"), format!("$schema: /app-sre/{schema}-1.yml\nname: {name}\n")),
    )
}

fn quota() -> File {
    let text = "$schema: /openshift/quota-1.yml\nlabels: {}\nname: small\ndescription: A small namespace\nquotas:\n- name: compute\n  resources:\n    pods: 10\n";
    ("common/quota.yml".into(), text.into())
}

fn app(number: usize) -> [File; 3] {
    let app = format!(
        "$schema: /app-sre/app-1.yml\nlabels: {{}}\nname: app{number}\ndescription: A service\nonboardingStatus: OnBoarded\nappCode: ACME-001\narchitectureDocument: https://docs.example.com\nescalationPolicy:\n  $ref: /common/escalation.yml\n\
         serviceOwners:\n- name: Team\n  email: team@example.com\nsopsUrl: https://docs.example.com/app{number}\n\
         grafanaUrls:\n- title: Overview\n  url: https://grafana.example.com/app{number}\n\
         codeComponents:\n- name: app{number}\n  resource: upstream\n  url: https://127.0.0.1:1/acme/app{number}\n"
    );
    let access: String = (3 * number..3 * number + 3)
        .map(|namespace| format!("- namespace:\n    $ref: /services/app{number}/ns{namespace}.yml\n  role: view\n"))
        .collect();
    let role =
        format!("$schema: /access/role-1.yml\nlabels: {{}}\nname: app{number}-dev\npermissions: []\naccess:\n{access}");
    let targets: String = (3 * number..3 * number + 3)
        .map(|namespace| format!("  - namespace:\n      $ref: /services/app{number}/ns{namespace}.yml\n    ref: main\n    parameters:\n      REPLICAS: 3\n"))
        .collect();
    let saas = format!(
        "$schema: /app-sre/saas-file-2.yml\nlabels: {{}}\nname: app{number}\ndescription: Deploys the service\ndisplayName: A service\npipelinesProvider:\n  $ref: /common/pipelines.yml\n\
         app:\n  $ref: /services/app{number}/app.yml\nmanagedResourceTypes:\n- Deployment\n- Service\n\
         imagePatterns:\n- images.example.com/acme/\nresourceTemplates:\n- name: web\n  url: https://127.0.0.1:1/acme/app{number}\n  path: /template.yml\n  targets:\n{targets}"
    );
    [
        (format!("services/app{number}/app.yml"), app),
        (format!("services/app{number}/saas.yml"), saas),
        (format!("roles/app{number}.yml"), role),
    ]
}

/// In OCM, as their files first have them.
pub fn add_clusters(site: &Site, count: usize) {
    let cluster = || Cluster {
        state: "ready",
        is_hosted: false,
        pools: vec![json!({"id": "worker", "instance_type": "m5.xlarge", "replicas": 3})],
    };
    site.ocm.world().clusters.extend((0..count).map(|number| (format!("c{number}"), cluster())));
}

pub fn commit(site: &Site, files: impl IntoIterator<Item = File>) -> String {
    let mut script = String::from(
        "commit refs/heads/main\ncommitter bench <bench@example.com> now\ndata 0\nfrom refs/heads/main^0\n",
    );
    script.extend(
        files.into_iter().map(|(path, text)| format!("M 100644 inline data/{path}\ndata {}\n{text}\n", text.len())),
    );
    let mut git = Command::new("git")
        .args(["fast-import", "--quiet", "--date-format=now"])
        .current_dir(&site.repo.path)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    git.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(git.wait().unwrap().success());
    site.repo.head()
}
