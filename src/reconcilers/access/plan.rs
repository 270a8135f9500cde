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
    /// The time of the data's commit. It is `None` for data that are not in git.
    pub committed_at: Option<Timestamp>,
    pub objects: objects::Observed,
    /// Every live binding, by name.
    pub bindings: BTreeMap<SmolStr, Value>,
    pub groups: Result<Groups, Finding>,
    pub missing_roles: Vec<Finding>,
    /// `doubts` and `callers` are filled in only if the plan takes something away.
    pub doubts: Doubts,
    /// Whom each of trueup's tokens stands for, or `None` where the cluster does not say.
    pub callers: Vec<Option<Caller>>,
}

pub enum Change {
    Binding(change::Change),
    NewGroup(SmolStr),
    Member { group: SmolStr, login: SmolStr, is_member: bool },
}

/// A permission is one holder's role, or one holder's place in a Group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    holder: Holder,
    name: SmolStr,
    is_membership: bool,
}

impl Permission {
    fn of(grant: &Grant) -> Self {
        Self { holder: grant.holder.clone(), name: grant.right.name().clone(), is_membership: grant.is_membership() }
    }

    fn of_binding(binding: &Value) -> BTreeSet<Self> {
        live::rights(binding).into_iter().map(|(holder, name)| Self { holder, name, is_membership: false }).collect()
    }
}

/// The cluster has accepted or refused the dry run of the new bindings of a service account.
#[derive(PartialEq)]
enum Successor {
    Accepted,
    Refused,
}

fn moving_accounts(have: &Observed) -> BTreeMap<Holder, Successor> {
    let mut moving = BTreeMap::new();
    for (binding, result) in have.objects.results().into_iter().filter(|(_, result)| result.live.is_none()) {
        let holders = Permission::of_binding(&binding.body).into_iter().map(|permission| permission.holder);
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
    grants: BTreeMap<Permission, Vec<&'a Grant>>,
    findings: Vec<Finding>,
    revocations: Vec<Step<Change>>,
    additions: Vec<Chain<Change>>,
    /// The service accounts that get a new binding. A running service must not be left with neither that nor its old
    /// one.
    moving: BTreeMap<Holder, Successor>,
    after_additions: Vec<Step<Change>>,
    /// The steps that take from trueup itself. They come last, since it may need that access for the others.
    own_revocations: Vec<Step<Change>>,
}

pub fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
    let (mut plan, steps) = have.objects.outline();
    let mut grants = BTreeMap::<_, Vec<_>>::new();
    for grant in &want.grants {
        grants.entry(Permission::of(grant)).or_default().push(grant);
    }
    let mut planner = Planner {
        want,
        have,
        grants,
        findings: Vec::new(),
        revocations: Vec::new(),
        additions: Vec::new(),
        moving: moving_accounts(have),
        after_additions: Vec::new(),
        own_revocations: Vec::new(),
    };
    let wanted =
        BTreeMap::from_iter(have.objects.results().into_iter().map(|(binding, _)| (&*binding.id.name, &binding.body)));
    for step in steps.writes.into_iter().chain(steps.deletions) {
        let name = step.action.as_ref().map_or("", |action| &action.name);
        let before = have.bindings.get(name).map(Permission::of_binding).unwrap_or_default();
        let after = wanted.get(name).copied().map(Permission::of_binding).unwrap_or_default();
        planner.add(step.map(Change::Binding), &before, &after);
    }
    match &have.groups {
        Ok(groups) => {
            for (name, members) in groups {
                planner.add_group(name, members.as_ref());
            }
        }
        Err(fault) => planner.findings.push(fault.clone()),
    }
    planner.warn_of_expiries();

    let Planner { findings, revocations, additions, after_additions, own_revocations, .. } = planner;
    let unmanaged = have.bindings.iter().filter(|(name, _)| !wanted.contains_key(name.as_str()));
    plan.findings.splice(0..0, findings);
    plan.findings.extend(have.missing_roles.iter().cloned());
    plan.findings.extend(unmanaged.filter_map(|(_, live)| unmanaged_access(want, live)));
    let faults = want.scope.faults.iter().filter(|fault| fault.is_error()).cloned();
    plan.unrelated_errors = faults.chain(plan.findings.extract_if(.., |finding| finding.is_error())).collect();
    plan.due = next_look(&want.grants, have.now);
    plan.then(revocations.into_iter().map(|step| vec![step]));
    plan.then(additions);
    plan.then_on_success(after_additions);
    plan.then([own_revocations]);
    plan
}

/// A replacement counts too, since the binding is gone for a moment.
pub fn takes_access_away(want: &Desired, have: &Observed) -> bool {
    plan(want, have).steps().any(|step| step.revocation.is_some() || step.has_verb(Verb::Replace))
}

