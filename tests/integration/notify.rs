//! What people hear.

use serde_json::json;

use crate::support::{ocm::Fault, site::Site, slack::Slack, until};

#[tokio::test]
async fn two_notifiers_say_each_thing_once_and_a_survivor_knows_what_was_said() {
    let (mut served, slack) = (Site::new().await.served(2).await, Slack::start().await);
    let url = served.broker.url();
    let mut first = served.site.notifier(&url, &slack).await;
    until("it to take the lead", async || first.process.log().contains("reading from")).await;
    let second = served.site.notifier(&url, &slack).await;

    served.site.repo.replace("settings.yml", "msk", "rds");
    let (commit, _) = served.push().await;
    let text = slack.texts(1).await.remove(0);
    for part in
        ["`terraform-exclusions main` is rejected", "provider-excluded", "`data/services/shop/prod.yml:", &commit[..8]]
    {
        assert!(text.contains(part), "{text}");
    }
    served.command("retry").await;
    let notes = served.bot.jetstream().get_key_value("TRUEUP_NOTIFIER").await.unwrap();
    until("the note", async || notes.get("said.terraform-exclusions.main").await.unwrap().is_some()).await;
    first.process.kill();

    served.site.repo.replace("settings.yml", "rds", "msk");
    served.push().await;
    assert!(slack.texts(2).await[1].contains("`terraform-exclusions main` has recovered"));
    assert!(!(first.process.log() + &second.process.log()).contains("marker-"));
}

#[tokio::test]
async fn an_outage_of_many_targets_is_one_message_and_one_recovery() {
    let site = Site::new().await;
    site.configure("worker = {failure_grace = '2s', slots = 64}");
    site.write_fleet(0..40, 1, 1);
    site.repo.commit();
    let (mut served, slack) = (site.served(2).await, Slack::start().await);
    let _notifier = served.site.notifier(&served.broker.url(), &slack).await;

    served.site.ocm.world().faults = vec![Fault { pattern: "PATCH", status: 503, times: usize::MAX }];
    for clusters in [0..20, 20..40] {
        served.site.write_fleet(clusters.clone(), 1, 2);
        served.push().await;
        until("the transitions", async || served.bot.matching("transitions", json!({})).await.len() == clusters.end)
            .await;
        assert!(slack.texts(1).await[0].contains("*`OCM` fails*"));
    }
    served.site.ocm.world().faults.clear();
    served.command("retry").await;
    assert!(slack.texts(2).await[1].contains("*`OCM` works again*"));
    assert_eq!(served.bot.matching("transitions", json!({"transition": "ended"})).await.len(), 40);
}

#[tokio::test]
async fn a_429_is_waited_out_and_a_410_is_final() {
    let (mut served, slack) = (Site::new().await.served(1).await, Slack::start().await);
    let notifier = served.site.notifier(&served.broker.url(), &slack).await;
    slack.refusals.lock().unwrap().extend([410, 429]);
    served.site.repo.replace("settings.yml", "msk", "rds");
    served.push().await;
    until("the refusal", async || notifier.process.log().contains("for good: 410")).await;

    served.site.repo.write("bad.yml", "a: [");
    served.push().await;
    assert!(slack.texts(1).await[0].contains("data/bad.yml"));
    assert_eq!(notifier.metric_sum("trueup_notifier_dropped_total").await, 1);
    let posted = slack.posted.lock().unwrap();
    assert_eq!(posted.iter().map(|post| post.status).collect::<Vec<_>>(), [410, 429, 200]);
    assert!((posted[2].at - posted[1].at).as_secs() >= 3);
}

#[tokio::test]
async fn a_message_goes_to_its_owners_hook() {
    let (site, slack) = (Site { only: vec!["deploy-validation"], ..Site::new().await }, Slack::start().await);
    let hook = site.file("hook", &format!("{}/shop\n", slack.url));
    let route = |key| format!("[[notify.routes]]\n{key}\nwebhook_url_file = {hook:?}\n");
    site.configure(&route(
        "app = 'shop'\nslack_channel = 'shop-*'\ncluster = 'prod'\nreconciler = 'deploy-validation'",
    ));
    site.repo.replace("services/shop/saas.yml", "ref: main", "ref: absent").write("bad.yml", "a: [").commit();
    let mut served = site.served(1).await;
    served
        .bot
        .hears(
            "errors.deploy-validation",
            json!({"cluster": "prod", "owner": {"app": "shop", "slack_channel": "shop-deploys"}}),
        )
        .await;

    let _notifier = served.site.notifier(&served.broker.url(), &slack).await;
    for post in slack.accepted(2).await {
        assert_eq!(post.path == "/shop", post.body["text"].as_str().unwrap().contains("deploy-validation"), "{post:?}");
    }
}
