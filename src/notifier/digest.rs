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
    config::{Notify, Pattern},
    model::{Change, Report, Status, Target, Transition, TransitionKind},
};

/// Every target meets an outage within one resync. A failure that starts much later than the last is news again.
const JOINING: SignedDuration = SignedDuration::from_mins(15);

pub struct Post {
    pub route: Route,
    /// None if there is only something to note.
    pub text: Option<String>,
    /// To be stored once it is sent.
    pub notes: Vec<Said>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Recovery(Option<Cause>),
    Incident(Cause),
    /// With the id of the change.
    Broken(String),
    Notice(u64),
    Nothing,
}

pub fn posts<'a>(
    said: &BTreeMap<Target, Said>,
    batch: impl Iterator<Item = (u64, &'a Transition)>,
    settings: &Notify,
    ui: &crate::config::Ui,
) -> Vec<Post> {
    let mut newest = BTreeMap::new();
    for (sequence, transition) in batch.collect::<BTreeMap<_, _>>() {
        if said.get(&transition.report.target).is_none_or(|said| said.sequence < sequence) {
            newest.insert(&transition.report.target, (sequence, transition));
        }
    }
    if newest.is_empty() {
        return Vec::new();
    }

    let before: BTreeMap<&Target, Told> =
        said.iter().filter_map(|(target, said)| Some((target, said.told.clone()?))).collect();
    let mut after = before.clone();
    let mut topics = BTreeMap::<(Route, Topic), Vec<(u64, &Transition)>>::new();
    for (target, (sequence, transition)) in newest {
        let route = route_of(&transition.report, settings);
        let known = after.remove(target);
        let key = match (transition.transition, known) {
            (TransitionKind::Notice, known) => {
                after.extend(known.map(|told| (target, told)));
                (route, Topic::Notice(sequence))
            }
            (TransitionKind::Ended, None) => (route, Topic::Nothing),
            // Another tool manages it, or its writer tells of the same trouble.
            (_, None) if !transition.report.is_authoritative() => (route, Topic::Nothing),
            (TransitionKind::Ended, Some(told)) => (told.route, Topic::Recovery(Some(told.cause).filter(is_outage))),
            (_, known) => {
                let cause = cause_of(transition, &route, after.values().chain(&known));
                let stands = known.filter(|told| match (&told.cause, &cause) {
                    // An outage that has been told is no news of a target with a fault of its own.
                    (Cause::Fault { .. }, Cause::Outage { .. }) => is_open(&before, &route, &cause),
                    // A worker that died may have left the last trouble without an end.
                    (Cause::Fault { .. }, _)
                        if transition.transition == TransitionKind::Started && transition.since != told.since =>
                    {
                        false
                    }
                    (old, new) => old == new,
                });
                let is_rejected = transition.report.status == Status::Rejected;
                let change = transition.blame.changes.first().filter(|_| is_rejected).map(Change::id);
                let told = Told { route: route.clone(), cause: cause.clone(), since: transition.since, change };
                let topic = match &told.change {
                    _ if stands.is_some() => Topic::Nothing,
                    Some(_) if is_told_of_another(&before, target, &told) => Topic::Nothing,
                    Some(change) => Topic::Broken(change.clone()),
                    None => Topic::Incident(cause),
                };
                after.insert(target, stands.unwrap_or(told));
                (route, topic)
            }
        };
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

/// Whether the same change has broken another target a short time ago, and that was posted to the same place.
fn is_told_of_another(among: &BTreeMap<&Target, Told>, target: &Target, own: &Told) -> bool {
    among.iter().any(|(other, told)| {
        let is_recent = own.since.duration_since(told.since).abs() < JOINING;
        *other != target && is_recent && (&told.route, &told.change) == (&own.route, &own.change)
    })
}

fn is_open(among: &BTreeMap<&Target, Told>, route: &Route, cause: &Cause) -> bool {
    among.values().any(|told| told.route == *route && told.cause == *cause)
}

fn is_outage(cause: &Cause) -> bool {
    matches!(cause, Cause::Outage { .. })
}

fn cause_of<'a>(
    Transition { report, since, .. }: &Transition,
    route: &Route,
    open: impl Iterator<Item = &'a Told>,
) -> Cause {
    let Some(failure @ (service, code)) = report
        .causes()
        .find_map(|cause| Some((cause.service.as_deref()?, &*cause.code)))
        .filter(|_| report.status == Status::Failed)
    else {
        // Each held commit needs an approval of its own, which the message names.
        let codes: BTreeSet<&str> = report
            .causes()
            .map(|cause| if report.status == Status::Held { &*cause.message } else { &*cause.code })
            .collect();
        return Cause::Fault { codes: Vec::from_iter(codes).join(" ") };
    };
    let mut recent = open
        .filter(|told| told.route == *route && since.duration_since(told.since).abs() < JOINING)
        .map(|told| &told.cause);
    let joined =
        recent.find(|cause| matches!(cause, Cause::Outage { service, code, .. } if (&**service, &**code) == failure));
    joined.cloned().unwrap_or_else(|| Cause::Outage { service: service.into(), code: code.into(), began: *since })
}

fn route_of(report: &Report, settings: &Notify) -> Route {
    route(settings, report.owner.as_ref(), Some(&report.target.reconciler), report.cluster.as_deref())
}

pub fn route(
    settings: &Notify,
    owner: Option<&crate::model::Owner>,
    reconciler: Option<&str>,
    cluster: Option<&str>,
) -> Route {
    let route = settings.routes.iter().find(|route| {
        Pattern::admits(route.app.as_ref(), owner.map(|owner| &*owner.app))
            && Pattern::admits(route.slack_channel.as_ref(), owner.and_then(|owner| owner.slack_channel.as_deref()))
            && Pattern::admits(route.reconciler.as_ref(), reconciler)
            && Pattern::admits(route.cluster.as_ref(), cluster)
    });
    let has_bot = route.is_none() && settings.slack_bot.is_some();
    Route {
        hook_file: route.map(|route| route.webhook_url_file.clone()),
        channel: owner.and_then(|owner| owner.slack_channel.clone()).filter(|_| has_bot),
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
