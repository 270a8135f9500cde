//! `docs/tutorial.md`, command by command, in the shell that it describes.

use regex::Regex;

use crate::support::{sandbox::Sandbox, site::Ran};

#[tokio::test]
async fn every_command_of_the_tutorial_prints_what_the_page_shows() {
    let (sandbox, page) = (Sandbox::start().await, include_str!("../../docs/tutorial.md"));
    let blocks = page.split("```console\n").skip(1).map(|block| block.split("```").next().unwrap());
    let steps: Vec<String> = blocks
        .flat_map(|block| format!("\n{block}").split("\n$ ").skip(1).map(String::from).collect::<Vec<_>>())
        .collect();
    assert!(steps.len() > 10);
    for step in steps {
        let end = if step.lines().next().unwrap().contains("<<'EOF'") {
            step.find("\nEOF").unwrap() + 4
        } else {
            step.find('\n').unwrap_or(step.len())
        };
        let (command, shown) = step.split_at(end);
        let mut shell = sandbox.shell();
        shell.args(["-c", command]);
        let ran = Ran::of(shell).await;
        // `…` stands for what differs from run to run.
        let lines = shown
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(|line| regex::escape(line.trim()).replace('…', ".*"));
        let pattern = Regex::new(&format!("(?s){}", lines.collect::<Vec<_>>().join(".*"))).unwrap();
        let is_quiet_success = !shown.trim().is_empty() || ran.code == 0;
        assert!(is_quiet_success && pattern.is_match(&ran.stdout), "$ {command}\n{}{}", ran.stdout, ran.stderr);
    }
}
