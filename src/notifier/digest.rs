//! Which messages a batch of transitions is worth, given what has been said. Pure.
//!
//! Targets that one service fails share an outage, which is told once, and ends when the last of them has recovered.
//! Targets that one change has broken share one message too. Any other trouble is a target's own, and shares a message
//! only with its like in the same batch.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::text;
use crate::{
    bus::{Cause, Route, Said, Told},
    config::{Notify, Pattern, Ui},
    model::{Change, Owner, Report, Status, Target, Transition, TransitionKind},
};

/// Every target meets an outage within one resync. A failure that starts much later than the last is news again.
const JOIN_WINDOW: SignedDuration = SignedDuration::from_mins(15);

pub struct Post {
    pub route: Route,
    /// The message. There is none if the post only has something to note.
    pub text: Option<String>,
    /// What has to be stored once the message is sent.
    pub notes: Vec<Said>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Recovery(Option<Cause>),
    Incident(Cause),
    /// The targets that the change with this id has broken.
    Broken(String),
    Notice(u64),
    Nothing,
}

/// The trouble that Slack has been told of, for each target that is in one.
type OpenTroubles<'a> = BTreeMap<&'a Target, Told>;

/// Returns the posts for a batch of transitions, each of which comes with its sequence number.
pub fn posts<'a>(
    said: &BTreeMap<Target, Said>,
    batch: impl Iterator<Item = (u64, &'a Transition)>,
    settings: &Notify,
    ui: &Ui,
) -> Vec<Post> {
    let mut newest = BTreeMap::new();
    for (sequence, transition) in batch.collect::<BTreeMap<_, _>>() {
        let target = &transition.report.target;
        if said.get(target).is_none_or(|said| said.sequence < sequence) {
            newest.insert(target, (sequence, transition));
        }
    }
    if newest.is_empty() {
        return Vec::new();
    }

    let before: OpenTroubles<'_> =
        said.iter().filter_map(|(target, said)| Some((target, said.told.clone()?))).collect();
    let mut after = before.clone();
    let mut topics = BTreeMap::<(Route, Topic), Vec<(u64, &Transition)>>::new();
    for (sequence, transition) in newest.into_values() {
        let route = route_of(&transition.report, settings);
        let key = take_in(sequence, transition, route, &before, &mut after);
        topics.entry(key).or_default().push((sequence, transition));
    }

    let post = |((route, topic), members): ((Route, Topic), Vec<(u64, &Transition)>)| {
        let transitions: Vec<&Transition> = members.iter().map(|(_, transition)| *transition).collect();
        let text = match &topic {
            Topic::Incident(cause) if is_outage(cause) && is_open(&before, &route, cause) => None,
            Topic::Incident(cause) => Some(text::trouble(cause, &transitions) + &text::link(ui, &transitions)),
            Topic::Broken(_) => Some(text::broken(&transitions) + &text::link(ui, &transitions)),
            Topic::Recovery(Some(outage)) if is_open(&after, &route, outage) => None,
            Topic::Recovery(outage) => Some(text::recovery(outage.as_ref(), &transitions)),
            Topic::Notice(_) => Some(text::notice(&transitions[0].report)),
            Topic::Nothing => None,
        };
        let note = |(sequence, Transition { report, .. }): (u64, &Transition)| Said {
            target: report.target.clone(),
            sequence,
            told: after.get(&report.target).cloned(),
        };
        Post { text, notes: members.into_iter().map(note).collect(), route }
    };
    topics.into_iter().map(post).collect()
}

