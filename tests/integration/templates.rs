//! No Jinja template can take a worker's time or memory, wherever it stands.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    deploy::{SAAS, gist, plan, shop},
    resources::{map, resources, with_templates},
    secret_sync::{self, SHOP},
    support::{site::Worker, until},
};

/// One step compares two lists of 10¹² items.
const ENDLESS: &str = "{% macro f(a, b, n) %}{{ f([a] * 10, [b] * 10, n - 1) if n else a == b }}{% endmacro %}\
                       {{ f([1], [1], 12) }}";
/// One step needs 600 MB, which is less than the allocator would reserve by itself.
const LARGE: &str = "{{ 'x'.ljust(600000000)[0] }}";

fn messages(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["message"].as_str().unwrap()).collect()
}

/// The ids of the worker's live children that render templates.
fn children(worker: &Worker) -> Vec<i32> {
    let parent = format!("\nPPid:\t{}\n", worker.process.id());
    let read = |id: &i32, file| std::fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    let ids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|id| read(id, "status").contains(&parent) && read(id, "cmdline") == "trueup\0render-templates\0")
        .collect()
}

#[tokio::test]
async fn a_template_past_a_limit_is_rejected_and_the_next_one_is_rendered() {
    let (site, namespace) = resources().await;
    let swelling = "{% macro f(a, n) %}{{ f([a] * 8, n - 1) if n else a ~ '' }}{% endmacro %}{{ f(['x' * 9999], 12) }}";
    let circular = "{% set n = namespace() %}{% set n.a = n %}{{ n | tojson }}";
    let deep = format!("{{{{ {}1 }}}}", "not ".repeat(500_000));
    let templates = [ENDLESS, LARGE, swelling, circular, &deep, &map("good", "{{ 'a b' | title }}")];
    with_templates(&site, &namespace, &templates, json!({}));

    let report = plan(&site, &[]).await;
    assert_eq!(gist(&report), format!("rejected: create good; {}", ["template-error"; 5].join(", ")));
    let limits: Vec<_> = messages(&report).iter().map(|said| said.rsplit("the limit of ").next().unwrap()).collect();
    assert_eq!(limits, ["processor time", "memory", "memory", "memory", "memory"]);
}

#[tokio::test]
async fn a_parameter_has_the_same_limits() {
    let (site, _namespace) = shop().await;
    site.repo.replace(SAAS, "TOKEN_KEY: token", &format!("TOKEN_KEY: \"{{{LARGE}}}\""));
    let report = plan(&site, &[]).await;
    assert_eq!(gist(&report), "rejected: ; render-error");
    assert!(messages(&report)[0].ends_with("the limit of memory"), "{report}");
}

#[tokio::test]
async fn an_output_format_has_the_same_limits() {
    let (site, _namespace) = secret_sync::shop().await;
    secret_sync::use_erv2(&site);
    let format =
        json!({"provider": "generic-secret", "data": {"url": format!("{{{{ {}1 }}}}", "not ".repeat(500_000))}});
    site.repo.replace(SHOP, "identifier: orders", &format!("identifier: orders\n    output_format: {format}"));
    let ran = site.run(&["check"]).await;
    assert!(
        ran.stdout.contains("the template of `url` fails: it needs more than the limit of memory"),
        "{}",
        ran.stdout
    );
}

#[tokio::test]
async fn a_worker_keeps_its_children_and_outlives_a_bad_branch_and_their_death() {
    let (site, namespace) = resources().await;
    with_templates(&site, &namespace, &[&map("a", "{{ 1 }}")], json!({}));
    site.repo.commit();
    let mut served = site.served(1).await;
    let mut change = async |value: u32| {
        served.site.repo.write("../resources/0.j2", map("a", &format!("{{{{ {value} }}}}")));
        assert_eq!(served.push().await.1, json!({"applied": 1}));
        children(&served.workers[0])
    };
    let mut kept = Vec::new();
    // A child that was slow to warm up is replaced, so it may take several pushes until one stays.
    for value in 2.. {
        let now = change(value).await;
        if now.iter().any(|child| kept.contains(child)) {
            break;
        }
        assert!(value < 20, "no child is kept");
        kept = now;
    }

    for child in children(&served.workers[0]) {
        kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
    }
    let branch = served.site.repo.branch("endless", |repo| repo.write("../resources/0.j2", ENDLESS));
    served.bot.say("events.git.push", r#"{"ref": "refs/heads/endless"}"#).await;
    assert_eq!(served.bot.summary(&branch).await["counts"], json!({"rejected": 1}));
    served.site.repo.write("../resources/0.j2", map("a", "{{ 'last' }}"));
    assert_eq!(served.push().await.1, json!({"applied": 1}));

    let orphans = children(&served.workers[0]);
    served.workers[0].process.kill();
    let has_ended = |id: &i32| std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default().is_empty();
    until("the children to end", async || orphans.iter().all(has_ended)).await;
}
