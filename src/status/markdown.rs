//! A review as a comment for a merge request. All text from outside stands in code, where it cannot mention, link or
//! give a quick action.

use anstream::adapter::strip_str;

use super::{
    links,
    text::{self, Inert},
};
use crate::{
    config::Ui,
    model::{Code, Commit, Finding, Group, PlannedWaves, Review, Severity, Verb, clipped},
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
    /// `page` is the path of the whole on the status page.
    pub fn text(&self, page: Option<String>) -> String {
        let groups = &self.review.groups;
        let mut comment = format!("### trueup: {}\n", self.verdict);
        if let Some(commit) = self.commit {
            let link = page
                .and_then(|path| links::page(self.ui, &path))
                .map(|url| format!(" [See all of it]({url})."))
                .unwrap_or_default();
            comment += &format!("\nFor commit {commit}.{link}\n");
        }
        let of_access = groups.iter().flat_map(|group| &group.report.findings).filter(|it| is_change_of_access(it));
        comment += &section("Access", of_access.map(|finding| span(&finding.message)));
        let deletions = groups.iter().flat_map(|group| {
            let destructive =
                group.report.actions.iter().filter(|action| matches!(action.verb, Verb::Delete | Verb::Replace));
            destructive.map(move |action| format!("{} in {}", span(&action.to_string()), whom(group)))
        });
        comment += &section("Deletions", deletions);
        comment += &section("Waves", self.review.waves.iter().flat_map(waves));
        comment += &section("Left behind", self.review.left_behind.iter().map(|finding| self.finding(finding)));
        comment += &section("Not judged", self.review.unreviewed.iter().map(|finding| self.finding(finding)));
        let mut findings: Vec<_> =
            groups.iter().flat_map(|group| group.report.findings.iter().map(move |finding| (group, finding))).collect();
        findings.retain(|(_, finding)| !is_change_of_access(finding));
        findings.sort_by_key(|(_, finding)| {
            (finding.in_base, finding.severity != Severity::Error, finding.severity == Severity::Info)
        });
        comment += &section(
            "Findings",
            findings.into_iter().map(|(group, finding)| format!("{}: {}", whom(group), self.finding(finding))),
        );

        let mut left_out = self.review.omitted;
        for block in groups.iter().filter(|group| !group.report.actions.is_empty()).map(folded) {
            if comment.len() + block.len() <= MAX_BYTES { comment += &block } else { left_out += 1 }
        }
        if left_out > 0 {
            comment += &format!("\nDiffs that did not fit: {left_out}. `trueup plan` shows them.\n");
        }
        comment
    }

    fn finding(&self, finding: &Finding) -> String {
        let place = finding
            .file
            .as_ref()
            .map(|file| format!(" in {}", span(&format!("{file}:{}", finding.line.unwrap_or(1)))))
            .unwrap_or_default();
        let link =
            links::source(self.ui, self.commit, finding).map(|url| format!(" ([open]({url}))")).unwrap_or_default();
        let help = finding.help.as_ref().map(|help| format!(". Help: {}", span(help))).unwrap_or_default();
        let remark = if finding.in_base { " (already in the base)" } else { "" };
        let severity = format!("{:?}", finding.severity).to_lowercase();
        format!("**{severity}**{remark} {}{place}{link}{help}", span(&format!("{}: {}", finding.code, finding.message)))
    }
}

/// Each gets a quarter of the room at most.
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
    match (text.is_empty(), left_out) {
        (true, 0) => text,
        (_, 0) => format!("\n#### {title}\n\n{text}"),
        _ => format!("\n#### {title}\n\n{text}- and {left_out} more\n"),
    }
}

fn waves(PlannedWaves { app, bake, waves }: &PlannedWaves) -> impl Iterator<Item = String> {
    let line = move |(number, wave): (usize, &Vec<String>)| {
        let after = if number > 1 { format!(", after {bake} of health") } else { String::new() };
        format!("{}, wave {number}{after}: {}", span(app), span(&listed(wave)))
    };
    (1..).zip(waves).map(line)
}

fn is_change_of_access(finding: &Finding) -> bool {
    Code::ACCESS_GRANTED.is_of(finding) || Code::ACCESS_REVOKED.is_of(finding)
}

fn whom(group: &Group) -> String {
    let others = if group.count > 1 { format!(" and {} more", group.count - 1) } else { String::new() };
    span(&group.report.target.to_string()) + &others
}

fn backticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|char| char != '`').map(str::len).max().unwrap_or(0).max(least - 1) + 1)
}

fn span(text: &str) -> String {
    let text = clipped(Inert(text).to_string(), 600);
    format!("{0} {text} {0}", backticks(&text, 1))
}

fn folded(Group { report, count, targets }: &Group) -> String {
    let names = targets.iter().take(MAX_LISTED).map(|target| format!("# {}\n", Inert(&target.to_string())));
    let more = (*count > MAX_LISTED).then(|| format!("# and {} more\n", count - MAX_LISTED));
    // A forge colours the lines of a diff by their first character.
    let coloured = |line: &str| match line.trim_start().split_once(' ') {
        Some((sign @ ("+" | "-"), rest)) => format!("{sign}{}{rest}\n", " ".repeat(line.len() - rest.len() - 1)),
        _ => format!("{line}\n"),
    };
    let actions =
        strip_str(&text::details(&crate::model::Report { findings: Vec::new(), ..report.clone() })).to_string();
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