/// Updates `after` with one transition, and returns the route and the topic of the post that it belongs to.
fn take_in<'a>(
    sequence: u64,
    transition: &'a Transition,
    route: Route,
    before: &OpenTroubles<'_>,
    after: &mut OpenTroubles<'a>,
) -> (Route, Topic) {
    let report = &transition.report;
    if transition.transition == TransitionKind::Notice {
        return (route, Topic::Notice(sequence));
    }
    let known = after.remove(&report.target);
    if transition.transition == TransitionKind::Ended {
        let Some(told) = known else { return (route, Topic::Nothing) };
        let outage = if is_outage(&told.cause) { Some(told.cause) } else { None };
        return (told.route, Topic::Recovery(outage));
    }
    // Another tool manages the target, or its writer tells of the same trouble.
    if known.is_none() && !report.is_authoritative() {
        return (route, Topic::Nothing);
    }

    let cause = cause_of(transition, &route, after.values().chain(&known));
    if let Some(told) = known
        && still_stands(&told, transition, &route, &cause, before)
    {
        after.insert(&report.target, told);
        return (route, Topic::Nothing);
    }
    let change =
        if report.status == Status::Rejected { transition.blame.changes.first().map(Change::id) } else { None };
    let told = Told { route: route.clone(), cause: cause.clone(), since: transition.since, change };
    let topic = match &told.change {
        Some(_) if is_told_of_another(before, &report.target, &told) => Topic::Nothing,
        Some(change) => Topic::Broken(change.clone()),
        None => Topic::Incident(cause),
    };
    after.insert(&report.target, told);
    (route, topic)
}

/// Whether what was `told` of a target still holds, so that its new `cause` needs no message.
fn still_stands(told: &Told, transition: &Transition, route: &Route, cause: &Cause, open: &OpenTroubles<'_>) -> bool {
    if matches!(told.cause, Cause::Fault { .. }) {
        // An outage that has been told is no news of a target with a fault of its own.
        if is_outage(cause) {
            return is_open(open, route, cause);
        }
        // A worker that died may have left the last trouble without an end.
        if transition.transition == TransitionKind::Started && transition.since != told.since {
            return false;
        }
    }
    told.cause == *cause
}

/// Whether the same change has broken another target a short time ago, and that was posted to the same place.
fn is_told_of_another(among: &OpenTroubles<'_>, target: &Target, own: &Told) -> bool {
    among.iter().any(|(other, told)| {
        let is_recent = own.since.duration_since(told.since).abs() < JOIN_WINDOW;
        *other != target && is_recent && told.route == own.route && told.change == own.change
    })
}

fn is_open(among: &OpenTroubles<'_>, route: &Route, cause: &Cause) -> bool {
    among.values().any(|told| told.route == *route && told.cause == *cause)
}

fn is_outage(cause: &Cause) -> bool {
    matches!(cause, Cause::Outage { .. })
}

/// A failure joins an `open` outage of the same service and code, if that was told lately on the same route.
fn cause_of<'a>(transition: &Transition, route: &Route, open: impl Iterator<Item = &'a Told>) -> Cause {
    let Transition { report, since, .. } = transition;
    let Some((service, code)) = failed_service_and_code(report) else { return fault_of(report) };
    for told in open {
        let is_recent = since.duration_since(told.since).abs() < JOIN_WINDOW;
        let is_same_outage = match &told.cause {
            Cause::Outage { service: told_service, code: told_code, .. } => {
                told_service == service && told_code == code
            }
            _ => false,
        };
        if told.route == *route && is_recent && is_same_outage {
            return told.cause.clone();
        }
    }
    Cause::Outage { service: service.into(), code: code.into(), began: *since }
}

fn failed_service_and_code(report: &Report) -> Option<(&str, &str)> {
    if report.status != Status::Failed {
        return None;
    }
    report.causes().find_map(|cause| Some((cause.service.as_deref()?, &*cause.code)))
}

fn fault_of(report: &Report) -> Cause {
    // Each held commit needs an approval of its own, and only the message names the commit.
    let is_held = report.status == Status::Held;
    let codes = BTreeSet::from_iter(report.causes().map(|cause| if is_held { &*cause.message } else { &*cause.code }));
    Cause::Fault { codes: Vec::from_iter(codes).join(" ") }
}

fn route_of(report: &Report, settings: &Notify) -> Route {
    route(settings, report.owner.as_ref(), Some(&report.target.reconciler), report.cluster.as_deref())
}

