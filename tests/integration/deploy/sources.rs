//! Service repositories and charts, and the bounds that they are kept in.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::{SAAS, apply, config_map, gist, plan, shop, use_helm};
use crate::support::{listener::Tripwire, site::Ran};

#[tokio::test]
async fn a_ref_is_a_branch_or_any_commit_and_the_repository_is_mirrored_once() {
    let (site, _namespace) = shop().await;
    let (old, saas) = (site.service.head(), site.repo.read(SAAS));
    site.service.write("template.yml", "\u{feff}kind: Template\r\nobjects: [").commit();
    for (reference, expected) in [
        (&*old, "planned: create web; "),
        ("main", "rejected: ; render-error"),
        ("stable", "rejected: ; source-not-found"),
        (&"a".repeat(40), "rejected: ; source-not-found"),
    ] {
        site.repo.write(SAAS, saas.replace("ref: main", &format!("ref: '{reference}'")));
        assert_eq!(gist(&plan(&site, &[]).await), expected, "{reference}");
    }
    let files = walkdir::WalkDir::new(site.folder.path().join(".cache/trueup/services")).into_iter().flatten();
    assert_eq!(files.filter(|file| file.file_name() == "HEAD").count(), 1);

    std::fs::remove_dir_all(&site.service.path).unwrap();
    assert_eq!(gist(&plan(&site, &[]).await), "failed: ; unreachable");
}

#[tokio::test]
async fn a_url_that_is_not_https_or_ssh_is_never_given_to_git() {
    let (site, _namespace) = shop().await;
    let (saas, wire, touched) = (site.repo.read(SAAS), Tripwire::new(), site.folder.path().join("touched"));
    let touch = format!("touch {}", touched.display());
    for url in [
        wire.url().replace("https", "http"),
        wire.url().replace("https", "git"),
        site.service.url(),
        format!("--upload-pack={touch}"),
        format!("ext::{touch}"),
    ] {
        site.repo.write(SAAS, saas.replace("https://127.0.0.1:1/acme/shop", &format!("'{url}/x'")));
        assert_eq!(gist(&plan(&site, &[]).await), "rejected: ; invalid-data", "{url}");
    }
    assert!(!wire.was_dialled() && !touched.exists());
}

#[tokio::test]
async fn links_are_not_followed_and_aliases_cannot_blow_up() {
    let (site, _namespace) = shop().await;
    site.repo.replace(SAAS, "path: /template.yml", "path: /manifests\n  provider: directory");
    site.service
        .write("manifests/deep/map.yml", format!("---\n# nothing\n--- # one\n{}\n---\n", config_map("deep", json!({}))))
        .commit();
    assert_eq!(gist(&plan(&site, &[]).await), "planned: create deep; ");

    site.service
        .write("manifests/big.yml", format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(100_000)))
        .commit();
    assert!(plan(&site, &[]).await["findings"][0]["message"].as_str().unwrap().contains("limit of 64 MiB"));

    symlink(
        site.file("outside.yml", &config_map("outside", json!({})).to_string()),
        site.service.path.join("manifests/link.yml"),
    )
    .unwrap();
    site.service.commit();
    assert!(
        plan(&site, &[]).await["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains("`manifests/link.yml`, which is a symbolic link")
    );
}

