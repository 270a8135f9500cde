//! `trueup ui` in a real browser. `SCREENSHOTS=FOLDER` keeps a picture of each view.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    browser::Browser,
    http,
    shop::{SAAS, Shop},
    site::Site,
    until,
};

#[tokio::test]
async fn every_view_answers_its_question_on_a_desk_and_on_a_phone() {
    let mut shop = Shop::start(&["deploy", "machine-pools", "secret-sync", "namespaces"]).await;
    let stage = shop.add_stage().await;
    shop.served.site.also_configure("ui.repository_url = 'https://git.example.com/ops/app-interface'\n");
    let bad = shop.push("bad", &[]).await;
    until("the rollout to fail", async || {
        stage.run_pods().await;
        !shop.served.bot.matching("errors.deploy", json!({})).await.is_empty()
    })
    .await;
    shop.served.site.write_fleet(0..3, 2, 3);
    shop.served.push().await;
    shop.served.command("pause --target stage --reason migration").await;
    shop.served.site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 8").replace(
        "clusters/prod.yml",
        "replicas: 3",
        "replicas: 5",
    );
    let (pushed, _) = shop.served.push().await;
    let planned = shop.served.site.repo.branch("shrink", |repo| {
        shop.served.site.write_fleet(0..3, 1, 4);
        repo.replace(SAAS, "imagePatterns: [images", "imagePatterns: [other")
    });
    shop.served.bot.say("events.git.push", r#"{"ref": "refs/heads/shrink"}"#).await;
    shop.served.bot.summary(&planned).await;

    let (page, browser) = (shop.served.site.page(&shop.served.broker.url()).await, Browser::start().await);
    let views = [
        (
            "overview",
            "/".into(),
            vec!["1 target needs attention", "CrashLoopBackOff", "trueup resume --target 'stage'", "runs deploy"],
        ),
        ("targets", "/targets?status=held&cluster=stage".into(), vec!["1 found", "migration"]),
        (
            "target",
            format!("/target?reconciler=deploy&name=prod/{}/web", stage.name),
            vec!["data/services/shop/saas.yml:1", "--previous", "trueup rollback", "Service commit"],
        ),
        ("push", format!("/commits/{pushed:.8}"), vec!["1 of 2 done", "held"]),
        ("release", format!("/commits/{bad}"), vec!["of a service", "rejected"]),
        ("app", "/apps/shop".into(), vec!["failing", "Next:", "It began with service commit"]),
        ("apps", "/apps".into(), vec!["shop", "failing"]),
        ("plans", "/plans".into(), vec!["shrink"]),
        ("search", "/targets?q=SHRINK".into(), vec!["0 found", "shrink"]),
        ("filter", "/targets?cluster=Sta+&q=pools+stage".into(), vec!["1 found", "paused"]),
        ("commit", format!("/targets?q={bad:.8}"), vec!["of a service", "Where it has not gone"]),
        ("plan", format!("/plans/{planned}"), vec!["in 3 targets alike", "delete MachinePool/p1", "image-not-allowed"]),
        ("adoption", "/adoption".into(), vec!["cut over"]),
    ];
    for (width, scheme) in [(1280, "light"), (375, "dark")] {
        browser.become_device(width, scheme).await;
        for (name, path, words) in &views {
            browser.open(&format!("{}{path}", page.url)).await;
            for text in words {
                browser.shows(text).await;
            }
            assert_eq!(
                browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await,
                true,
                "{name} is too wide"
            );
            let text = browser.evaluate("document.body.innerText").await.to_string();
            assert!(!text.contains('`') && !text.contains("refs/heads"), "{name}: {text}");
            if let Some(folder) = std::env::var_os("SCREENSHOTS") {
                browser.screenshot(&std::path::Path::new(&folder).join(format!("{name}-{scheme}.png"))).await;
            }
        }
    }
    assert_eq!(browser.errors().await, Vec::<String>::new());
}

