//! A change that replaces pods in several namespaces, against real controllers.

use serde_json::{Value, json};

use crate::{
    messages::assert_valid,
    support::{
        eventually,
        fleet::{Fleet, SAAS, SECRET_PATH, WRONG, site},
        registry::Registry,
        repo::SERVICE_URL,
        site::Served,
        slack::Slack,
        until,
    },
};

struct Scene {
    served: Served,
    fleet: Fleet,
    _registry: Registry,
}

impl Scene {
    async fn start(settings: &str) -> Self {
        let (site, fleet, _registry) = site(settings).await;
        let scene = Self { served: site.served(2).await, fleet, _registry };
        scene.comes_to_rest().await;
        scene
    }

    async fn status(&self) -> String {
        self.served.command("status --all").await.stdout
    }

    async fn comes_to_say(&self, words: &str) -> String {
        eventually(words, async || Some(self.status().await).filter(|said| said.contains(words))).await
    }

    async fn comes_to_rest(&self) {
        until("all to be healthy", async || {
            let said = self.status().await;
            said.matches(", healthy").count() == 4 && !said.contains("till: ") && self.fleet.is_healthy().await
        })
        .await;
    }

    async fn push_parameter(&mut self, value: &str) -> String {
        Fleet::set_parameter(&self.served.site, value);
        self.served.push().await.0
    }

    async fn push_code(&self, value: &str) -> String {
        let commit = Fleet::release(&self.served.site, value);
        let push = json!({"ref": "refs/heads/till", "repository": SERVICE_URL});
        self.served.bot.say("events.git.push", &push.to_string()).await;
        commit
    }

    async fn list_as_hotfix(&mut self, commit: &str) {
        let code = json!([{"name": "till", "url": SERVICE_URL, "hotfixVersions": [commit]}]);
        let app = json!({"$schema": "/app-sre/app-1.yml", "name": "till", "codeComponents": code});
        self.served.site.repo.write("services/till/app.yml", app.to_string());
        self.served.push().await;
    }

    async fn rotate(&self, value: &str) {
        self.served.site.vault.write(SECRET_PATH, Fleet::secret(value)).await;
        self.served
            .bot
            .say("events.vault.changed", &json!({"path": format!("secret/{SECRET_PATH}")}).to_string())
            .await;
    }

    /// Waits until the three namespaces of production are held.
    async fn comes_to_halt(&self) -> String {
        until("the halt", async || {
            let said = self.status().await;
            // The test's output is shown only if it fails.
            println!("{said}");
            said.matches("[wave-halted]").count() == 3
        })
        .await;
        self.status().await
    }

    fn home(&self, position: usize) -> String {
        format!("prod/{}", self.fleet.namespaces[position].name)
    }

    async fn news(&mut self) -> Vec<(String, Value)> {
        let heard = self.served.bot.matching("waves.till", json!({})).await;
        heard.iter().for_each(|one| assert_valid("wave-event", &one.event));
        heard
            .iter()
            .map(|one| (one.data()["turn"].as_str().unwrap().into(), one.data()["namespaces"].clone()))
            .collect()
    }
}

#[tokio::test]
async fn a_good_change_goes_from_stage_to_one_and_then_to_the_rest_as_its_plan_says() {
    let mut scene = Scene::start("bake = '1s'").await;
    let [stage, first, second, third] = [0, 1, 2, 3].map(|position| scene.home(position));
    Fleet::set_parameter(&scene.served.site, "1");
    let waves = format!("  wave 1: {stage}\n  wave 2: {first}\n  wave 3: {second}, {third}\n");
    let plan = scene.served.site.run(&["plan", "--since", "HEAD"]).await.stdout;
    assert!(plan.contains(&waves), "{plan}");

    let commit = scene.served.push().await.0;
    let waited = scene.served.command(&format!("wait {commit}")).await;
    assert_eq!((waited.code, scene.fleet.has("parameter").await.join(" ")), (0, "1 1 1 1".into()), "{}", waited.stdout);
    assert!(scene.fleet.is_healthy().await);
    scene.served.bot.hears("waves.till", json!({"turn": "ended"})).await;
    let waves = [json!([stage]), json!([first]), json!([second, third])].map(|names| ("wave".to_owned(), names));
    assert_eq!(scene.news().await[..3], waves);
}

