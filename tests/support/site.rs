//! A repository with its services, and trueup pointed at them.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    answers,
    bot::Bot,
    http,
    kube::{ADMIN_TOKEN, Namespace},
    nats::Broker,
    ocm::{self, Ocm},
    process::{Process, free_port},
    repo::{Repo, SERVICE_URL},
    slack::Slack,
    until,
    vault::{self, Vault},
};

pub const WEBHOOK_SECRET: &str = "marker-webhook-secret";

/// What Vault holds for the example's Secret `api`.
pub fn api_values() -> Value {
    json!({"token": "marker-api-token"})
}

pub struct Site {
    pub repo: Repo,
    pub service: Repo,
    pub ocm: Ocm,
    pub vault: Vault,
    /// What `plan`, `apply` and `serve` are limited to.
    pub only: Vec<&'static str>,
    pub folder: TempDir,
}

/// trueup with an empty environment. The demo, for which cargo builds no binary, has it beside its own folder.
pub fn trueup() -> Command {
    let beside = || env::current_exe().unwrap().parent().unwrap().with_file_name("trueup");
    let mut command = Command::new(option_env!("CARGO_BIN_EXE_trueup").map_or_else(beside, PathBuf::from));
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("AWS_EC2_METADATA_DISABLED", "true");
    // Three quarters of a thread's usual stack, so that the tests overflow it before a rare path of a worker does.
    command.env("RUST_MIN_STACK", (1536 * 1024).to_string());
    command
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: Command) -> Self {
        let Output { status, stdout, stderr } = tokio::process::Command::from(command).output().await.unwrap();
        Self {
            code: status.code().unwrap(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    pub fn reports(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each report as `TARGET STATUS`, followed by the code of each finding.
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |report: Value| {
            let codes = report["findings"].as_array().unwrap().iter().map(|finding| &finding["code"]);
            [&report["target"], &report["status"]]
                .into_iter()
                .chain(codes)
                .map(|word| word.as_str().unwrap())
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.reports().into_iter().map(verdict).collect()
    }
}

impl Site {
    pub async fn new() -> Self {
        let (folder, ocm, vault) = (TempDir::new().unwrap(), Ocm::start().await, Vault::start().await);
        vault.write("ocm", json!({"client_secret": ocm::CLIENT_SECRET})).await;
        let repo = Repo::example(folder.path().join("app-interface"), &ocm.url);
        let service = Repo::service(folder.path().join("shop"));
        let site = Self { repo, service, ocm, vault, only: vec!["machine-pools", "terraform-exclusions"], folder };
        site.configure("");
        site.file(".gitconfig", &format!("[url {:?}]\ninsteadOf = {SERVICE_URL}\n", site.service.url()));
        site
    }

    /// With the example's namespace on a real cluster, whose private CA is trusted, and `secret-sync` alone.
    pub async fn on(namespace: &Namespace) -> Self {
        let site = Self { only: vec!["secret-sync"], ..Self::new().await };
        site.vault.write("clusters/prod", json!({"token": ADMIN_TOKEN})).await;
        site.vault.write("shop/api", api_values()).await;
        site.repo.replace("clusters/prod.yml", "https://127.0.0.1:1\n", &format!("{}\n", namespace.kube.url));
        site.repo.replace("services/shop/prod.yml", "name: shop\n", &format!("name: {}\n", namespace.name)).commit();
        site.configure(&format!("kubernetes.ca_file = {:?}\n", namespace.kube.tls.ca));
        site
    }

    /// Writes the clusters `c0`, `c1`, … into the work tree, each with the pools `worker`, `p1`, …. OCM gets those that it lacks.
    pub fn write_fleet(&self, clusters: std::ops::Range<usize>, pools: usize, replicas: u64) {
        for name in clusters.map(|number| format!("c{number}")) {
            let pools: Vec<Value> = (0..pools).map(|number| json!({"id": if number == 0 { "worker".into() } else { format!("p{number}") }, "instance_type": "m5.xlarge", "replicas": replicas})).collect();
            let file = json!({"$schema": "/openshift/cluster-1.yml", "name": name, "ocm": {"$ref": "/ocm/acme.yml"}, "spec": {"product": "osd"}, "machinePools": pools});
            self.repo.write(&format!("fleet/{name}.yml"), file.to_string());
            self.ocm.world().clusters.entry(name).or_insert(ocm::Cluster { state: "ready", is_hosted: false, pools });
        }
    }

    /// Writes a file beside the repository, and returns its path.
    pub fn file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    pub fn configure(&self, toml: &str) {
        self.file("trueup.toml", toml);
    }

    pub fn also_configure(&self, toml: &str) {
        self.configure(&(fs::read_to_string(self.folder.path().join("trueup.toml")).unwrap() + toml));
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = trueup();
        command.args(words).current_dir(&self.repo.path).env("HOME", self.folder.path());
        if matches!(words[0], "plan" | "apply" | "serve") {
            command.args(self.only.iter().flat_map(|name| ["--only", name]));
        }
        command
            .env("TRUEUP_CONFIG", self.folder.path().join("trueup.toml"))
            .env("TRUEUP_WEBHOOK_SECRET", WEBHOOK_SECRET);
        command.env("VAULT_ADDR", &self.vault.url).env("VAULT_TOKEN", vault::ROOT_TOKEN);
        command
    }

    pub async fn run(&self, words: &[&str]) -> Ran {
        Ran::of(self.command(words)).await
    }

    /// Starts `serve`, without waiting for it.
    pub fn spawn(&self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Worker {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = self.command(&["serve", "--repo", &self.repo.url(), "--listen", &address]);
        let process = Process::start(adjust(&mut command), &self.folder.path().join(format!("worker-{address}.log")));
        Worker { url: format!("http://{address}"), process }
    }

    pub async fn worker(&self, broker: &Broker) -> Worker {
        self.spawn(|command| command.env("NATS_URL", broker.url())).ready().await
    }

    /// Starts `notify`, and waits until it is connected.
    pub async fn notifier(&self, broker_url: &str, slack: &Slack) -> Worker {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = self.command(&["notify", "--nats", broker_url, "--listen", &address]);
        command.env("TRUEUP_SLACK_WEBHOOK_URL", format!("{}/marker-hook", slack.url));
        let process = Process::start(&mut command, &self.folder.path().join(format!("notifier-{address}.log")));
        Worker { url: format!("http://{address}"), process }.ready().await
    }

    /// Starts `ui`, with no credentials but the broker's.
    pub async fn page(&self, broker_url: &str) -> Worker {
        let (address, mut command) = (format!("127.0.0.1:{}", free_port()), trueup());
        command
            .args(["ui", "--nats", broker_url, "--listen", &address])
            .env("TRUEUP_CONFIG", self.folder.path().join("trueup.toml"));
        let process = Process::start(&mut command, &self.folder.path().join(format!("ui-{address}.log")));
        let page = Worker { url: format!("http://{address}"), process };
        until("the page", async || answers(&format!("{}/healthz", page.url)).await).await;
        page
    }

    /// Adds a broker, a bot, and workers that have reported on every target.
    pub async fn served(self, workers: usize) -> Served {
        let broker = Broker::start("").await;
        let workers = futures::future::join_all((0..workers).map(|_| self.worker(&broker))).await;
        let mut bot = Bot::connect(&broker.url()).await;
        bot.summary(&self.repo.head()).await;
        Served { workers, bot, broker, site: self }
    }
}

pub struct Served {
    pub workers: Vec<Worker>,
    pub bot: Bot,
    pub broker: Broker,
    pub site: Site,
}

impl Served {
    /// Runs a command against the broker.
    pub async fn command(&self, line: &str) -> Ran {
        let mut command = self.site.command(&line.split(' ').collect::<Vec<_>>());
        command.env("NATS_URL", self.broker.url()).env("USER", "on-call");
        Ran::of(command).await
    }

    /// Commits the work tree, announces it, and returns the commit with the counts of its summary.
    pub async fn push(&mut self) -> (String, Value) {
        let commit = self.site.repo.commit();
        self.workers[0].announce(&commit).await;
        let counts = self.bot.summary(&commit).await["counts"].take();
        (commit, counts)
    }
}

pub struct Worker {
    pub url: String,
    pub process: Process,
}

impl Worker {
    /// The sum of the series whose name and labels begin with `start`.
    pub async fn metric_sum(&self, start: &str) -> u64 {
        let metrics = http().get(format!("{}/metrics", self.url)).send().await.unwrap().text().await.unwrap();
        let series = metrics.lines().filter(|line| line.starts_with(start));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// The data of one of the page's views.
    pub async fn json(&self, path: &str) -> Value {
        let url = format!("{}{path}{}format=json", self.url, if path.contains('?') { '&' } else { '?' });
        http().get(url).send().await.unwrap().json().await.unwrap()
    }

    pub async fn is_ready(&self) -> bool {
        answers(&format!("{}/readyz", self.url)).await
    }

    pub async fn ready(self) -> Self {
        until("the worker to be ready", async || self.is_ready().await).await;
        self
    }

    /// Announces a push to `main` as GitHub would, until it is accepted.
    pub async fn announce(&self, commit: &str) {
        let body = json!({"ref": "refs/heads/main", "after": commit}).to_string();
        until("an accepted webhook", async || self.github("push", &body, WEBHOOK_SECRET).await.0 == 202).await;
    }

    pub async fn github(&self, event: &str, body: &str, secret: &str) -> (u16, String) {
        self.post("github", &[("X-GitHub-Event", event), ("X-Hub-Signature-256", &signature(body, secret))], body).await
    }

    pub async fn post(&self, forge: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let request = http().post(format!("{}/webhooks/{forge}", self.url)).body(body.to_owned());
        let reply =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }
}

pub fn signature(body: &str, secret: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}
