//! From the grants and what is live to steps, and to words for who gains and who loses. Pure.
//!
//! Leaving access in place is a risk too. So an error keeps back only the revocations that it could make wrong, and the
//! revocations go first, where no failed grant can stop them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use smol_str::SmolStr;

use super::{
    desired::Desired,
    doubts::Doubts,
    grants::{Expiry, Grant, Holder},
    live::{self, Groups},
};
use crate::{
    clients::kube::Caller,
    framework::{Chain, Plan, Revocation, Risk, Step, objects},
    k8s::{change, wanted::metadata},
    model::{Action, Code, Finding, Verb},
};

const WARNING_TIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A task that is put off for longer would keep the target's resyncs waiting.
const LONGEST_TIMER: SignedDuration = SignedDuration::from_mins(10);

pub struct Observed {
    pub now: Timestamp,
    /// When the commit of the data was made, if they are in git.
    pub committed_at: Option<Timestamp>,
    pub objects: objects::Observed,
    /// Every live binding, by name.
    pub bindings: BTreeMap<SmolStr, Value>,
    pub groups: Result<Groups, Finding>,
    pub missing_roles: Vec<Finding>,
    /// These two are found out only if something would be taken away.
    pub doubts: Doubts,
    /// Whom each of trueup's tokens stands for, or `None` where the cluster does not say.
    pub callers: Vec<Option<Caller>>,
}

pub enum Change {
    Binding(change::Change),
    NewGroup(SmolStr),
    Member { group: SmolStr, login: SmolStr, is_member: bool },
}

/// One holder's role, or place in a Group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    holder: Holder,
    name: SmolStr,
    is_membership: bool,
}

impl Right {
    fn of(grant: &Grant) -> Self {
        Self { holder: grant.holder.clone(), name: grant.right.name().clone(), is_membership: grant.is_membership() }
    }

    fn of_binding(binding: &Value) -> BTreeSet<Self> {
        live::rights(binding).into_iter().map(|(holder, name)| Self { holder, name, is_membership: false }).collect()
    }
}

#[derive(PartialEq)]
enum Successor {
    Accepted,
    Refused,
}

fn moving_accounts(have: &Observed) -> BTreeMap<Holder, Successor> {
    let mut moving = BTreeMap::new();
    for (binding, result) in have.objects.results().into_iter().filter(|(_, result)| result.live.is_none()) {
        let holders = Right::of_binding(&binding.body).into_iter().map(|right| right.holder);
        for holder in holders.filter(|holder| matches!(holder, Holder::Account { .. })) {
            let successor = moving.entry(holder).or_insert(Successor::Accepted);
            if result.findings.iter().any(Finding::is_error) {
                *successor = Successor::Refused;
            }
        }
    }
    moving
}

struct Planner<'a> {
    want: &'a Desired,
    have: &'a Observed,
    grants: BTreeMap<Right, Vec<&'a Grant>>,
    findings: Vec<Finding>,
    revocations: Vec<Step<Change>>,
    additions: Vec<Chain<Change>>,
    /// The service accounts that get a new binding. A running service must not be left with neither that nor its old one.
    moving: BTreeMap<Holder, Successor>,
    after_additions: Vec<Step<Change>>,
    /// What trueup takes from itself may be what it needs for the rest.
    own: Vec<Step<Change>>,
}

pub fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
    let (mut plan, steps) = have.objects.outline();
    let mut grants = BTreeMap::<_, Vec<_>>::new();
    want.grants.iter().for_each(|grant| grants.entry(Right::of(grant)).or_default().push(grant));
    let mut planner = Planner {
        want,
        have,
        grants,
        findings: Vec::new(),
        revocations: Vec::new(),
        additions: Vec::new(),
        moving: moving_accounts(have),
        after_additions: Vec::new(),
        own: Vec::new(),
    };
    let wanted = BTreeMap::from_iter(have.objects.results().into_iter().map(|(it, _)| (&*it.id.name, &it.body)));
    for step in steps.writes.into_iter().chain(steps.deletions) {
        let name = step.action.as_ref().map_or("", |action| &action.name);
        let before = have.bindings.get(name);
        let after = wanted.get(name).copied();
        let [before, after] = [before, after].map(|binding| binding.map(Right::of_binding).unwrap_or_default());
        planner.add(step.map(Change::Binding), &before, &after);
    }
    match &have.groups {
        Ok(groups) => groups.iter().for_each(|(name, members)| planner.group(name, members.as_ref())),
        Err(fault) => planner.findings.push(fault.clone()),
    }
    planner.warn_of_expiries();

    let Planner { findings, revocations, additions, after_additions, own, .. } = planner;
    let unmanaged = have.bindings.iter().filter(|(name, _)| !wanted.contains_key(name.as_str()));
    let remarks =
        have.missing_roles.iter().cloned().chain(unmanaged.filter_map(|(_, live)| unmanaged_access(want, live)));
    plan.findings = findings.into_iter().chain(plan.findings).chain(remarks).collect();
    let faults = want.scope.faults.iter().filter(|fault| fault.is_error()).cloned();
    plan.unrelated_errors = faults.chain(plan.findings.extract_if(.., |finding| finding.is_error())).collect();
    plan.due = next_look(&want.grants, have.now);
    plan.then(revocations.into_iter().map(|step| vec![step]));
    plan.then(additions);
    plan.then_on_success(after_additions);
    plan.then([own]);
    plan
}

