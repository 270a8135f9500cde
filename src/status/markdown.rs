//! Reports as a comment for a merge request. All text from outside stands in code blocks, where it cannot mention, link
//! or give a quick action.

use anstream::adapter::strip_str;

use super::text;
use crate::model::Report;

/// GitHub takes 65,536 characters.
const MAX_BYTES: usize = 60_000;
const MAX_REPORT_JSON_BYTES: usize = 20_000;

pub fn comment(tally: &str, mut reports: Vec<Report>) -> String {
    let mut comment = format!("### trueup: {}", strip_str(tally));
    // What the branch has broken comes first, and so is the last to be cut.
    reports.sort_by_key(|report| {
        (!report.findings.iter().any(|finding| finding.is_error() && !finding.in_base), !report.status.is_error())
    });
    let mut left_out = 0;
    for report in reports {
        match block(&report.shortened(MAX_REPORT_JSON_BYTES)) {
            block if comment.len() + block.len() <= MAX_BYTES => comment += &block,
            _ => left_out += 1,
        }
    }
    if left_out > 0 {
        comment +=
            &format!("\nReports that did not fit: {left_out}. Run the same command without `--format` to see them.\n");
    }
    comment
}

fn block(report: &Report) -> String {
    let text = strip_str(&text::report(report)).to_string();
    // A forge colours the lines of a diff by their first character.
    let coloured = |line: &str| match line.trim_start().split_once(' ') {
        Some((sign @ ("+" | "-"), rest)) => format!("{sign}{}{rest}\n", " ".repeat(line.len() - rest.len() - 1)),
        _ => format!("{line}\n"),
    };
    let fence = "`".repeat(text.split(|char| char != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("\n{fence}diff\n{}{fence}\n", text.trim_end().lines().map(coloured).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Code, Target, Verb};

    #[test]
    fn text_cannot_leave_its_block_and_errors_survive_the_cut() {
        let report = |name: &str, findings| {
            Report::new(
                Target::new("r", name),
                None,
                true,
                vec![Action::new(Verb::Create, "Thing", name, Vec::new())],
                findings,
            )
        };
        let mut reports = vec![report("quiet", Vec::new()); 5000];
        reports.push(report("loud", vec![Code::INVALID_DATA.finding("\n````\n/merge @all")]));
        let comment = comment("5001 targets\n", reports);

        let expected = "### trueup: 5001 targets\n\n`````diff\nr loud: rejected\n+   create Thing/loud\n  error[invalid-data]: \\n````\\n/merge @all\n`````\n";
        assert!(comment.starts_with(expected), "{comment:.300}");
        assert!(comment.len() < 65_536 && comment.contains("did not fit"));
    }
}
