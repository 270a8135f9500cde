//! A review as a comment for a merge request. All text from outside stands in code, where it cannot mention, link or
//! give a quick action.

use anstream::adapter::strip_str;

use super::{
    links,
    text::{self, Escaped},
};
use crate::{
    config::Ui,
    model::{Code, Commit, Finding, Group, PlannedWaves, Report, Review, Severity, Verb, clipped},
    waves::listed,
};

/// GitHub takes 65,536 characters.
const MAX_BYTES: usize = 60_000;
const MAX_LISTED: usize = 30;

pub struct Comment<'a> {
    /// The first line. It holds no text from outside.
    pub verdict: String,
    pub commit: Option<&'a Commit>,
    pub review: &'a Review,
    pub ui: &'a Ui,
}

impl Comment<'_> {
    /// Renders the comment. `page` is the path at which the status page shows the whole review.
    pub fn text(&self, page: Option<String>) -> String {
        let groups = &self.review.groups;
        let mut comment = format!("### trueup: {}\n", self.verdict);
        if let Some(commit) = self.commit {
            comment += &format!("\nFor commit {commit}.");
            if let Some(url) = page.and_then(|path| links::page(self.ui, &path)) {
                comment += &format!(" [See all of it]({url}).");
            }
            comment += "\n";
        }
        let of_access = groups.iter().flat_map(|group| &group.report.findings).filter(|it| is_change_of_access(it));
        comment += &section("Access", of_access.map(|finding| code_span(&finding.message)));
        comment += &section("Deletions", groups.iter().flat_map(deletions));
        comment += &section("Waves", self.review.waves.iter().flat_map(waves));
        comment += &section("Left behind", self.review.left_behind.iter().map(|finding| self.finding(finding)));
        comment += &section("Not judged", self.review.unreviewed.iter().map(|finding| self.finding(finding)));
        comment += &section("Findings", self.other_findings());

        let mut left_out = self.review.omitted;
        for block in groups.iter().filter(|group| !group.report.actions.is_empty()).map(folded_diff) {
            if comment.len() + block.len() <= MAX_BYTES {
                comment += &block;
            } else {
                left_out += 1;
            }
        }
        if left_out > 0 {
            comment += &format!("\nDiffs that did not fit: {left_out}. `trueup plan` shows them.\n");
        }
        comment
    }

    /// Lists the findings that no other section has. Those that the change brings come first, by severity.
    fn other_findings(&self) -> impl Iterator<Item = String> {
        let mut findings = Vec::new();
        for group in &self.review.groups {
            let own = group.report.findings.iter().filter(|finding| !is_change_of_access(finding));
            findings.extend(own.map(|finding| (group, finding)));
        }
        findings.sort_by_key(|(_, finding)| {
            (finding.in_base, finding.severity != Severity::Error, finding.severity == Severity::Info)
        });
        findings.into_iter().map(|(group, finding)| format!("{}: {}", targets_of(group), self.finding(finding)))
    }

    fn finding(&self, finding: &Finding) -> String {
        let severity = format!("{:?}", finding.severity).to_lowercase();
        let remark = if finding.in_base { " (already in the base)" } else { "" };
        let message = code_span(&format!("{}: {}", finding.code, finding.message));
        let mut text = format!("**{severity}**{remark} {message}");
        if let Some(file) = &finding.file {
            text += &format!(" in {}", code_span(&format!("{file}:{}", finding.line.unwrap_or(1))));
        }
        if let Some(url) = links::source(self.ui, self.commit, finding) {
            text += &format!(" ([open]({url}))");
        }
        if let Some(help) = &finding.help {
            text += &format!(". Help: {}", code_span(help));
        }
        text
    }
}

/// Renders a list under a heading, or nothing if it is empty. A section gets at most a quarter of the room.
fn section(title: &str, items: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    let mut left_out = 0;
    for (number, item) in items.enumerate() {
        if number < MAX_LISTED && text.len() + item.len() < MAX_BYTES / 4 {
            text += &format!("- {item}\n")
        } else {
            left_out += 1
        }
    }
    if left_out > 0 {
        text += &format!("- and {left_out} more\n");
    }
    if text.is_empty() { text } else { format!("\n#### {title}\n\n{text}") }
}

fn deletions(group: &Group) -> impl Iterator<Item = String> {
    let destructive = group.report.actions.iter().filter(|action| matches!(action.verb, Verb::Delete | Verb::Replace));
    destructive.map(|action| format!("{} in {}", code_span(&action.to_string()), targets_of(group)))
}