impl Planner<'_> {
    /// `before` and `after` are what the step's object gives.
    fn add(&mut self, mut step: Step<Change>, before: &BTreeSet<Right>, after: &BTreeSet<Right>) {
        let lost = Vec::from_iter(before - after);
        let doubt = lost.iter().find_map(|right| Some((right, self.doubt_about(&right.holder)?)));
        if let Some((right, why)) = doubt.filter(|_| step.has_verb(Verb::Delete)) {
            let words = format!("{}, because {why}", self.keeps(right));
            // Mending that file may change nothing that this target wants.
            self.findings.push(Finding { waits: true, ..Code::DELETION_UNSAFE.finding(&words) });
            return self.findings.push(Code::ACCESS_LINGERS.finding(words));
        }
        let told = Vec::from_iter(
            lost.iter().map(|it| self.loses(it)).chain((after - before).iter().map(|it| self.gains(it))),
        );
        self.findings.extend(told);
        step.revocation = lost
            .first()
            .map(|right| Revocation { holder: right.holder.to_string(), lingering: self.keeps(right) }.into());

        let touched = if step.has_verb(Verb::Replace) { Vec::from_iter(before) } else { Vec::from_iter(&lost) };
        let may_be_us = |holder: &Holder| {
            self.have.callers.iter().any(|caller| match caller {
                Some(caller) => live::is_caller(holder, caller),
                None => matches!(holder, Holder::Account { .. }),
            })
        };
        if let Some(right) = touched.iter().find(|right| may_be_us(&right.holder)) {
            let action = step.action.as_ref().map(Action::to_string).unwrap_or_default();
            let verb = if self.have.callers.iter().all(Option::is_some) { "is" } else { "may be" };
            let words =
                format!("`{action}` takes `{}` from {}, which {verb} whom trueup acts as", right.name, right.holder);
            self.findings.push(Code::OWN_ACCESS.finding(words));
            self.own.push(step.with_risk(Risk::LosesData));
        } else if !lost.is_empty() && lost.iter().all(|right| self.has_expired_since_commit(right)) {
            self.revocations.insert(0, step.with_risk(Risk::None));
        } else if step.has_verb(Verb::Delete) && lost.iter().any(|right| self.moving.contains_key(&right.holder)) {
            self.after_additions.push(step);
        } else if step.has_verb(Verb::Delete) || !touched.is_empty() {
            self.revocations.push(step);
        } else {
            self.additions.push(vec![step.with_risk(Risk::None)]);
        }
    }

    fn doubt_about(&self, holder: &Holder) -> Option<String> {
        let is_refused = self.moving.get(holder) == Some(&Successor::Refused);
        let refusal = is_refused.then(|| "the binding that is to take its place is refused".to_owned());
        self.have.doubts.about(holder).map(|why| why.to_string()).or(refusal)
    }

    fn group(&mut self, name: &SmolStr, live: Option<&BTreeSet<SmolStr>>) {
        let right =
            |login: &SmolStr| Right { holder: Holder::User(login.clone()), name: name.clone(), is_membership: true };
        let step = |login: &SmolStr, is_member| {
            let verb = if is_member { Verb::Create } else { Verb::Delete };
            let change = Change::Member { group: name.clone(), login: login.clone(), is_member };
            Step::new(Action::new(verb, "GroupMember", &format!("{name}/{login}"), Vec::new()), change)
        };
        let now = self.have.now;
        for login in live.into_iter().flatten() {
            if self.grants_of(&right(login)).iter().all(|grant| grant.has_expired(now)) {
                self.add(step(login, false), &[right(login)].into(), &BTreeSet::new());
            }
        }
        let given =
            self.want.grants.iter().filter(|it| it.is_membership() && it.right.name() == name && it.is_in_force(now));
        let mut new = BTreeSet::from_iter(given.map(|grant| SmolStr::from(grant.holder.to_string())));
        new.retain(|login| !live.is_some_and(|live| live.contains(login)));
        let creation =
            Step::new(Action::new(Verb::Create, live::GROUP.name, name, Vec::new()), Change::NewGroup(name.clone()));
        let creation = (live.is_none() && !new.is_empty()).then_some(creation);
        let told = Vec::from_iter(new.iter().map(|login| self.gains(&right(login))));
        self.findings.extend(told);
        self.additions.push(creation.into_iter().chain(new.iter().map(|login| step(login, true))).collect());
    }

    fn grants_of(&self, right: &Right) -> &[&Grant] {
        self.grants.get(right).map_or(&[], Vec::as_slice)
    }

    /// The grant that ends last, if all that give the right have an end.
    fn last_to_end(&self, right: &Right) -> Option<&Grant> {
        let grants = self.grants_of(right);
        grants
            .iter()
            .all(|grant| grant.ends_at().is_some())
            .then(|| grants.iter().copied().max_by_key(|it| it.ends_at()))?
    }

    /// Such an expiry was reviewed with its date, so the brake does not count it.
    fn has_expired_since_commit(&self, right: &Right) -> bool {
        let ends_at = self.last_to_end(right).and_then(Grant::ends_at);
        self.have.committed_at.zip(ends_at).is_some_and(|(committed_at, end)| committed_at < end)
    }

    fn says(&self, Right { holder, name, is_membership }: &Right, of_role: &str, of_group: &str) -> String {
        format!("{holder} {} {name} in {}", if *is_membership { of_group } else { of_role }, self.want.place())
    }

    fn keeps(&self, right: &Right) -> String {
        self.says(right, "keeps", "stays in")
    }

    fn gains(&self, right: &Right) -> Finding {
        let words = self.says(right, "gains", "joins");
        match self.grants_of(right).iter().find(|grant| grant.is_in_force(self.have.now)) {
            Some(grant) => {
                Code::ACCESS_GRANTED.finding(format!("{words}, by the role `{}`", grant.role)).at(&grant.holder_place)
            }
            None => Code::ACCESS_GRANTED.finding(words),
        }
    }

    fn loses(&self, right: &Right) -> Finding {
        let why = match self.last_to_end(right).filter(|grant| grant.has_expired(self.have.now)) {
            Some(Grant { role, expiry: Expiry::On(date), .. }) => format!("the role `{role}` has expired on {date}"),
            _ => "no role gives that through this object".into(),
        };
        Code::ACCESS_REVOKED.finding(format!("{}, since {why}", self.says(right, "loses", "leaves")))
    }

    fn warn_of_expiries(&mut self) {
        let now = self.have.now;
        let is_near =
            |grant: &&Grant| grant.ends_at().is_some_and(|end| now < end && end.duration_since(now) <= WARNING_TIME);
        let warning = |right: &Right| {
            let Grant { role, expiry: Expiry::On(date), item_place, .. } = self.last_to_end(right).filter(is_near)?
            else {
                return None;
            };
            let words =
                format!("{} on {date}, when the role `{role}` expires", self.says(right, "will lose", "will leave"));
            Some(Code::ACCESS_EXPIRING.finding(words).at(item_place))
        };
        let warnings = Vec::from_iter(self.grants.keys().filter_map(warning));
        self.findings.extend(warnings);
    }
}