#[tokio::test]
async fn it_follows_the_broker_works_by_keyboard_and_runs_no_text() {
    let mut served = Site::new().await.served(1).await;
    let (page, browser) = (served.site.page(&served.broker.url()).await, Browser::start().await);
    browser.open(&page.url).await;
    browser.shows("Nothing needs attention").await;
    let hostile = "\"><img src=x onerror=alert(1)>";
    served
        .site
        .repo
        .replace("clusters/prod.yml", "replicas: 3", &format!("replicas: '{hostile}'"))
        .write(&format!("{hostile}.yml"), "\t:");
    served.push().await;
    browser.shows("2 targets need attention").await;

    browser.press("\t\t\t\t\t\t\t\tonerror\n").await;
    browser.shows("2 found").await;
    browser.evaluate("document.querySelector('tbody a').focus()").await;
    browser.press("\n").await;
    browser.shows("History of data/\"><img").await;
    assert_eq!((browser.evaluate("document.images.length").await, browser.errors().await), (json!(0), Vec::new()));

    let status = async |host: &str| http().get(&page.url).header("host", host).send().await.unwrap().status().as_u16();
    assert_eq!((status("localhost:1").await, status("elsewhere.example.com").await), (200, 421));
    drop(served.broker);
    browser.shows("The broker cannot be reached").await;
}

#[tokio::test]
async fn it_is_never_silently_stale_and_disturbs_neither_focus_nor_forms() {
    let mut served = Site::new().await.served(1).await;
    let (page, browser) = (served.site.page(&served.broker.url()).await, Browser::start().await);
    browser.open(&format!("{}/targets?cluster=prod", page.url)).await;
    browser.evaluate("document.querySelector('#filters [name=app]').focus()").await;
    browser.press("sh").await;
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: many");
    let commit = served.push().await.0;
    until("the failure", async || browser.evaluate("!!document.querySelector('tbody .rejected')").await == true).await;
    assert_eq!(browser.evaluate("document.activeElement.value").await, "sh");
    browser.press("\n").await;
    browser.shows("0 found").await;
    browser.back().await;
    browser.shows("1 found").await;
    until("the form", async || browser.evaluate("document.querySelector('[name=app]').value").await == "").await;

    served.command("pause --target stage --reason one").await;
    browser.open(&page.url).await;
    browser.shows("resume --target 'stage'").await;
    browser.evaluate("document.querySelector('[aria-label*=resume]').focus()").await;
    served.command("pause --target prod --reason two").await;
    served.command("resume --target stage").await;
    browser.shows("on-call resumed stage").await;
    assert_eq!(browser.evaluate("document.activeElement.tagName").await, "BODY");

    served.workers[0].process.signal(Signal::TERM);
    browser.shows("Nothing below is being checked").await;
    browser.open(&format!("{}/commits/{commit}", page.url)).await;
    let shows_banner = async || browser.evaluate("!document.getElementById('lost').hidden").await == true;
    page.process.freeze();
    browser.shows("does not answer. What you see is from").await;
    page.process.signal(Signal::CONT);
    until("the banner to go", async || !shows_banner().await).await;
    browser.become_device(375, "light").await;
    browser.evaluate("(document.body.style.minHeight = '300vh', scrollTo(0, 900))").await;
    drop(served.broker);
    browser.shows("The broker cannot be reached. What you see is from").await;
    browser.shows("0 of 1 done").await;
    assert_eq!(browser.evaluate("document.getElementById('lost').getBoundingClientRect().top").await, 0);
}

#[tokio::test]
async fn held_deletions_are_right_below_the_headline_on_a_phone_until_they_are_approved() {
    let site = Site::new().await;
    site.write_fleet(0..30, 3, 3);
    site.repo.commit();
    let mut served = site.served(1).await;
    served.site.write_fleet(0..30, 1, 3);
    served.push().await;
    let (page, browser) = (served.site.page(&served.broker.url()).await, Browser::start().await);
    browser.become_device(375, "light").await;
    browser.open(&page.url).await;
    browser.shows("would remove 60:").await;
    browser.shows("and 10 more").await;
    assert_eq!(browser.evaluate("document.querySelector('.card').getBoundingClientRect().top < 300").await, true);
    assert_eq!(served.command("approve HEAD").await.code, 0);
    browser.shows("Nothing needs attention").await;
}
