//! The words of a Slack message. All text from outside stands escaped in code spans, where it cannot mention or link.

use crate::{
    bus::{Cause, since},
    model::{Activity, ActivityKind, Report, Status, Transition},
    status::links,
    waves::listed,
};

/// Slack asks for messages of less than 4,000 characters.
const MAX_BYTES: usize = 3300;
const MAX_SPAN_BYTES: usize = 500;
const MAX_ENTRIES: usize = 20;
const MAX_CAUSES: usize = 3;

pub fn trouble(cause: &Cause, transitions: &[&Transition]) -> String {
    let first = &transitions[0].report;
    let title = match (cause, transitions.len()) {
        (Cause::Outage { service, .. }, 1) => format!("*{} fails* for {}", code(service), name(first)),
        (Cause::Outage { service, .. }, count) => format!("*{} fails* for {count} targets so far", code(service)),
        (Cause::Fault { .. }, _) if first.has_failed_rollout() => failed_rollout(transitions),
        (Cause::Fault { .. }, 1) => format!("*{} is {}*", name(first), status(first)),
        (Cause::Fault { .. }, count) => format!("*{count} targets are {}*", status(first)),
    };
    if first.status == Status::Held {
        let deletions: Vec<_> = transitions
            .iter()
            .flat_map(|Transition { report, .. }| report.pending_deletions().map(move |action| (report, action)))
            .collect();
        if !deletions.is_empty() {
            let lines = deletions
                .iter()
                .map(|(report, action)| format!("\n• {} in {}", code(&action.to_string()), name(report)));
            return listing(format!(":red_circle: {title}{}\nThese would go:", details(first)), lines, deletions.len());
        }
    }
    let entry = |Transition { report, .. }: &&Transition| match transitions.len() {
        1 => details(report),
        _ => format!("\n• {}{}", name(report), details(report)),
    };
    // The targets of an outage, or of one held commit, all say the same.
    let detailed =
        if matches!(cause, Cause::Outage { .. }) || first.status == Status::Held { 1 } else { transitions.len() };
    let names = transitions[detailed..].iter().map(|transition| format!("\n• {}", name(&transition.report)));
    listing(format!(":red_circle: {title}"), transitions[..detailed].iter().map(entry).chain(names), transitions.len())
}

/// Tells of the targets that one change has broken: what broke, the change, the command that undoes it, and the other
/// targets.
pub fn broken(transitions: &[&Transition]) -> String {
    let mut transitions = transitions.to_vec();
    // A file that cannot be read is the cause of what the others say.
    transitions.sort_by_key(|Transition { report, .. }| (!report.target.is_catalog(), !report.has_failed_rollout()));
    let Transition { report: first, blame, .. } = transitions[0];
    let title = if first.has_failed_rollout() {
        failed_rollout(&transitions)
    } else if transitions.len() == 1 {
        format!("*{} is rejected*", name(first))
    } else {
        format!("*{} targets are rejected*, among them {}", transitions.len(), name(first))
    };
    let mut text = format!(":red_circle: {title}{}", causes(first));
    for change in blame.changes.iter().take(2) {
        text += &format!("\nIt began with {}", code(&change.to_string()));
    }
    if let Some(undo) = &blame.undo {
        text += &format!("\nTo undo it: {}", code(undo));
    }
    let others = &transitions[1..];
    if others.is_empty() {
        return text;
    }
    let entry = |Transition { report, blame: own, .. }: &&Transition| match &own.undo {
        Some(undo) if own.undo != blame.undo => format!("\n• {}: {}", name(report), code(undo)),
        _ => format!("\n• {}", name(report)),
    };
    listing(text + "\nIt also affects:", others.iter().map(entry), others.len())
}

fn failed_rollout(transitions: &[&Transition]) -> String {
    let first = &transitions[0].report;
    let place = code(&first.target.name);
    match (first.app(), transitions.len()) {
        (Some(app), 1) => format!("*{} is failing* in {place}", code(app)),
        (None, 1) => format!("*{place} is failing*"),
        (_, count) => format!("*{count} deploys are failing*, among them {place}"),
    }
}

pub fn recovery(outage: Option<&Cause>, transitions: &[&Transition]) -> String {
    let lasted = |began| humantime::format_duration(std::time::Duration::from_secs(since(began).as_secs()));
    let news = |Transition { report, since, .. }: &Transition| {
        let state = if report.status == Status::Skipped { "is no longer reconciled" } else { "has recovered" };
        format!("{} {state}, after {}{}", name(report), lasted(*since), commit(report))
    };
    // A target that is switched off proves nothing about the service.
    let recovered = transitions.iter().rfind(|transition| transition.report.status != Status::Skipped);
    if let Some(Cause::Outage { service, began, .. }) = outage
        && let Some(last) = recovered
    {
        return format!(
            ":large_green_circle: *{} works again*, after {}. All its targets have recovered, {} among the last",
            code(service),
            lasted(*began),
            name(&last.report)
        );
    }
    if let [only] = transitions {
        return format!(":large_green_circle: {}", news(only));
    }
    let title = format!(":large_green_circle: *{} targets are out of trouble*", transitions.len());
    listing(title, transitions.iter().map(|one| format!("\n• {}", news(one))), transitions.len())
}

