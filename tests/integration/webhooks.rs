//! What the webhook routes take, pass over and refuse.

use serde_json::json;

use crate::support::{
    nats::Broker,
    site::{Served, Site, WEBHOOK_SECRET, signature},
    until,
};

const PUSH: &str = r#"{"ref": "refs/heads/main"}"#;

#[tokio::test]
async fn only_an_authentic_push_to_a_branch_of_ours_is_stored() {
    let Served { workers, site, broker: _broker, .. } = Site::new().await.served(1).await;
    let push = |fields: serde_json::Value| fields.to_string();
    let (main, ours) = ("refs/heads/main", site.repo.url());
    for (event, body, secret, expected) in [
        ("push", PUSH.into(), "wrong", 401),
        ("ping", "{\"zen\": 1}".into(), WEBHOOK_SECRET, 200),
        ("push", "[]".into(), WEBHOOK_SECRET, 400),
        ("push", push(json!({"ref": "refs/tags/main"})), WEBHOOK_SECRET, 200),
        ("push", push(json!({"ref": "refs/heads/a:b"})), WEBHOOK_SECRET, 200),
        ("push", push(json!({"ref": main, "after": "0".repeat(40)})), WEBHOOK_SECRET, 200),
        ("push", push(json!({"ref": main, "repository": {"clone_url": format!("{ours}-old")}})), WEBHOOK_SECRET, 200),
        ("push", push(json!({"ref": main, "repository": {"clone_url": format!("{ours}.git/")}})), WEBHOOK_SECRET, 202),
        ("push", push(json!({"ref": main, "after": "--all > *", "commits": "x".repeat(3 << 20)})), WEBHOOK_SECRET, 202),
    ] {
        assert_eq!(workers[0].github(event, &body, secret).await.0, expected, "{event} {body:.90}");
    }
    assert_eq!(workers[0].post("github", &[("X-GitHub-Event", "push")], PUSH).await.0, 401);
    let oversized = workers[0].post("github", &[], &"x".repeat(26 << 20)).await;
    assert_eq!(oversized, (413, "the body is larger than the limit of 25 MiB\n".into()));
}

#[tokio::test]
async fn a_form_from_github_and_a_token_from_gitlab_both_announce_a_push() {
    let Served { workers, site, broker: _broker, .. } = Site::new().await.served(1).await;
    let form = "payload=%7B%22ref%22%3A+%22refs%2Fheads%2Fmain%22%7D";
    let signed = signature(form, WEBHOOK_SECRET);
    let github = [
        ("X-GitHub-Event", "push"),
        ("X-Hub-Signature-256", &signed),
        ("Content-Type", "application/x-www-form-urlencoded"),
    ];
    let gitlab = |event, token| [("X-Gitlab-Event", event), ("X-Gitlab-Token", token)];

    assert_eq!(workers[0].post("gitlab", &gitlab("Push Hook", "wrong"), PUSH).await.0, 401);
    assert_eq!(workers[0].post("gitlab", &gitlab("Tag Push Hook", WEBHOOK_SECRET), PUSH).await.0, 200);
    for (replicas, forge, headers, body) in
        [(4, "github", &github[..], form), (5, "gitlab", &gitlab("Push Hook", WEBHOOK_SECRET), PUSH)]
    {
        site.repo.resize(replicas);
        assert_eq!(workers[0].post(forge, headers, body).await.0, 202);
        until("the resize", async || site.ocm.replicas() == replicas).await;
    }
}

#[tokio::test]
async fn two_secrets_overlap_during_a_rotation_and_none_refuses_all() {
    let (site, broker) = (Site::new().await, Broker::start("").await);
    let rotating = site
        .spawn(|command| command.env("NATS_URL", broker.url()).env("TRUEUP_WEBHOOK_SECRET_PREVIOUS", "old\n"))
        .ready()
        .await;
    for (secret, expected) in [(WEBHOOK_SECRET, 202), ("old", 202), ("older", 401)] {
        assert_eq!(rotating.github("push", PUSH, secret).await.0, expected);
    }

    let unset =
        site.spawn(|command| command.env("NATS_URL", broker.url()).env("TRUEUP_WEBHOOK_SECRET", "")).ready().await;
    assert_eq!(unset.github("push", PUSH, "").await.0, 403);
    assert_eq!(unset.post("gitlab", &[("X-Gitlab-Event", "Push Hook"), ("X-Gitlab-Token", "")], PUSH).await.0, 403);
}
