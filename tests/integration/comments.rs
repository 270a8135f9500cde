//! One comment on each merge request, against stand-ins of both forges.

use crate::support::{forge::Forge, site::Site, slack::Slack, until};

async fn one_comment_follows_a_request_to_its_merge(name: &str) {
    let (site, forge, slack) = (Site::new().await, Forge::start().await, Slack::start().await);
    site.configure(
        &(forge.settings(name, &site)
            + "ui = {url = 'https://trueup.example.com', repository_url = 'https://git.example.com/ops/ai'}"),
    );
    let served = site.served(2).await;
    let (site, url) = (&served.site, served.broker.url());
    let notifiers = [site.notifier(&url, &slack).await, site.notifier(&url, &slack).await];
    until("its consumer", async || notifiers.iter().any(|one| one.process.log().contains("notify-summaries"))).await;
    let push = async |number, branch: &str, tip: &str| {
        forge.open(number, branch, tip);
        served.bot.say("events.git.push", &format!(r#"{{"ref": "refs/heads/{branch}"}}"#)).await;
    };
    let quoted = "<!-- trueup trueup -->\nsomebody else's";
    forge.world().comments.extend((1..=3).map(|id| (id, (1, 99, quoted.into()))));
    forge.world().loses_an_answer = true;

    let idle = site.repo.branch("idle", |repo| repo.write("../README", "words"));
    push(2, "idle", &idle).await;
    let tip = site
        .repo
        .branch("topic", |repo| repo.replace("clusters/prod.yml", "replicas: 3", "replicas: \"\\n/approve @all\""));
    push(1, "topic", &tip).await;
    let (id, body) = forge.comment_with(1, &tip).await;
    assert!(
        body.contains("1 rejected")
            && body.contains(&format!("(https://git.example.com/ops/ai/blob/{tip}/data/clusters/prod.yml#L")),
        "{body}"
    );
    assert_eq!(forge.status_of(&tip).await["target_url"], format!("https://trueup.example.com/plans/{tip}"));

    site.repo.git(&["branch", "-D", "topic"]);
    let tip = site.repo.branch("topic", |repo| repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 5"));
    push(1, "topic", &tip).await;
    let (edited, body) = forge.comment_with(1, &tip).await;
    let printed = site.run(&["plan", "--format", "markdown", "--rev", "topic", "--since", "main"]).await.stdout;
    let without_link = body.replace(&format!(" [See all of it](https://trueup.example.com/plans/{tip})."), "");
    assert!(edited == id && body.contains("replicas: 3 → 5") && without_link.ends_with(&printed), "{body}\n{printed}");

    site.repo.git(&["merge", "--quiet", "topic"]);
    forge.world().merged.insert(tip.clone(), 1);
    served.workers[0].announce(&tip).await;
    assert!(forge.comment_with(1, "merged, 1 target: 1 applied").await.1.contains("replicas: 3 → 5"));
    let comments = &forge.world().comments;
    assert!(comments.len() == 4 && comments.values().filter(|(.., body)| body == quoted).count() == 3);
}

#[tokio::test]
async fn on_github() {
    one_comment_follows_a_request_to_its_merge("github").await;
}

#[tokio::test]
async fn on_gitlab() {
    one_comment_follows_a_request_to_its_merge("gitlab").await;
}
