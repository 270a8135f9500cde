//! The Jinja of an entry's parameters, with tripled braces.

use super::{
    job::{Cause, Job, Profile},
    sandbox,
};
use crate::model::{Code, Finding};

pub fn has_tags(text: &str) -> bool {
    ["{{{", "{{%", "{{#"].iter().any(|opening| text.contains(opening))
}

/// Fills in a parameter's template, or says why that fails. The call blocks the thread.
pub fn fill(text: &str, namespace: &serde_json::Value) -> Result<String, Finding> {
    let variables = serde_json::json!({"resource": {"namespace": namespace}}).to_string();
    sandbox::run_alone(Job { source: text.into(), profile: Profile::Parameter { variables } }).map_err(|failure| {
        failure.cause.code_or(Code::RENDER_ERROR).finding(match &failure.cause {
            Cause::Jinja { kind, detail: Some(detail) } => format!("{kind}: {detail}"),
            cause => cause.to_string(),
        })
    })
}
