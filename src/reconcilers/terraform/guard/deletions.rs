//! Whether a resource may be deleted or replaced. Pure.

use jiff::civil::Date;
use smol_str::SmolStr;

use super::{Rules, plan::ResourceChange};
use crate::{
    catalog::Field,
    model::{Code, Finding, Verb},
};

/// Resources of these types hold no data, so deleting them needs no approval.
const ALWAYS_DELETABLE: [&str; 5] =
    ["random_id", "random_password", "aws_iam_user_policy", "aws_lb_target_group_attachment", "cloudflare_record"];

#[derive(Debug, PartialEq, Hash)]
pub struct Approval {
    kind: SmolStr,
    name: SmolStr,
    /// The approval holds through the end of this day, in UTC.
    expiration: Date,
}

impl Approval {
    /// The error is a warning: such an entry approves nothing, and the others hold.
    pub fn read(item: Field<'_>) -> Result<Self, Finding> {
        let read = || {
            let written: Field<'_> = item.required("expiration")?;
            let date = written.read::<&str>().ok().and_then(exact_date);
            Ok(Self {
                kind: item.name("type")?,
                name: item.name("name")?,
                expiration: date.ok_or_else(|| written.mismatch("a date as YYYY-MM-DD"))?,
            })
        };
        let name = item.name("name").map(|name| format!(" of `{name}`")).unwrap_or_default();
        read().map_err(|fault: Finding| {
            Code::INVALID_APPROVAL
                .finding(format!("the approval{name} does not count: {}", fault.message))
                .at(&item.place())
        })
    }
}

/// Reads `YYYY-MM-DD`, and none of the other forms that the parser knows.
fn exact_date(text: &str) -> Option<Date> {
    text.parse::<Date>().ok().filter(|date| date.to_string() == text)
}

pub fn faults(resource: &ResourceChange<'_>, verb: Verb, rules: &Rules, today: Date) -> Vec<Finding> {
    let ResourceChange { address, kind, .. } = resource;
    let mut faults = Vec::new();
    let fate = match (verb, resource.action_reason.as_deref()) {
        (Verb::Delete, _) => "deleted",
        (_, Some("replace_because_tainted")) => {
            "replaced, because an earlier create failed halfway and left it tainted"
        }
        _ => "replaced",
    };

    let name = approval_name(resource);
    let fitting = rules
        .approvals
        .iter()
        .filter(|approval| approval.kind == *kind && (approval.name == *address || approval.name == name));
    let expiration = fitting.map(|approval| approval.expiration).max();
    let is_approved = expiration.is_some_and(|last_day| today <= last_day);
    let needs_approval = !rules.allows_deletion && !ALWAYS_DELETABLE.contains(&kind.as_str());
    if needs_approval && !is_approved {
        let expired = expiration.map(|date| format!("; its approval expired on {date}")).unwrap_or_default();
        let entry = format!("{{type: {kind}, name: {name}, expiration: YYYY-MM-DD}}");
        faults.push(
            Code::DELETION_NOT_APPROVED
                .finding(format!("{address} would be {fate}, which needs {entry} in `deletionApprovals`{expired}"))
                .at(&rules.place),
        );
    }

    match resource.change.protection() {
        Ok(Some(protection)) => {
            faults.push(
                Code::DELETION_PROTECTED
                    .finding(format!("{address} would be {fate}, and has `{protection}`"))
                    .help("switch that off, and apply, before it is deleted"),
            );
        }
        Err(fault) => faults.push(fault),
        Ok(None) => {}
    }
    faults
}

/// An approval names a resource in a module by the outermost call, since every module may call its resource `this`.
fn approval_name<'a>(resource: &'a ResourceChange<'_>) -> &'a str {
    match resource.module_address.as_deref().filter(|module| !module.is_empty()) {
        Some(module) => module.split(['.', '[']).nth(1).unwrap_or(module),
        None => &resource.name,
    }
}
