//! `check`, and what all one-shot commands share: sources, selection, output and refusals.

use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::support::{
    repo::Repo,
    site::{Ran, trueup},
};

/// The example, with no service to reach.
struct Offline {
    repo: Repo,
    folder: TempDir,
}

impl Offline {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { repo: Repo::example(folder.path().join("repo"), "https://127.0.0.1:1"), folder }
    }

    async fn run(&self, line: &str) -> Ran {
        let mut command = trueup();
        command.args(line.split(' ')).current_dir(&self.repo.path).env("HOME", self.folder.path());
        Ran::of(command).await
    }

    async fn trouble(&self, line: &str) -> Vec<String> {
        self.run(line).await.verdicts().into_iter().filter(|verdict| !verdict.ends_with("in-sync")).collect()
    }
}

#[tokio::test]
async fn a_finding_reads_like_a_compilers() {
    let site = Offline::new();
    assert_eq!(site.run("check").await.code, 0);

    site.repo.replace("clusters/prod.yml", "role: infra", "release: 4.10");
    let ran = site.run("check").await;
    let expected = "\
machine-pools prod: rejected
  error[invalid-data]: `release` must be text, not the number 4.1
    --> data/clusters/prod.yml:17
    help: put the value in quotes
";
    assert!(ran.stdout.starts_with(expected), "{}", ran.stdout);
    assert_eq!(ran.code, 1);
}

#[tokio::test]
async fn an_empty_variable_counts_as_unset() {
    let (site, mut check) = (Offline::new(), trueup());
    check.arg("check").current_dir(&site.repo.path).envs([("TRUEUP_CONFIG", ""), ("TRUEUP_LOG_FORMAT", "")]);
    assert_eq!(Ran::of(check).await.code, 0);
}

#[tokio::test]
async fn text_from_the_data_cannot_drive_the_terminal() {
    let site = Offline::new();
    site.repo.write("odd.yml", "\"a\\e[2J\\nb\": 1\n\"a\\e[2J\\nb\": 2\n");
    assert!(site.run("check").await.stdout.contains("`a\\u{1b}[2J\\nb` is written twice"));
}

#[tokio::test]
async fn rev_reads_git_and_since_keeps_what_a_branch_changed() {
    let site = Offline::new();
    site.repo.write("old.yml", "a: [").commit();
    site.repo.git(&["checkout", "-qb", "topic"]);
    let topic = site.repo.write("old.yml", "$schema: /x.yml").resize(4);
    site.repo.git(&["checkout", "-q", "main"]);
    site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5").commit();
    site.repo.replace("services/shop/prod.yml", "provider: rds", "provider: msk");

    let ran = site.run("check --json --rev topic --since main").await;
    assert_eq!(ran.verdicts(), ["data/old.yml in-sync", "prod in-sync"]);
    assert_eq!(ran.reports()[1]["commit"], topic);
    assert_eq!(
        site.run("check --json --since topic").await.verdicts(),
        ["stage in-sync", "main rejected provider-excluded"]
    );
}

#[tokio::test]
async fn the_data_may_lie_below_the_top_of_its_repository() {
    let site = Offline::new();
    std::fs::create_dir(site.repo.path.join("inner")).unwrap();
    site.repo.git(&["mv", "data", "inner/data"]);
    site.repo.commit();
    assert_eq!(
        site.run("check --json --repo inner --rev HEAD").await.verdicts(),
        site.run("check --json --repo inner").await.verdicts()
    );
    assert_eq!(site.run("check --repo inner --rev HEAD").await.code, 0);
}

#[tokio::test]
async fn an_unreadable_file_is_reported_whatever_is_selected() {
    let site = Offline::new();
    site.repo.write("clusters/prod.yml", "a: [");
    let ran = site.run("apply --json --only machine-pools --target prod").await;
    assert_eq!((ran.verdicts(), ran.code), (vec!["data/clusters/prod.yml rejected invalid-yaml".into()], 1));
}

