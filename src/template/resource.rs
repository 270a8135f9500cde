//! The Jinja of a file under `resources/`.

pub use super::{job::Lookup, sandbox::Vault};
use super::{
    job::{self, Dialect, Job, Profile, Refused},
    sandbox,
};
use crate::model::{Code, Finding};

const MAX_LOOKUPS: usize = 10_000;

pub struct Fault {
    pub line: u32,
    pub cause: Cause,
}

pub enum Cause {
    /// The finding quotes no secret, and can be shown as it is.
    Finding(Finding),
    /// `detail` can quote any value that the template has seen.
    Jinja { kind: String, detail: Option<String> },
}

/// `answer` serves the calls of `vault`, and gives `None` only for a value that may be absent. The call blocks the
/// thread.
pub fn render(
    source: &str,
    dialect: Dialect,
    variables: &serde_json::Value,
    vault: Vault,
    answer: impl Fn(Lookup) -> Result<Option<String>, Finding>,
) -> Result<String, Fault> {
    let job = Job { source: source.into(), profile: Profile::Resource { dialect, variables: variables.to_string() } };
    let too_many =
        || Code::TEMPLATE_ERROR.finding(format!("it calls `vault` more than the limit of {MAX_LOOKUPS} times"));
    let mut lookups = 0;
    let mut refusal = None;
    let outcome = sandbox::run(job, vault, &mut |lookup| {
        lookups += 1;
        let answered = if lookups > MAX_LOOKUPS { Err(too_many()) } else { answer(lookup) };
        answered.map_err(|finding| {
            refusal = Some(finding);
            Refused
        })
    });
    outcome.map_err(|failure| Fault {
        line: failure.line.unwrap_or(1),
        cause: match (refusal, failure.cause) {
            (Some(finding), _) => Cause::Finding(finding),
            (None, job::Cause::Jinja { kind, detail }) => Cause::Jinja { kind, detail },
            (None, other) => Cause::Finding(other.code_or(Code::TEMPLATE_ERROR).finding(other.to_string())),
        },
    })
}

#[cfg(test)]
mod tests;