impl Planner<'_> {
    /// Reports what a step changes, and puts the step in its phase. `before` and `after` are the permissions that its
    /// object gives.
    fn add(&mut self, mut step: Step<Change>, before: &BTreeSet<Permission>, after: &BTreeSet<Permission>) {
        let lost = Vec::from_iter(before - after);
        let is_deletion = step.has_verb(Verb::Delete);
        if is_deletion && let Some(words) = self.reason_to_keep(&lost) {
            // Mending the broken file may change nothing that this target wants, so the target has to try again.
            self.findings.push(Finding { waits: true, ..Code::DELETION_UNSAFE.finding(&words) });
            self.findings.push(Code::ACCESS_LINGERS.finding(words));
            return;
        }
        for permission in &lost {
            self.findings.push(self.loses(permission));
        }
        for permission in after.difference(before) {
            self.findings.push(self.gains(permission));
        }
        step.revocation = lost.first().map(|permission| self.revocation(permission));

        // A replacement takes every permission of the binding away for a moment.
        let taken = if step.has_verb(Verb::Replace) { Vec::from_iter(before) } else { Vec::from_iter(&lost) };
        let is_reviewed_expiry =
            !lost.is_empty() && lost.iter().all(|permission| self.has_expired_since_commit(permission));
        let has_successor = lost.iter().any(|permission| self.moving.contains_key(&permission.holder));
        if let Some(permission) = taken.iter().find(|permission| self.may_be_trueup(&permission.holder)) {
            self.findings.push(self.own_access_warning(&step, permission));
            self.own_revocations.push(step.with_risk(Risk::LosesData));
        } else if is_reviewed_expiry {
            self.revocations.insert(0, step.with_risk(Risk::None));
        } else if is_deletion && has_successor {
            self.after_additions.push(step);
        } else if is_deletion || !taken.is_empty() {
            self.revocations.push(step);
        } else {
            self.additions.push(vec![step.with_risk(Risk::None)]);
        }
    }

    fn revocation(&self, permission: &Permission) -> Box<Revocation> {
        Box::new(Revocation { holder: permission.holder.to_string(), lingering: self.keeps(permission) })
    }

    /// Where the cluster does not say whom a token stands for, any service account may be trueup's.
    fn may_be_trueup(&self, holder: &Holder) -> bool {
        self.have.callers.iter().any(|caller| match caller {
            Some(caller) => live::is_caller(holder, caller),
            None => matches!(holder, Holder::Account { .. }),
        })
    }

    fn own_access_warning(&self, step: &Step<Change>, permission: &Permission) -> Finding {
        let Permission { name, holder, .. } = permission;
        let action = step.action.as_ref().map(Action::to_string).unwrap_or_default();
        let verb = if self.have.callers.iter().all(Option::is_some) { "is" } else { "may be" };
        Code::OWN_ACCESS.finding(format!("`{action}` takes `{name}` from {holder}, which {verb} whom trueup acts as"))
    }

    /// Explains the first of the `lost` permissions that cannot safely be revoked.
    fn reason_to_keep(&self, lost: &[Permission]) -> Option<String> {
        lost.iter().find_map(|permission| {
            let why = self.doubt_about(&permission.holder)?;
            Some(format!("{}, because {why}", self.keeps(permission)))
        })
    }

    fn doubt_about(&self, holder: &Holder) -> Option<String> {
        if let Some(why) = self.have.doubts.about(holder) {
            return Some(why);
        }
        if self.moving.get(holder) == Some(&Successor::Refused) {
            return Some("the binding that is to take its place is refused".to_owned());
        }
        None
    }

    /// Plans the members of one Group. `live` is `None` for a Group that does not exist.
    fn add_group(&mut self, name: &SmolStr, live: Option<&BTreeSet<SmolStr>>) {
        let permission = |login: &SmolStr| Permission {
            holder: Holder::User(login.clone()),
            name: name.clone(),
            is_membership: true,
        };
        let step = |login: &SmolStr, is_member| {
            let verb = if is_member { Verb::Create } else { Verb::Delete };
            let change = Change::Member { group: name.clone(), login: login.clone(), is_member };
            Step::new(Action::new(verb, "GroupMember", &format!("{name}/{login}"), Vec::new()), change)
        };
        let now = self.have.now;
        for login in live.into_iter().flatten() {
            if self.grants_of(&permission(login)).iter().all(|grant| grant.has_expired(now)) {
                self.add(step(login, false), &[permission(login)].into(), &BTreeSet::new());
            }
        }

        let mut joining = BTreeSet::new();
        for grant in &self.want.grants {
            if grant.is_membership() && grant.right.name() == name && grant.is_in_force(now) {
                joining.insert(SmolStr::from(grant.holder.to_string()));
            }
        }
        joining.retain(|login| !live.is_some_and(|live| live.contains(login)));

        let mut chain = Vec::new();
        if live.is_none() && !joining.is_empty() {
            let action = Action::new(Verb::Create, live::GROUP.name, name, Vec::new());
            chain.push(Step::new(action, Change::NewGroup(name.clone())));
        }
        for login in &joining {
            self.findings.push(self.gains(&permission(login)));
            chain.push(step(login, true));
        }
        self.additions.push(chain);
    }

    fn grants_of(&self, permission: &Permission) -> &[&Grant] {
        self.grants.get(permission).map_or(&[], Vec::as_slice)
    }

    /// The grant that ends last, if all that give the permission have an end.
    fn last_to_end(&self, permission: &Permission) -> Option<&Grant> {
        let grants = self.grants_of(permission);
        if grants.iter().any(|grant| grant.ends_at().is_none()) {
            return None;
        }
        grants.iter().copied().max_by_key(|grant| grant.ends_at())
    }

    /// An expiry that still lay ahead at the commit was reviewed with its date, so the brake does not count it.
    fn has_expired_since_commit(&self, permission: &Permission) -> bool {
        let ends_at = self.last_to_end(permission).and_then(Grant::ends_at);
        self.have.committed_at.zip(ends_at).is_some_and(|(committed_at, end)| committed_at < end)
    }

    fn says(&self, Permission { holder, name, is_membership }: &Permission, of_role: &str, of_group: &str) -> String {
        format!("{holder} {} {name} in {}", if *is_membership { of_group } else { of_role }, self.want.place())
    }

    fn keeps(&self, permission: &Permission) -> String {
        self.says(permission, "keeps", "stays in")
    }

    fn gains(&self, permission: &Permission) -> Finding {
        let words = self.says(permission, "gains", "joins");
        match self.grants_of(permission).iter().find(|grant| grant.is_in_force(self.have.now)) {
            Some(grant) => {
                Code::ACCESS_GRANTED.finding(format!("{words}, by the role `{}`", grant.role)).at(&grant.holder_place)
            }
            None => Code::ACCESS_GRANTED.finding(words),
        }
    }

    fn loses(&self, permission: &Permission) -> Finding {
        let why = match self.last_to_end(permission).filter(|grant| grant.has_expired(self.have.now)) {
            Some(Grant { role, expiry: Expiry::On(date), .. }) => format!("the role `{role}` has expired on {date}"),
            _ => "no role gives that through this object".into(),
        };
        Code::ACCESS_REVOKED.finding(format!("{}, since {why}", self.says(permission, "loses", "leaves")))
    }

    fn warn_of_expiries(&mut self) {
        let warnings = Vec::from_iter(self.grants.keys().filter_map(|permission| self.expiry_warning(permission)));
        self.findings.extend(warnings);
    }

    fn expiry_warning(&self, permission: &Permission) -> Option<Finding> {
        let now = self.have.now;
        let grant = self.last_to_end(permission)?;
        let Expiry::On(date) = grant.expiry else { return None };
        let end = grant.ends_at()?;
        if end <= now || end.duration_since(now) > WARNING_TIME {
            return None;
        }
        let loss = self.says(permission, "will lose", "will leave");
        let words = format!("{loss} on {date}, when the role `{}` expires", grant.role);
        Some(Code::ACCESS_EXPIRING.finding(words).at(&grant.item_place))
    }
}

/// Says when to run again for the next expiry. An expiry beyond the warning time needs no timer, since a resync comes
/// first.
pub fn next_look(grants: &[Grant], now: Timestamp) -> Option<Timestamp> {
    let next = grants.iter().filter_map(Grant::ends_at).filter(|end| now < *end).min()?;
    if next.duration_since(now) > WARNING_TIME {
        return None;
    }
    Some(next.min(now + LONGEST_TIMER))
}

fn unmanaged_access(want: &Desired, live: &Value) -> Option<Finding> {
    if want.scope.is_whole_cluster() || want.extent.integration().has_written(&metadata(live)) {
        return None;
    }
    let is_person = |(holder, _): &(Holder, _)| matches!(holder, Holder::User(login) if !login.starts_with("system:"));
    let (holder, role) = live::rights(live).into_iter().find(is_person)?;
    let name = live["metadata"]["name"].as_str()?;
    let words = format!("RoleBinding/{name} gives `{role}` to {holder}, and no role of the data does");
    Some(Code::UNMANAGED_ACCESS.finding(words))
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