fn waves(PlannedWaves { app, bake, waves }: &PlannedWaves) -> impl Iterator<Item = String> {
    let line = move |(number, wave): (usize, &Vec<String>)| {
        let after = if number > 1 { format!(", after {bake} of health") } else { String::new() };
        format!("{}, wave {number}{after}: {}", code_span(app), code_span(&listed(wave)))
    };
    (1..).zip(waves).map(line)
}

fn is_change_of_access(finding: &Finding) -> bool {
    Code::ACCESS_GRANTED.is_of(finding) || Code::ACCESS_REVOKED.is_of(finding)
}

fn targets_of(group: &Group) -> String {
    let others = if group.count > 1 { format!(" and {} more", group.count - 1) } else { String::new() };
    code_span(&group.report.target.to_string()) + &others
}

/// Returns a run of at least `least` backticks that is longer than any in `text`, so that `text` cannot close it.
fn backticks(text: &str, least: usize) -> String {
    let longest_run = text.split(|char| char != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest_run + 1))
}

fn code_span(text: &str) -> String {
    let text = clipped(Escaped(text).to_string(), 600);
    format!("{0} {text} {0}", backticks(&text, 1))
}

fn folded_diff(Group { report, count, targets }: &Group) -> String {
    let names = targets.iter().take(MAX_LISTED).map(|target| format!("# {}\n", Escaped(&target.to_string())));
    let more = (*count > MAX_LISTED).then(|| format!("# and {} more\n", count - MAX_LISTED));
    // A forge colours the lines of a diff by their first character.
    let coloured = |line: &str| match line.trim_start().split_once(' ') {
        Some((sign @ ("+" | "-"), rest)) => format!("{sign}{}{rest}\n", " ".repeat(line.len() - rest.len() - 1)),
        _ => format!("{line}\n"),
    };
    let without_findings = Report { findings: Vec::new(), ..report.clone() };
    let actions = strip_str(&text::details(&without_findings)).to_string();
    let diff: String = names.chain(more).chain(actions.lines().map(coloured)).collect();
    let fence = backticks(&diff, 3);
    let changes = report.actions.len();
    let title = format!(
        "{}, {}: {changes} {}",
        report.target.reconciler,
        text::targets(*count),
        if changes == 1 { "change" } else { "changes" }
    );
    format!("\n<details><summary>{title}</summary>\n\n{fence}diff\n{diff}{fence}\n\n</details>\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::{Action, Code, Difference, Report, Target},
        testing::seeded,
    };

    #[test]
    fn no_text_from_the_data_gets_out_of_its_code() {
        let hostile = proptest::collection::vec(
            prop::sample::select(vec!["`", "```", "\n", "\r", " ", "/approve", "@all", "</details>", "\u{1b}["]),
            0..12,
        );
        proptest!(seeded(256), |(parts in hostile)| {
            let text = parts.concat();
            let action = Action::new(Verb::Delete, &text, &text, vec![Difference::new(&text, Some(text.clone()), None)]);
            let report = Report::new(Target::new("r", &text), None, true, vec![action], vec![Code::INVALID_DATA.finding(&text).help(&text)]);
            let review = Review::of(vec![report], Vec::new());
            let ui = Ui::default();
            let comment = Comment { verdict: String::new(), commit: None, review: &review, ui: &ui }.text(None);
            prop_assert!(!comment.contains('\r') && comment.lines().all(|line| !line.starts_with('/')));
            let mut is_in_code = false;
            for event in pulldown_cmark::Parser::new(&comment) {
                match event {
                    pulldown_cmark::Event::Start(pulldown_cmark::Tag::CodeBlock(_)) => is_in_code = true,
                    pulldown_cmark::Event::End(pulldown_cmark::TagEnd::CodeBlock) => is_in_code = false,
                    pulldown_cmark::Event::Text(plain) | pulldown_cmark::Event::Html(plain) => prop_assert!(is_in_code || !plain.contains("@all") && !plain.contains("/approve")),
                    _ => {}
                }
            }
        });
    }

    #[test]
    fn equal_diffs_are_shown_once_and_a_huge_plan_is_cut_between_blocks() {
        let report = |number: usize, name: &str| {
            Report::new(
                Target::new("r", &number.to_string()),
                None,
                true,
                vec![Action::new(Verb::Create, "K", name, Vec::new())],
                Vec::new(),
            )
        };
        let text = |reports| {
            Comment {
                verdict: String::new(),
                commit: None,
                review: &Review::of(reports, Vec::new()),
                ui: &Ui::default(),
            }
            .text(None)
        };
        assert_eq!(text((0..500).map(|number| report(number, "same")).collect()).matches("K/same").count(), 1);
        let huge = text((0..5000).map(|number| report(number, &number.to_string())).collect());
        assert!(
            huge.len() < 65_536
                && huge.contains("did not fit")
                && huge.matches("<details>").count() == huge.matches("</details>").count()
        );
    }
}