/// Returns a line that links to the status page, or nothing if `ui.url` is not set.
pub fn link(ui: &crate::config::Ui, transitions: &[&Transition]) -> String {
    let path = if let [only] = transitions { links::target_path(&only.report.target) } else { "/".into() };
    let url = links::page(ui, &path).filter(|url| url.len() <= MAX_SPAN_BYTES);
    url.map(|url| format!("\n<{}|Open the status page>", url.replace('&', "&amp;"))).unwrap_or_default()
}

pub fn activities(all: &[&Activity]) -> String {
    match all {
        [only] if only.kind == ActivityKind::Halt => halt(only),
        [first, ..] if first.kind == ActivityKind::Deploy => deploys(all),
        [only] => format!(":memo: {}", code(&only.to_string())),
        _ => listing(
            ":memo:".into(),
            all.iter().map(|activity| format!("\n• {}", code(&activity.to_string()))),
            all.len(),
        ),
    }
}

fn deploys(all: &[&Activity]) -> String {
    let entry = |Activity { targets, reason, .. }: &&Activity| {
        format!("\n• {} runs {}", code(&listed(targets)), code(reason.as_deref().unwrap_or_default()))
    };
    listing(":rocket: *Deployed, and healthy*".into(), all.iter().map(entry), all.len())
}

fn halt(Activity { owner, reason, targets, undo, release, .. }: &Activity) -> String {
    let app = code(owner.as_ref().map_or("", |owner| &owner.app));
    let spared = if targets.is_empty() {
        "No namespace was spared.".into()
    } else {
        format!("Spared: {}", code(&listed(targets)))
    };
    let cure = match (release, undo) {
        (Some(release), _) => format!("To let it start there: {}", code(release)),
        (None, Some(undo)) => format!("To undo it: {}", code(undo)),
        (None, None) => "trueup is rolling it back.".into(),
    };
    format!(
        ":octagonal_sign: *A change of {app} is halted*\n> {}\n{spared}\n{cure}",
        code(reason.as_deref().unwrap_or_default())
    )
}

pub fn notice(report: &Report) -> String {
    format!(":warning: *{}*{}", name(report), details(report))
}

/// Appends as many whole entries as fit, so that no cut falls inside a span, and says how many are left out.
fn listing(mut text: String, entries: impl Iterator<Item = String>, total: usize) -> String {
    let mut shown = 0;
    for entry in entries.take(MAX_ENTRIES) {
        if shown > 0 && text.len() + entry.len() > MAX_BYTES {
            break;
        }
        text += &entry;
        shown += 1;
    }
    if shown < total { format!("{text}\n… and {} more; see `trueup status --failing`", total - shown) } else { text }
}

fn details(report: &Report) -> String {
    let mut text = commit(report);
    if let Some(owner) = &report.owner {
        text += &format!(", app {}", code(&owner.app));
    }
    text + &causes(report)
}

fn causes(report: &Report) -> String {
    let mut text = String::new();
    let mut shown = 0;
    let total = report.causes().count();
    for cause in report.causes().take(MAX_CAUSES) {
        let mut lines = format!("\n> {}", code(&format!("{}: {}", cause.code, cause.message)));
        if let Some(file) = &cause.file {
            lines += &format!(" in {}", code(&format!("{file}:{}", cause.line.unwrap_or(1))));
        }
        if let Some(help) = &cause.help {
            lines += &format!("\n> {}", code(help));
        }
        if shown > 0 && text.len() + lines.len() > MAX_BYTES / 2 {
            break;
        }
        text += &lines;
        shown += 1;
    }
    if shown < total { format!("{text}\n> … and {} more", total - shown) } else { text }
}

fn status(report: &Report) -> String {
    match report.status {
        Status::Failed => "failing".into(),
        status if report.needs_attention() => status.to_string(),
        _ => "still waiting".into(),
    }
}

fn name(report: &Report) -> String {
    code(&report.target.to_string())
}

/// Names the head of the data, except for a service's release. The head says nothing about that, and may be another
/// team's commit.
fn commit(report: &Report) -> String {
    match &report.commit {
        Some(commit) if report.facts.releases.is_empty() => format!(" at commit `{}`", commit.short()),
        _ => String::new(),
    }
}

/// Makes a code span of `text`: escaped, on one line, and cut after a whole character or entity.
fn code(text: &str) -> String {
    let mut span = String::from('`');
    for char in text.chars() {
        if span.len() > MAX_SPAN_BYTES {
            return span + "…`";
        }
        match char {
            '&' => span += "&amp;",
            '<' => span += "&lt;",
            '>' => span += "&gt;",
            '`' => span.push('\''),
            _ => span.push(if char.is_control() { ' ' } else { char }),
        }
    }
    span + "`"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Code, Target, TransitionKind};

    #[test]
    fn text_from_outside_mentions_nobody_and_is_cut_between_entities() {
        let finding = Code::INVALID_DATA.finding(format!("a -> b & \"c\"\n`<!channel>{}", "ü&".repeat(2500)));
        let report = Report::new(Target::new("r", &"<".repeat(1000)), None, false, Vec::new(), vec![finding; 9]);
        let transition = Transition::new(report, TransitionKind::Started, Default::default());
        let text = trouble(&Cause::Fault { codes: String::new() }, &[&transition; 50]);

        assert!(text.contains("`invalid-data: a -&gt; b &amp; \"c\" '&lt;!channel&gt;ü&amp;"), "{text}");
        assert!(!text.contains('<') && text.len() < 4000 && text.contains("…`"));
        assert!(
            text.split('&').skip(1).all(|rest| ["amp;", "lt;", "gt;"].iter().any(|entity| rest.starts_with(entity)))
        );
    }
}
