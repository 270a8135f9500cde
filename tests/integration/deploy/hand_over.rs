//! Moving one saas file from qontract-reconcile to trueup, and back.

use serde_json::json;

use super::{SAAS, apply, config_map, publish, writes::deploying};
use crate::support::site::Site;

const RULES: &str = "../.trueup/adoption.toml";
const EARLY: &str = "services/shop/early.yml";

fn write_rules(site: &Site, saas_files: &[&str]) {
    let rule = |name| format!("[[adoption]]\nsaas_file = '{name}'\nmode = 'take-over'\n");
    site.repo.write(RULES, format!("enabled = ['deploy']\n{}", String::from_iter(saas_files.iter().map(rule))));
}

fn disable(site: &Site, file: &str) {
    site.repo.replace(file, "    ref: ", "    disable: true\n    ref: ");
}

/// The saas file `early` publishes from the namespace `stage`, and the example's subscribes with `commit`.
fn make_chain(site: &Site, stage: &str, commit: &str) {
    let file =
        json!({"$schema": "/openshift/namespace-1.yml", "name": stage, "cluster": {"$ref": "/clusters/prod.yml"}});
    let early =
        site.repo.read(SAAS).replace("name: web\n\n", "name: early\n\n").replace("shop/prod.yml", "shop/stage.yml");
    site.repo.write("services/shop/stage.yml", file.to_string());
    site.repo.write(EARLY, early + "    promotion: {publish: [staged]}\n");
    site.repo.replace(SAAS, "ref: main", &format!("ref: {commit}\n    promotion: {{subscribe: [staged]}}"));
}

#[tokio::test]
async fn a_review_rejects_half_a_hand_over() {
    let site = Site::new().await;
    make_chain(&site, "stage", &site.service.head());
    write_rules(&site, &[]);
    site.repo.commit();
    for (named, disabled, fault) in [
        (&["web", "early"][..], &[SAAS, EARLY][..], None),
        (&["web", "early"], &[], None),
        (&["web"], &[SAAS], Some("neither tool can judge the other's promotions")),
        (&["early"], &[EARLY], Some("neither tool can judge the other's promotions")),
        (&["web"], &[SAAS, EARLY], Some("switched off for `deploy prod/stage/early`, and trueup would not apply it")),
    ] {
        site.repo.git(&["reset", "-q", "--hard"]);
        write_rules(&site, named);
        disabled.iter().for_each(|file| disable(&site, file));
        let ran = site.run(&["check", "--since", "main"]).await;
        assert_eq!(ran.code, i32::from(fault.is_some()), "{named:?} {disabled:?}: {}", ran.stdout);
        assert!(ran.stdout.contains(fault.unwrap_or_default()), "{}", ran.stdout);
    }
    site.repo.commit();
    write_rules(&site, &["web", "early"]);
    let said = site.run(&["check", "--since", "main"]).await.stdout;
    assert!(said.contains("hand-over-broken") && said.contains("disabled before its rule came"), "{said}");
}

#[tokio::test]
async fn a_saas_file_moves_by_itself_and_its_record_opens_no_gate_after_a_hand_back() {
    let (site, prod, _registry) = deploying().await;
    let (stage, commit) = (prod.kube.namespace().await, publish(&site, json!([config_map("a", json!({"k": "1"}))])));
    make_chain(&site, &stage.name, &commit);
    let [in_stage, in_prod] = [&stage, &prod].map(|namespace| format!("prod/{}", namespace.name));
    write_rules(&site, &["web", "early"]);
    assert_eq!(apply(&site, &["--target", &in_stage]).await, "planned: create a; ");
    let kept_by_peer = site.repo.read(EARLY);
    disable(&site, EARLY);
    disable(&site, SAAS);
    for expected in ["applied: create a; ", "in-sync: ; "] {
        assert_eq!(apply(&site, &["--target", &in_stage]).await, expected);
    }

    site.repo.write(EARLY, &kept_by_peer);
    assert_eq!(apply(&site, &["--target", &in_prod]).await, "waiting: ; gate-unknown");
    let marks = json!({"metadata": {"annotations": {"qontract.update": "2999-01-01T00:00:00"}}});
    stage.patch("configmaps/a?fieldManager=kubectl-client-side-apply", marks).await;
    disable(&site, EARLY);
    let newer = publish(&site, json!([config_map("a", json!({"k": "2"}))]));
    assert_eq!(apply(&site, &["--target", &in_stage]).await, "applied: update a; ");
    let record = stage.get("configmaps/trueup-deploy-early").await.unwrap()["data"]["record"].to_string();
    assert!(record.contains(&newer) && !record.contains(&commit), "{record}");
    assert_eq!(apply(&site, &["--target", &in_prod]).await, "waiting: ; not-promoted");
}