/// When to run again for an expiry. One that is further off than the warning is met by a resync first.
pub fn next_look(grants: &[Grant], now: Timestamp) -> Option<Timestamp> {
    let next = grants.iter().filter_map(Grant::ends_at).filter(|end| now < *end).min()?;
    (next.duration_since(now) <= WARNING_TIME).then(|| next.min(now + LONGEST_TIMER))
}

fn unmanaged_access(want: &Desired, live: &Value) -> Option<Finding> {
    if want.scope.is_whole_cluster() || want.extent.integration().has_written(&metadata(live)) {
        return None;
    }
    let is_person = |(holder, _): &(Holder, _)| matches!(holder, Holder::User(login) if !login.starts_with("system:"));
    let (holder, role) = live::rights(live).into_iter().find(is_person)?;
    let name = live["metadata"]["name"].as_str()?;
    Some(
        Code::UNMANAGED_ACCESS
            .finding(format!("RoleBinding/{name} gives `{role}` to {holder}, and no role of the data does")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Place, reconcilers::access::grants::Right};

    #[test]
    fn the_target_runs_again_at_the_moment_of_the_next_expiry() {
        let place = Place { file: "f".into(), line: 1 };
        let grant = |expiry| Grant {
            holder: Holder::User("a".into()),
            right: Right::Role("edit".into()),
            role: "dev".into(),
            expiry,
            item_place: place.clone(),
            holder_place: place.clone(),
        };
        let on = |date: &str| grant(Expiry::On(date.parse().unwrap()));
        let grants = [grant(Expiry::Never), on("2026-03-20"), on("2026-03-02"), grant(Expiry::Unreadable)];
        for (now, due) in [
            ("2026-02-01T00:00:00Z", None),
            ("2026-03-01T12:00:00Z", Some("2026-03-01T12:10:00Z")),
            ("2026-03-01T23:55:00Z", Some("2026-03-02T00:00:00Z")),
            ("2026-03-02T00:00:00Z", None),
            ("2026-03-19T23:59:59Z", Some("2026-03-20T00:00:00Z")),
        ] {
            assert_eq!(next_look(&grants, now.parse().unwrap()), due.map(|due| due.parse().unwrap()), "{now}");
        }
        let is_in_force = |now: &str| grants[2].is_in_force(now.parse().unwrap());
        assert!(is_in_force("2026-03-01T23:59:59Z") && !is_in_force("2026-03-02T00:00:00Z"));
    }
}