#[tokio::test]
async fn an_endless_name_is_refused_and_a_pasted_secret_is_not_quoted() {
    let site = Offline::new();
    site.repo.replace("aws/main.yml", "name: main", &format!("name: {}", "x".repeat(2 << 20)));
    site.repo.replace("ocm/environment.yml", "\n  path: secret/ocm\n  field: client_secret", " tulip-9");
    let expected =
        ["data/aws/main.yml rejected invalid-data", "prod rejected invalid-data", "stage rejected invalid-data"];
    assert_eq!(site.trouble("check --json").await, expected);
    assert!(!site.run("check").await.stdout.contains("tulip-9"));
}

#[tokio::test]
async fn links_submodules_and_huge_files_are_refused_by_name_and_never_read() {
    let site = Offline::new();
    let data = site.repo.path.join("data");
    symlink("clusters/prod.yml", data.join("linked.yml")).unwrap();
    symlink(site.folder.path(), data.join("outside")).unwrap();
    let inner = Repo::example(data.join("shared"), "https://127.0.0.1:1");
    inner.write("unused.yml", "a: [").commit();
    site.repo.write("huge.yml", "#".repeat(17 << 20)).write(".hidden.yml", "a: [").write("notes.md", "a: [");
    site.repo.replace("clusters/stage.yml", "/ocm/acme.yml", "/shared/data/ocm/acme.yml").commit();

    for line in ["check --json", "check --json --rev HEAD"] {
        let expected = [
            "data/huge.yml rejected invalid-data",
            "data/linked.yml rejected invalid-data",
            "stage rejected broken-ref",
            "main rejected broken-ref broken-ref",
        ];
        assert_eq!(site.trouble(line).await, expected);
        let said = site.run(line).await.stdout;
        assert!(["limit of 16 MiB", "symbolic link", "submodule"].iter().all(|cause| said.contains(cause)), "{said}");
    }
}

#[tokio::test]
async fn a_folder_and_a_file_may_trade_places() {
    let site = Offline::new();
    site.repo.write("thing.yml/inner.yml", "a: [").commit();
    site.repo.git(&["rm", "-rq", "data/thing.yml"]);
    site.repo.write("thing.yml", "a: [").commit();
    let expected = ["data/thing.yml rejected invalid-yaml", "data/thing.yml/inner.yml in-sync"];
    assert_eq!(site.run("check --json --rev HEAD --since HEAD~").await.verdicts(), expected);
}

#[tokio::test]
async fn wrong_usage_exits_2_and_names_the_cause() {
    let site = Offline::new();
    let settings = [
        ("typo", "[worker]\nslot = 3"),
        ("span", "\n\ngit.poll_interval = '0s'"),
        ("prefix", "nats.prefix = 'a.>'"),
        ("pasted", "vault.auth = 'tulip-9'"),
    ];
    for (name, text) in settings {
        std::fs::write(site.repo.path.join(name), text).unwrap();
    }
    for (line, cause) in [
        ("check --repo data", "has no data files"),
        ("check --since main --target nothing", "no target matches"),
        ("check --rev nowhere", "no revision `nowhere`"),
        ("plan --only pools", "no reconciler `pools`"),
        ("plan --target nothing*", "no target matches"),
        ("check --config absent", "absent"),
        ("check --config typo", "line 2: unknown field `slot`"),
        ("check --config span", "line 3: must be more than zero"),
        ("check --config prefix", "nats.prefix"),
        ("check --config pasted", "line 1: invalid type"),
        ("serve --repo data", "not the top folder"),
        ("serve --repo absent", "cannot open the folder absent"),
        ("serve --repo . --branch a:b", "no branch of this name"),
        ("serve --repo . --listen 127.0.0.1:99999", "cannot listen"),
        ("status --nats http://user:tulip-9@127.0.0.1:1", "must look like"),
    ] {
        let ran = site.run(line).await;
        assert!(
            ran.code == 2 && ran.stderr.contains(cause) && !ran.stderr.contains("tulip-9"),
            "{line}: {} {}",
            ran.code,
            ran.stderr
        );
    }
    assert_eq!(site.run("status --nats nats://127.0.0.1:1").await.code, 3);
}
