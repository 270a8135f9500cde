//! The results of a pipeline's steps, as findings. Pure.

use std::collections::BTreeSet;

use super::pipeline::Ran;
use crate::{
    clients::function::wire::NORMAL,
    model::{Code, Finding},
};

const MAX_FINDINGS: usize = 200;

/// Returns the findings, and the keys of the objects that are held back until a value is known.
pub fn findings(ran: &Ran) -> (Vec<Finding>, BTreeSet<&str>) {
    let mut findings = Vec::new();
    let mut held_back = BTreeSet::new();
    for (step, result) in &ran.results {
        let keys = result.message.split_once(": ").into_iter().flat_map(|(_, keys)| keys.split(',')).map(str::trim);
        let mut add = |code: Code, text: &str| {
            if findings.len() < MAX_FINDINGS {
                findings.push(code.finding(format!("step `{step}`: {text}")));
            }
        };
        match (result.severity, result.reason.as_deref()) {
            (NORMAL, Some("DesiredUnknowns")) => {
                for key in keys {
                    // A later step that writes to such a key leaves a fragment with no kind.
                    let is_absent = ran.desired.get(key).is_none_or(|desired| desired["kind"].is_null());
                    if is_absent && held_back.insert(key) {
                        let text = format!("`{key}` is held back until a value that it needs is known");
                        add(Code::COMPOSED_HELD_BACK, &text);
                    }
                }
            }
            (_, Some("ObservedUnknowns")) => {
                for key in keys {
                    let text = format!("`{key}` keeps a live value, because its source is not known now");
                    add(Code::COMPOSED_VALUE_UNKNOWN, &text);
                }
            }
            (NORMAL, _) => add(Code::FUNCTION_RESULT, &result.message),
            _ => add(Code::FUNCTION_WARNING, &result.message),
        }
    }
    (findings, held_back)
}