pub fn route(settings: &Notify, owner: Option<&Owner>, reconciler: Option<&str>, cluster: Option<&str>) -> Route {
    let route = settings.routes.iter().find(|route| {
        Pattern::admits(route.app.as_ref(), owner.map(|owner| &*owner.app))
            && Pattern::admits(route.slack_channel.as_ref(), owner.and_then(|owner| owner.slack_channel.as_deref()))
            && Pattern::admits(route.reconciler.as_ref(), reconciler)
            && Pattern::admits(route.cluster.as_ref(), cluster)
    });
    if let Some(route) = route {
        return Route { hook_file: Some(route.webhook_url_file.clone()), channel: None };
    }
    match (&settings.slack_bot, owner) {
        (Some(_), Some(owner)) => Route { hook_file: None, channel: owner.slack_channel.clone() },
        _ => Route::default(),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::Code;

    #[derive(Default)]
    struct Channel {
        said: BTreeMap<Target, Said>,
        sequence: u64,
        minute: i64,
    }

    impl Channel {
        /// The first line of each message, after the targets of these numbers have come to `state`.
        fn hears(&mut self, targets: std::ops::Range<u32>, state: &str) -> Vec<String> {
            let (transition, finding) = match state {
                "fine" => (TransitionKind::Ended, None),
                "rejected" => (TransitionKind::Started, Some(Code::INVALID_DATA.finding("bad"))),
                "refused" => (TransitionKind::Started, Some(Code::UNAUTHORIZED.finding("403").of_service("Vault"))),
                service => (TransitionKind::Started, Some(Code::UNREACHABLE.finding("down").of_service(service))),
            };
            let report = |number| {
                Report::new(
                    Target::new("r", &format!("t{number}")),
                    None,
                    false,
                    Vec::new(),
                    Vec::from_iter(finding.clone()),
                )
            };
            let since = Timestamp::from_second(self.minute * 60).unwrap();
            let batch: Vec<_> = targets.map(|number| Transition::new(report(number), transition, since)).collect();
            self.sequence += 1000;
            let posts = posts(&self.said, (self.sequence..).zip(&batch), &Notify::default(), &Default::default());
            self.said.extend(posts.iter().flat_map(|post| &post.notes).map(|note| (note.target.clone(), note.clone())));
            posts
                .iter()
                .filter_map(|post| Some(post.text.as_ref()?.lines().next()?.split_once(' ')?.1.into()))
                .collect()
        }
    }

    #[test]
    fn an_outage_of_500_targets_is_one_message_and_one_recovery() {
        let mut channel = Channel::default();
        assert_eq!(channel.hears(0..200, "Vault"), ["*`Vault` fails* for 200 targets so far"]);
        assert!(channel.hears(200..500, "Vault").is_empty());
        assert_eq!(channel.hears(500..501, "cluster prod").len(), 1);
        assert!(channel.hears(0..499, "fine").is_empty());
        assert!(channel.hears(499..500, "fine")[0].starts_with("*`Vault` works again*"));
    }

    #[test]
    fn an_old_failure_does_not_hide_a_new_outage() {
        let mut channel = Channel::default();
        assert_eq!(channel.hears(0..1, "Vault").len(), 1);
        channel.minute = 60;
        assert_eq!(channel.hears(1..9, "Vault").len(), 1);
        assert_eq!(channel.hears(1..9, "fine").len(), 1);
    }

    #[test]
    fn one_targets_refusal_hides_neither_an_outage_nor_its_end() {
        let mut channel = Channel::default();
        assert_eq!(channel.hears(0..1, "refused").len(), 1);
        assert_eq!((channel.hears(1..9, "Vault").len(), channel.hears(1..9, "fine").len()), (1, 1));
    }

    #[test]
    fn a_failure_after_a_fault_is_told_and_so_is_a_fault_that_starts_anew() {
        let mut channel = Channel::default();
        channel.hears(0..3, "rejected");
        assert_eq!(channel.hears(0..2, "refused"), ["*`Vault` fails* for 2 targets so far"]);
        channel.minute = 1;
        assert_eq!(channel.hears(2..3, "rejected").len(), 1);
    }

    #[test]
    fn a_fault_is_told_once_for_each_target_whatever_comes_again_or_on_top() {
        let mut channel = Channel::default();
        assert_eq!(channel.hears(0..1, "rejected"), ["*`r t0` is rejected*"]);
        assert_eq!(channel.hears(0..3, "rejected"), ["*2 targets are rejected*"]);
        assert_eq!(channel.hears(8..9, "Vault").len(), 1);
        assert!(channel.hears(0..1, "Vault").is_empty() && channel.hears(0..1, "rejected").is_empty());
        assert_eq!((channel.hears(0..1, "fine").len(), channel.hears(0..1, "fine").len()), (1, 0));
        channel.sequence = 0;
        assert!(channel.hears(0..1, "rejected").is_empty(), "a message that comes again is older than the recovery");
    }
}