#[tokio::test]
async fn a_bad_parameter_stops_in_stage_and_production_is_kept_in_order_until_a_fix_comes() {
    let mut scene = Scene::start("bake = '1s'").await;
    let slack = Slack::start().await;
    let _notifier = scene.served.site.notifier(&scene.served.broker.url(), &slack).await;
    let commit = scene.push_parameter(WRONG).await;
    let said = scene.comes_to_halt().await;
    assert!(said.contains(&format!("it has failed in {}", scene.home(0))), "{said}");
    assert_eq!(scene.served.command(&format!("wait {commit}")).await.code, 1);
    let alert = slack.texts(1).await.remove(0);
    assert!(
        [&scene.home(0), &scene.home(3), "trueup rollback --app till"].iter().all(|words| alert.contains(words)),
        "{alert}"
    );
    let page = scene.served.site.page(&scene.served.broker.url()).await;
    until("the page", async || page.json("/apps/till").await["rollouts"][0]["is_halted"] == true).await;

    scene.fleet.namespaces[2].delete("deployments/till").await;
    until("the repair", async || scene.fleet.namespaces[2].get("deployments/till").await.is_some()).await;
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "wrong 0 0 0");

    scene.push_parameter("also-wrong").await;
    until("a second halt", async || scene.news().await.iter().filter(|(turn, _)| turn == "halted").count() == 2).await;
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "also-wrong 0 0 0");
    scene.push_parameter("2").await;
    scene.fleet.comes_to_have("parameter", "2 2 2 2").await;
    scene.comes_to_rest().await;
}

#[tokio::test]
async fn a_wrong_secret_is_undone_where_it_has_gone_until_a_newer_version_comes() {
    let scene = Scene::start("bake = '1s'").await;
    scene.rotate(WRONG).await;
    scene.comes_to_halt().await;
    scene.fleet.namespaces[1].delete("secrets/db").await;
    scene.fleet.comes_to_have("secret", "wrong 0 0 0").await;

    let undone = scene.served.command("rollback --app till --reason test").await;
    assert!(undone.code == 0 && undone.stdout.matches("back to version 1 of").count() == 1, "{}", undone.stdout);
    assert_eq!(scene.fleet.has("secret").await.join(" "), "0 0 0 0");
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "0 0 0 0");
    until("stage to recover", async || scene.fleet.is_healthy().await).await;
    assert_eq!(scene.status().await.matches("[wave-halted]").count(), 3);

    scene.rotate("3").await;
    scene.fleet.comes_to_have("secret", "3 3 3 3").await;
    scene.comes_to_rest().await;
    assert!(!scene.status().await.contains("rolled back"));
    assert!(!String::from_utf8_lossy(&scene.served.broker.stored_bytes()).contains("marker-"));

    assert_eq!(scene.served.command("rollback --app till --reason test").await.code, 0);
    assert_eq!(scene.fleet.has("secret").await.join(" "), "0 0 0 0");
}