#[tokio::test]
async fn a_chart_may_depend_on_its_own_repository_and_reach_nothing_outside() {
    let (site, _namespace) = shop().await;
    let (saas, wire) = (site.repo.read(SAAS), Tripwire::new());
    site.service.write("common/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0}");
    site.service.write("common/templates/map.yaml", config_map("common", json!({})).to_string());
    site.service.write("chart/values.schema.json", json!({"$ref": wire.url().replace("https", "http")}).to_string());
    site.also_configure("restrict.hosts = ['127.0.0.1']");
    for (repository, expected) in [
        ("file://../common".into(), "planned: create common, create from-chart; "),
        ("file://../../common".into(), "rejected: ; render-error"),
        (format!("file://{}/common", site.service.path.display()), "rejected: ; render-error"),
        (wire.url().replace("https", "http"), "rejected: ; render-error"),
        (wire.url().replace("127.0.0.1", "localhost"), "rejected: ; not-allowed"),
    ] {
        site.repo.write(SAAS, &saas);
        use_helm(&site, json!({"dependencies": [{"name": "common", "version": "1.0.0", "repository": repository}]}));
        assert_eq!(gist(&plan(&site, &[]).await), expected, "{repository}");
    }
    assert!(!wire.was_dialled());
}

#[tokio::test]
async fn helm_gets_none_of_our_environment_and_cannot_print_without_end() {
    let (site, _namespace) = shop().await;
    use_helm(&site, json!({}));
    let seen = site.folder.path().join("seen");
    let helm = site.file("helm", &format!("#!/bin/sh\nenv > {}\nyes\n", seen.display()));
    std::fs::set_permissions(helm, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = site.command(&["plan"]);
    command
        .env("PATH", format!("{}:{}", site.folder.path().display(), std::env::var("PATH").unwrap()))
        .env("KUBECONFIG", "marker-config");

    assert!(Ran::of(command).await.stdout.contains("helm printed more than the limit of 16 MiB"));
    let seen = std::fs::read_to_string(seen).unwrap();
    let home = seen.lines().find_map(|line| line.strip_prefix("HOME=")).unwrap();
    assert!(!seen.contains("marker-") && !std::path::Path::new(home).exists(), "{seen}");
}

#[tokio::test]
async fn a_chart_is_refused_whenever_the_clock_reaches_an_object() {
    let (mut site, _namespace) = shop().await;
    site.only = vec!["deploy"];
    use_helm(&site, json!({}));
    let stamped =
        |stamp: &str| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  k: {stamp}\n");
    let year = r#"{{ now | date "2006" | quote }}"#;
    site.service.write("chart/values.yaml", json!({"year": year}).to_string());
    site.service.write("chart/templates/NOTES.txt", year);
    site.service.write("chart/templates/_year.tpl", format!(r#"{{{{ define "year" }}}}{year}{{{{ end }}}}"#));
    for stamp in [year, r#"{{ include "year" . }}"#, "{{ tpl .Values.year . }}", "'{{ now.Month }}'"] {
        site.service.write("chart/templates/a.yaml", stamped(stamp)).commit();
        assert_eq!(apply(&site, &[]).await, "rejected: ; render-error", "{stamp}");
    }

    let unrendered = r#"{{ cat .Values.year "now" .Values.now | quote }}"#;
    site.service.write("chart/templates/a.yaml", stamped(unrendered)).commit();
    assert_eq!(apply(&site, &[]).await, "applied: create a, create from-chart; ");

    site.service.write("part/Chart.yaml", "{apiVersion: v2, name: part, version: 1.0.0}");
    site.service.write("part/templates/b.yaml", stamped(year).replace("name: a", "name: b"));
    let mut pack = std::process::Command::new("helm");
    pack.args(["package", "part", "--destination", "chart/charts"]).current_dir(&site.service.path);
    assert!(pack.output().unwrap().status.success());
    site.service.commit();
    let message = plan(&site, &[]).await["findings"][0]["message"].to_string();
    assert!(message.contains("ConfigMap/b differs between two renderings, so the chart reads the clock"), "{message}");
}

#[tokio::test]
async fn a_chart_that_fills_memory_is_refused() {
    let (site, _namespace) = shop().await;
    use_helm(&site, json!({}));
    site.service.write("chart/templates/big.yaml", r#"# {{ repeat 600000000 "x" | len }}"#).commit();
    let report = plan(&site, &[]).await;
    assert_eq!(gist(&report), "rejected: ; render-error");
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("memory"), "{report}");
}
