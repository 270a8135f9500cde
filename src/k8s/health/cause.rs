//! Why an object is not healthy. Our own words are kept apart from live text, which may hold a secret. Pure.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use smol_str::SmolStr;

use crate::redact::HIDDEN;

/// How much live text a finding may show.
#[derive(Debug, PartialEq, Hash)]
pub enum Disclosure {
    All,
    /// A finding shows no image and no message. Of a name, it shows only the start that is made of these words.
    OnlyWords(BTreeSet<SmolStr>),
}

impl Disclosure {
    pub(super) fn name(&self, name: &str) -> String {
        let Self::OnlyWords(open) = self else { return name.into() };
        let is_open = |word: &&str| open.contains(word.trim_end_matches('-'));
        let start: String = name.split_inclusive('-').take_while(is_open).collect();
        if start == name { start } else { start + HIDDEN }
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    parts: Vec<Part>,
    witness: Option<Witness>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Words(String),
    Name(String),
    Quote(String),
}

/// A pod that has the fault.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Witness {
    namespace: String,
    pod: String,
    evidence: Evidence,
}

/// Where a pod shows more about its fault.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Description,
    Logs { container: String },
    PreviousLogs { container: String },
}

impl<T: Into<String>> From<T> for Cause {
    fn from(words: T) -> Self {
        Self::default().words(words)
    }
}

impl Cause {
    pub fn words(mut self, words: impl Into<String>) -> Self {
        self.parts.push(Part::Words(words.into()));
        self
    }

    /// Appends the name of a live thing, in backticks.
    pub fn name(mut self, name: &str) -> Self {
        self.parts.push(Part::Name(name.into()));
        self
    }

    /// Appends live text, such as an image or the message of a controller.
    pub fn quote(mut self, text: &str) -> Self {
        self.parts.push(Part::Quote(text.into()));
        self
    }

    pub fn seen_in(self, pod: &Pod, evidence: Evidence) -> Self {
        let namespace = pod.metadata.namespace.clone().unwrap_or_default();
        let witness = pod.metadata.name.clone().map(|pod| Witness { namespace, pod, evidence });
        Self { witness, ..self }
    }

    /// Puts a controller's reason in front.
    pub fn after(mut self, reason: &str) -> Self {
        self.parts.insert(0, Part::Words(format!("{reason}, ")));
        self
    }

    pub fn text(&self, disclosure: &Disclosure) -> String {
        let shown = |part: &Part| match part {
            Part::Words(words) => words.clone(),
            Part::Name(name) => format!("`{}`", disclosure.name(name)),
            Part::Quote(text) if *disclosure == Disclosure::All => text.clone(),
            Part::Quote(_) => HIDDEN.into(),
        };
        self.parts.iter().map(shown).collect()
    }

    /// The command that shows more. It names the pod, which the text does not, since the text must outlast the pod.
    pub fn command(&self, disclosure: &Disclosure) -> Option<String> {
        let Witness { namespace, pod, evidence } = self.witness.as_ref()?;
        if *disclosure != Disclosure::All {
            return Some(format!("kubectl -n {namespace} get pods"));
        }
        let command = match evidence {
            Evidence::Description => format!("describe pod {pod}"),
            Evidence::Logs { container } => format!("logs {pod} -c {container}"),
            Evidence::PreviousLogs { container } => format!("logs {pod} -c {container} --previous"),
        };
        Some(format!("kubectl -n {namespace} {command}"))
    }
}