#[tokio::test]
async fn a_change_is_rolled_back_although_the_attempt_to_mend_it_was_refused() {
    let mut scene = Scene::start("bake = '1s'").await;
    Fleet::set_resource(&scene.served.site, WRONG);
    scene.served.push().await;
    scene.comes_to_halt().await;
    scene.served.site.repo.replace("../resources/till.yml", r#""value":"wrong""#, r#""no key":"1""#);
    scene.served.push().await;
    scene.comes_to_say("[invalid-object]").await;

    let undone = scene.served.command("rollback --app till --reason test").await;
    assert_eq!(undone.code, 0, "{}", undone.stdout);
    assert_eq!(scene.fleet.has("resource").await.join(" "), "0 0 0 0");

    Fleet::set_resource(&scene.served.site, "1");
    scene.served.push().await;
    scene.fleet.comes_to_have("resource", "1 1 1 1").await;
}

#[tokio::test]
async fn a_fix_behind_a_rollback_is_held_and_not_failed_and_goes_out_after_the_release() {
    let scene = Scene::start("bake = '1s'").await;
    scene.push_code(WRONG).await;
    scene.comes_to_halt().await;
    assert_eq!(scene.served.command("rollback --app till --reason test").await.code, 0);
    for (position, is_rolled_back) in [(0, true), (1, false)] {
        let said = scene.served.command(&format!("status --target {}", scene.home(position))).await.stdout;
        assert_eq!(said.contains("to end it: trueup rollback --release"), is_rolled_back, "{said}");
    }

    let fix = scene.push_code("1").await;
    let release = format!("rollback --release {}/till", scene.home(0));
    scene.comes_to_say(&format!("to let it start there: trueup {release}")).await;
    let held = scene.served.command(&format!("wait {fix}")).await;
    assert!(held.code == 4 && !held.stdout.contains("has failed"), "{}", held.stdout);

    assert_eq!(scene.served.command(&release).await.code, 0);
    let waited = scene.served.command(&format!("wait {fix}")).await;
    assert_eq!((waited.code, scene.fleet.has("code").await.join(" ")), (0, "1 1 1 1".into()), "{}", waited.stdout);
}

#[tokio::test]
async fn a_halt_rolls_a_template_or_a_commit_back_by_itself_if_the_settings_say_so() {
    let mut scene = Scene::start("bake = '1s'\nroll_back = true").await;
    Fleet::set_resource(&scene.served.site, WRONG);
    scene.served.push().await;
    scene.comes_to_say("rolled back by trueup").await;
    scene.fleet.comes_to_have("resource", "0 0 0 0").await;
    Fleet::set_resource(&scene.served.site, "1");
    scene.served.push().await;
    scene.fleet.comes_to_have("resource", "1 1 1 1").await;
    scene.comes_to_rest().await;

    scene.push_code(WRONG).await;
    scene.comes_to_halt().await;
    scene.fleet.comes_to_have("code", "0 0 0 0").await;
}

#[tokio::test]
async fn a_fix_that_meets_a_rollback_is_not_undone_and_slack_names_the_release() {
    let mut scene = Scene::start("bake = '1s'\nroll_back = true").await;
    let slack = Slack::start().await;
    let _notifier = scene.served.site.notifier(&scene.served.broker.url(), &slack).await;
    // With stage paused, the bad commit fails in production, and is rolled back only there.
    scene.served.command(&format!("pause --target {} --reason test", scene.home(0))).await;
    scene.push_code(WRONG).await;
    scene.comes_to_say("rolled back by trueup").await;
    scene.fleet.comes_to_have("code", "0 0 0 0").await;
    scene.served.command("resume --all").await;

    scene.push_code("2").await;
    let halt = async || slack.texts(0).await.into_iter().find(|text| text.contains("is halted, because prod/"));
    let alert = eventually("the alert", halt).await;
    let release = format!("rollback --release {}/till", scene.home(1));
    assert!(alert.contains(&format!("To let it start there: `trueup {release}`")), "{alert}");
    assert_eq!(scene.fleet.has("code").await.join(" "), "2 0 0 0");

    scene.served.command(&release).await;
    scene.fleet.comes_to_have("code", "2 2 2 2").await;
    scene.comes_to_rest().await;
    assert!(!scene.status().await.contains("rolled back"));
    assert_valid("activity-event", &scene.served.bot.hears("activity.halt", json!({})).await.event);
}

#[tokio::test]
async fn neither_a_hotfix_nor_a_change_to_one_namespace_waits_and_proceed_lets_the_rest_through() {
    let mut scene = Scene::start("bake = '1h'").await;
    let (repo, only_last) = (&scene.served.site.repo, r#"3.yml"},"parameters":{"MODE":"own"}"#);
    repo.replace(SAAS, r#"3.yml"}"#, only_last);
    scene.served.push().await;
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "0 0 0 own");
    assert!(scene.news().await.is_empty());

    scene.rotate("1").await;
    until("production to wait", async || scene.status().await.matches("[wave-waiting]").count() == 3).await;
    scene.fleet.comes_to_have("secret", "1 0 0 0").await;
    assert_eq!(scene.served.command("proceed --app till").await.code, 2);
    assert_eq!(scene.served.command("proceed --app till --reason revoked").await.code, 0);
    scene.fleet.comes_to_have("secret", "1 1 1 1").await;
    scene.served.bot.hears("activity.proceed", json!({"by": "on-call", "reason": "revoked"})).await;
    scene.comes_to_rest().await;

    let fix = scene.push_code("fix").await;
    scene.comes_to_say("[wave-waiting]").await;
    scene.list_as_hotfix(&fix).await;
    scene.fleet.comes_to_have("code", "fix fix fix fix").await;
}

#[tokio::test]
async fn a_paused_namespace_holds_up_nobody_and_a_team_has_its_own_bake_or_no_waves() {
    let mut scene = Scene::start("bake = '1s'").await;
    scene.served.site.repo.write("../.trueup/waves.toml", "\u{feff}[apps.till]\r\nbake = '1h'\r\n");
    scene.served.command(&format!("pause --target {} --reason test", scene.home(0))).await;
    scene.push_parameter("1").await;
    scene.fleet.comes_to_have("parameter", "0 1 0 0").await;
    scene.comes_to_say(&format!("({}) has been healthy for 1h", scene.home(1))).await;

    scene.served.site.repo.write("../.trueup/waves.toml", "[apps.till]\nenabled = false\n");
    scene.served.push().await;
    scene.fleet.comes_to_have("parameter", "0 1 1 1").await;
    scene.served.site.repo.write("../.trueup/waves.toml", "[apps.till]\nbaek = '1h'\n");
    assert!(scene.served.site.run(&["check"]).await.stdout.contains(".trueup/waves.toml:2"));
}

#[tokio::test]
async fn a_lost_broker_does_not_let_a_halted_change_through() {
    let mut scene = Scene::start("bake = '1s'").await;
    scene.rotate(WRONG).await;
    scene.comes_to_halt().await;
    scene.served.workers[0].process.kill();
    scene.served.broker.lose_data();
    scene.served.broker.restart().await;
    scene.comes_to_halt().await;
    assert_eq!(scene.fleet.has("secret").await.join(" "), "wrong 0 0 0");
}

#[tokio::test]
async fn an_outage_of_their_cluster_does_not_put_production_before_stage() {
    let mut scene = Scene::start("bake = '1h'").await;
    scene.rotate("1").await;
    scene.fleet.comes_to_have("secret", "1 0 0 0").await;
    until("production to wait", async || scene.status().await.matches("[wave-waiting]").count() == 3).await;
    scene.served.bot.hears("waves.till", json!({"turn": "wave"})).await;

    let kube = scene.fleet.namespaces[0].kube.clone();
    kube.stop().await;
    let state = scene.served.bot.jetstream().get_key_value("TRUEUP_STATE").await.unwrap();
    until("the waves to give up on the cluster", async || {
        let waves: Value = serde_json::from_slice(&state.get("waves.till").await.unwrap().unwrap()).unwrap();
        let Some(members) = waves["rollouts"][0]["members"].as_array() else { return true };
        let let_in = members.iter().filter(|member| !member["wave"].is_null());
        assert_eq!(let_in.count(), 1, "{waves}");
        false
    })
    .await;

    kube.restart().await;
    until("the waves to begin again", async || scene.news().await.len() > 2).await;
    assert_eq!(scene.news().await[2], ("wave".into(), json!([scene.home(0)])));
    assert_eq!(scene.fleet.has("secret").await.join(" "), "1 0 0 0");
}

#[tokio::test]
async fn apply_keeps_the_order_and_stops_at_a_failure() {
    let (site, fleet, _registry) = site("bake = '1s'").await;
    site.run(&["apply"]).await;
    let first = site.run(&["apply"]).await;
    assert_eq!(first.code, 0, "{}", first.stdout);
    until("the first deploy", async || fleet.is_healthy().await).await;
    Fleet::set_parameter(&site, WRONG);
    site.repo.commit();
    let ran = site.run(&["apply"]).await;
    assert!(ran.code == 1 && ran.stdout.matches("[wave-halted]").count() == 3, "{}", ran.stdout);
    assert_eq!(site.run(&["apply"]).await.stdout.matches("[wave-halted]").count(), 3, "a retry gets no further");
    assert_eq!(fleet.has("parameter").await.join(" "), "wrong 0 0 0");

    Fleet::set_parameter(&site, "1");
    site.repo.commit();
    assert_eq!(site.run(&["apply"]).await.code, 0);
    assert_eq!(fleet.has("parameter").await.join(" "), "1 1 1 1");
    until("its health", async || fleet.is_healthy().await).await;
    site.vault.write(SECRET_PATH, Fleet::secret(WRONG)).await;
    assert_eq!(site.run(&["apply"]).await.code, 1);
    assert_eq!(fleet.has("secret").await.join(" "), "wrong 0 0 0");
}

#[tokio::test]
async fn a_rollback_undoes_only_the_change_that_has_failed_and_only_once() {
    let mut scene = Scene::start("bake = '1h'").await;
    scene.push_parameter("1").await;
    scene.comes_to_say("[wave-waiting]").await;
    scene.served.command("proceed --app till --reason test").await;
    scene.fleet.comes_to_have("parameter", "1 1 1 1").await;
    scene.comes_to_rest().await;

    scene.push_parameter("2").await;
    scene.fleet.comes_to_have("parameter", "2 1 1 1").await;
    let page = scene.served.site.page(&scene.served.broker.url()).await;
    until("stage to bake", async || page.json("/apps/till").await.to_string().contains("healthy_since")).await;
    scene.rotate(WRONG).await;
    let said = scene.comes_to_halt().await;
    assert!(!said.contains("of the data is halted"), "{said}");
    assert_eq!(scene.served.command("rollback --app till --reason test").await.code, 0);
    assert_eq!(scene.fleet.has("secret").await.join(" "), "0 0 0 0");
    assert_eq!(scene.served.command("rollback --app till --reason again").await.code, 1);
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "2 1 1 1");
}

#[tokio::test]
async fn a_hotfix_does_not_take_a_halted_parameter_along() {
    let mut scene = Scene::start("bake = '1s'").await;
    scene.push_parameter(WRONG).await;
    scene.comes_to_halt().await;
    let fix = Fleet::release(&scene.served.site, "fix");
    scene.list_as_hotfix(&fix).await;
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "wrong 0 0 0");

    scene.push_parameter("0").await;
    scene.fleet.comes_to_have("code", "fix fix fix fix").await;
    assert_eq!(scene.fleet.has("parameter").await.join(" "), "0 0 0 0");
}

#[tokio::test]
async fn pods_that_crash_after_a_rotation_blame_that_and_not_their_release() {
    let scene = Scene::start("enabled = false").await;
    scene.rotate(WRONG).await;
    let said = scene.comes_to_say(&format!("began with: version 2 of secret/{SECRET_PATH} in Vault")).await;
    assert!(said.contains("--only secret-sync --reason TEXT") && !said.contains("service commit"), "{said}");
    let release = scene.served.site.service.head();
    assert_eq!(scene.served.command(&format!("wait {release} --target {}", scene.home(0))).await.code, 0);
}
