//! Reports for people: actions like a diff, findings like a compiler's. Colour is dropped where it is not wanted.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    io::Write,
};

use anstyle::{AnsiColor, Style};
use anyhow::Result;

use super::{
    app::{App, Health, Place},
    progress::Arrival,
    trouble::Trouble,
};
use crate::{
    bus::{Pause, since},
    model::{Action, Blame, Difference, Finding, PlannedWaves, Release, Report, Severity, Status, Verb},
    waves::{Rollout, listed},
};

const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const BLUE: Style = AnsiColor::Blue.on_default();

/// Prints to standard output, and ignores errors. A reader that has gone away, as `head` does, must not stop an apply
/// halfway.
pub fn print(text: &str) {
    anstream::stdout().write_all(text.as_bytes()).ok();
}

pub fn error(error: &anyhow::Error) {
    let mut causes: Vec<String> = error.chain().map(ToString::to_string).collect();
    // Some libraries repeat their source in their own message.
    causes.dedup_by(|cause, outer| outer.contains(cause.as_str()));
    writeln!(anstream::stderr(), "{}: {}", paint(RED.bold(), "error"), Escaped(&causes.join(": "))).ok();
}

pub fn json_line(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)? + "\n")
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Text from outside, which must not move the cursor or fake a line.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inert = |char: char| if char.is_control() { char.escape_default().collect() } else { String::from(char) };
        f.pad(&self.0.chars().map(inert).collect::<String>())
    }
}

pub fn status_style(status: Status) -> Style {
    match status {
        Status::InSync | Status::Applied => GREEN,
        Status::Planned | Status::Waiting | Status::Held => YELLOW,
        Status::Rejected | Status::Failed => RED,
        Status::Skipped => DIM,
    }
}

pub fn report(report: &Report) -> String {
    let title = paint(BOLD, Escaped(&report.target.to_string()));
    let remark =
        if report.shadowed && report.status == Status::Planned { paint(DIM, " (shadowed)") } else { String::new() };
    format!("{title}: {}{remark}\n{}\n", paint(status_style(report.status), report.status), details(report))
}

/// The actions and findings, indented.
pub fn details(report: &Report) -> String {
    let actions = report.actions.iter().flat_map(|one| action(one, report.dry_run));
    let omitted = report.omitted.map(|count| paint(DIM, format!("and {count} more")));
    actions.chain(report.findings.iter().flat_map(finding)).chain(omitted).map(|line| format!("  {line}\n")).collect()
}

/// Lists what runs in the target, indented.
pub fn running(report: &Report) -> String {
    let mut lines = Vec::new();
    if report.written_by.is_none() {
        lines.extend(report.facts.releases.iter().filter_map(deployed_release));
    }
    lines.extend(report.facts.images.iter().map(|image| format!("runs the image {image}")));
    lines.iter().map(|line| format!("  {}\n", paint(DIM, Escaped(line)))).collect()
}

fn deployed_release(release: &Release) -> Option<String> {
    let entry = &release.entry;
    let commit = release.deployed.as_ref()?.short();
    if release.healthy {
        Some(format!("runs {entry} at {commit}, healthy"))
    } else if release.failing {
        Some(format!("{entry} at {commit} is failing"))
    } else {
        Some(format!("{entry} at {commit} is rolling out"))
    }
}

pub fn findings(all: &[Finding]) -> String {
    all.iter().flat_map(finding).map(|line| line + "\n").collect()
}

pub fn tally(statuses: &[Status], is_check: bool) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    for status in statuses {
        *counts.entry(*status).or_default() += 1;
    }
    let parts: Vec<String> =
        counts.into_iter().map(|(status, count)| paint(status_style(status), format!("{count} {status}"))).collect();
    let caveat = if is_check { " (data only; nothing live was read)" } else { "" };
    match statuses.len() {
        0 => "No targets.\n".into(),
        total => format!("{}: {}{caveat}\n", targets(total), parts.join(", ")),
    }
}

pub fn age(age: std::time::Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

pub fn targets(count: usize) -> String {
    if count == 1 { "1 target".into() } else { format!("{count} targets") }
}

pub fn pauses(pauses: &[Pause]) -> String {
    let line = |pause: &Pause| {
        format!(
            "{}\n  {} {}\n",
            paint(YELLOW, Escaped(&format!("{}: {pause}", pause.selection.described()))),
            paint(BLUE, "to end it:"),
            Escaped(&pause.resume_command())
        )
    };
    pauses.iter().filter(|pause| pause.is_lasting()).map(line).collect()
}

/// Renders a table with one line for each app, environment and cluster.
pub fn apps(apps: &[App<'_>]) -> String {
    let mut rows = Vec::new();
    for app in apps {
        rows.extend(app.places.iter().map(|place| (place_columns(app.name, place), place_state(place))));
    }
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, (["APP", "ENVIRONMENT", "CLUSTER", "RUNS"].map(String::from), "STATE".to_owned()));
    let widths = [0, 1, 2, 3].map(|column| rows.iter().map(|(row, _)| row[column].chars().count()).max().unwrap_or(0));
    let mut table = String::new();
    for (columns, state) in &rows {
        for (cell, width) in columns.iter().zip(widths) {
            table += &format!("{:width$}  ", Escaped(cell));
        }
        table += &format!("{state}\n");
    }
    table + "\n"
}

fn place_columns(app: &str, place: &Place<'_>) -> [String; 4] {
    let commits = Vec::from_iter(place.runs.keys().map(|commit| commit.short()));
    let runs = if commits.is_empty() { "-".into() } else { listed(&commits) };
    [app.into(), place.environment.unwrap_or("-").into(), place.cluster.unwrap_or("-").into(), runs]
}

/// Gives the health of a place, its first hold, and the first thing that comes next.
fn place_state(place: &Place<'_>) -> String {
    let style = match place.health {
        Health::Failing | Health::Rejected | Health::Unknown => RED,
        Health::NeedsApproval | Health::RollingOut | Health::Waiting => YELLOW,
        Health::Healthy | Health::InSync => GREEN,
        Health::Removed => DIM,
    };
    let mut state = paint(style, place.health);
    for (label, all) in [("", &place.holds), ("next: ", &place.next)] {
        if let Some(first) = all.first() {
            state += &format!("; {label}{}", Escaped(first));
        }
        if all.len() > 1 {
            state += &format!(" (and {} more)", all.len() - 1);
        }
    }
    state
}

/// Renders the cause once, then the other targets that it affects, and what began it.
pub fn trouble(trouble: &Trouble<'_>) -> String {
    let Some((first, others)) = trouble.reports.split_first() else { return String::new() };
    let mut text = report(first).trim_end().to_owned() + "\n";
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().map(|report| report.target.to_string()));
        text += &labelled("also affects:", &listed(&names));
    }
    if let Some(began) = trouble.since {
        text += &labelled("since:", &format!("{began:.0}, {} ago", age(since(began))));
    }
    if let Some(blamed) = trouble.blame {
        text += &blame(blamed);
    }
    text + "\n"
}

pub fn blame(Blame { changes, undo }: &Blame) -> String {
    let mut text: String = changes.iter().map(|change| labelled("began with:", &change.to_string())).collect();
    if let Some(undo) = undo {
        text += &labelled("to undo it:", undo);
    }
    text
}

/// What came of a commit in one target, where its last report no longer tells.
pub fn arrival(arrival: &Arrival<'_>) -> String {
    let verdict = arrival.verdict.to_string();
    let outcome = match arrival.why() {
        Some(why) if why.starts_with(&verdict) => why.into(),
        Some(why) => format!("{verdict}: {why}"),
        None => verdict,
    };
    let sequels: String =
        arrival.sequels().iter().map(|(words, change)| labelled(words, &change.to_string())).collect();
    format!("{}: {}\n{sequels}", paint(BOLD, Escaped(&arrival.report.target.to_string())), Escaped(&outcome))
}

fn labelled(label: &str, words: &str) -> String {
    format!("  {} {}\n", paint(BLUE, label), Escaped(words))
}

pub fn planned_waves(all: &[PlannedWaves]) -> String {
    let of_app = |PlannedWaves { app, bake, waves }: &PlannedWaves| {
        let line = |(number, wave): (usize, &Vec<String>)| format!("  wave {number}: {}\n", Escaped(&listed(wave)));
        let lines: String = (1..).zip(waves).map(line).collect();
        let title = format!("The pods of {} are replaced in {} waves", Escaped(app), waves.len());
        format!("{}, each after the last has been healthy for {bake}:\n{lines}\n", paint(BOLD, title))
    };
    all.iter().map(of_app).collect()
}

/// Where one change has got to, and what can be done about it.
pub fn rollout(rollout: &Rollout) -> String {
    let is_halted = rollout.halt.is_some();
    let style = if is_halted { RED } else { YELLOW };
    let mut text = paint(style, Escaped(&format!("{}: {}", rollout.owner.app, rollout.summary()))) + "\n";
    let unreached = rollout.unreached();
    if !unreached.is_empty() {
        text += &labelled(if is_halted { "spared:" } else { "waiting:" }, &listed(&unreached));
    }
    for (purpose, command) in rollout.commands() {
        text += &labelled(purpose, &command);
    }
    text
}

fn action(action: &Action, dry_run: bool) -> Vec<String> {
    let (sign, style) = match action.verb {
        Verb::Create => ('+', GREEN),
        Verb::Update => ('~', YELLOW),
        Verb::Replace => ('±', RED),
        Verb::Delete => ('-', RED),
    };
    let remark = if dry_run || action.done { "" } else { " (not done)" };
    let title = paint(style, format!("{sign} {}{remark}", Escaped(&action.to_string())));
    [title].into_iter().chain(action.diff.iter().map(difference)).collect()
}

fn difference(Difference { field, old, new }: &Difference) -> String {
    let field = Escaped(field);
    match (old.as_deref().map(Escaped), new.as_deref().map(Escaped)) {
        (Some(old), Some(new)) if old.0 == new.0 => format!("    ~ {field}: {new}"),
        (Some(old), Some(new)) => format!("    ~ {field}: {} → {}", paint(RED, old), paint(GREEN, new)),
        (None, Some(new)) => paint(GREEN, format!("    + {field}: {new}")),
        (Some(old), None) => paint(RED, format!("    - {field}: {old}")),
        (None, None) => format!("    ~ {field}"),
    }
}

fn finding(finding: &Finding) -> Vec<String> {
    let (word, style) = match finding.severity {
        Severity::Error => ("error", RED),
        Severity::Warning => ("warning", YELLOW),
        Severity::Info => ("info", BLUE),
    };
    let remark = if finding.in_base { paint(DIM, " (already in the base)") } else { String::new() };
    let title = format!(
        "{}{remark}: {}",
        paint(style.bold(), format!("{word}[{}]", Escaped(&finding.code))),
        Escaped(&finding.message)
    );
    let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
    let place = finding.file.as_deref().map(|file| format!("  {} {}{line}", paint(BLUE, "-->"), Escaped(file)));
    let help = finding.help.as_deref().map(|help| format!("  {} {}", paint(BLUE, "help:"), Escaped(help)));
    [Some(title), place, help].into_iter().flatten().collect()
}
