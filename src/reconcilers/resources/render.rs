//! From an entry to its object. It blocks while it reads Vault.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{certificate, entry::Entry, secrets::Secrets};
use crate::{
    k8s::object::{InvalidObject, Object, link_rules, retain},
    model::{Code, Finding, Place},
    redact::{Mask, PLACEHOLDER, texts_in},
    template::resource::{self, Cause, Fault},
    yaml::{self, Syntax},
};

const MAX_OBJECT_BYTES: usize = 64 << 20;
/// A shorter value may stand in any text by chance.
const MIN_SECRET_BYTES: usize = 8;
const TLS_KEYS: [&str; 6] =
    ["termination", "insecureEdgeTerminationPolicy", "certificate", "key", "caCertificate", "destinationCACertificate"];

type Outcome = Result<Arc<Object>, Finding>;

pub struct Rendered {
    pub entry: Arc<Entry>,
    pub outcome: Outcome,
    /// The entry needs Vault, and has got placeholders instead.
    pub is_unread: bool,
    pub mask: Mask,
    /// The Vault paths and fields that the entry has asked for.
    pub asked: BTreeSet<String>,
    pub versions: crate::model::VaultVersions,
}

impl Rendered {
    pub fn with_placeholders(entry: &Arc<Entry>) -> Self {
        let rendered = Self::with(entry, &Secrets::placeholders(), None);
        Self { is_unread: !rendered.asked.is_empty(), mask: Mask::default(), ..rendered }
    }

    /// Renders the entry again, with real secrets. `secrets` gets the names that the first rendering has asked for.
    pub fn with_secrets(self, secrets: impl FnOnce(BTreeSet<String>) -> Secrets) -> Self {
        Self::with(&self.entry, &secrets(self.asked), Some(&self.outcome))
    }

    /// `outline` is what placeholders gave, when these are the real secrets.
    fn with(entry: &Arc<Entry>, secrets: &Secrets, outline: Option<&Outcome>) -> Self {
        let outcome = object(entry, secrets, outline).map(Arc::new);
        let used = secrets.used();
        let versions = used.versions.newest();
        let long = used.values.iter().map(String::as_str).filter(|value| value.len() >= MIN_SECRET_BYTES);
        Self {
            entry: entry.clone(),
            outcome,
            is_unread: false,
            mask: Mask::of(long),
            asked: used.names.clone(),
            versions,
        }
    }
}

fn fault(entry: &Entry, code: Code, line: u32, why: &str) -> Finding {
    code.finding(format!("`{}`: {why}", entry.file)).at(&Place { file: entry.file.clone(), line })
}

fn object(entry: &Entry, secrets: &Secrets, outline: Option<&Outcome>) -> Result<Object, Finding> {
    let is_real = outline.is_some();
    // Filters can disguise a secret, so once one was read, nothing that the template or the parser says is passed on.
    let may_quote = || !is_real || secrets.used().values.is_empty();
    let text = filled(entry, secrets, may_quote)?;
    let unfit = |line, why: &str| fault(entry, Code::RENDER_ERROR, line, why);
    let documents = yaml::parse_all(text.as_ref().map_or(&entry.content, String::as_bytes), Syntax::of(&entry.file));
    let mut documents = documents.map_err(|error| match text {
        None => unfit(error.line, &error.cause),
        Some(_) if may_quote() => unfit(1, &format!("line {} of what it renders: {}", error.line, error.cause)),
        Some(_) => unfit(1, &format!("what it renders does not parse, from line {}", error.line)),
    })?;
    documents.retain(|document| document.value != yaml::Value::Null);
    let [document] = &documents[..] else {
        return Err(unfit(1, &format!("it gives {} documents, where one object is needed", documents.len())));
    };
    let mut bytes_left = MAX_OBJECT_BYTES;
    let mut body =
        document.to_json(&mut bytes_left).ok_or_else(|| unfit(1, "it unfolds into more than the limit of 64 MiB"))?;
    retain(&mut body, "", |key, _| key != "$schema");
    if let Some(url) = &entry.url {
        link_rules(&mut body, url);
    }
    let mut object =
        Object::new(body, &entry.place).map_err(|why: InvalidObject| unfit(1, &format!("its object {why}")))?;
    object.template = Some(entry.file.clone());
    if object.id.kind == "List" {
        return Err(unfit(1, "it gives a List, where one object is needed"));
    }
    if !secrets.used().names.is_empty() || entry.tls.is_some() {
        let variables = entry.template.as_ref().map_or("", |(_, variables)| variables);
        object.open_text = Some(format!("{}\n{variables}", String::from_utf8_lossy(&entry.content)).into());
    }
    if outline.is_some_and(|outline| is_named_by_secret(&object, outline)) {
        return Err(unfit(1, "its kind or name depends on a value from Vault"));
    }
    add_certificate(&mut object, entry, secrets)?;
    validated(object, entry, secrets, is_real)
}

/// Kind and name are reported, so each word of them must be known without the secrets.
fn is_named_by_secret(object: &Object, outline: &Outcome) -> bool {
    match (outline, &object.open_text) {
        (Ok(outline), _) => (&outline.id, &outline.api_version) != (&object.id, &object.api_version),
        (Err(_), Some(open)) => {
            let shown = format!("{} {}", object.api_version, object.id);
            !shown.split(|letter: char| !letter.is_alphanumeric()).all(|word| open.contains(word))
        }
        (Err(_), None) => false,
    }
}

/// Fills in the entry's template. The result is `None` for a file that is no template.
fn filled(entry: &Entry, secrets: &Secrets, may_quote: impl Fn() -> bool) -> Result<Option<String>, Finding> {
    let Some((dialect, variables)) = &entry.template else { return Ok(None) };
    let source = str::from_utf8(&entry.content).map_err(|error| {
        let line = entry.content[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        fault(entry, Code::RENDER_ERROR, line as u32, "the file is not UTF-8").help("save it as UTF-8")
    })?;
    let too_deep = |_| Code::INVALID_DATA.finding("its `variables` are nested too deeply").at(&entry.place);
    let variables = serde_json::from_str(variables).map_err(too_deep)?;
    match resource::render(source, *dialect, &variables, secrets.source(), |lookup| secrets.field(lookup)) {
        Ok(text) => Ok(Some(text)),
        Err(failure) => Err(template_finding(entry, failure, may_quote())),
    }
}

fn template_finding(entry: &Entry, Fault { line, cause }: Fault, may_quote: bool) -> Finding {
    match cause {
        Cause::Finding(finding) => {
            finding.about(format_args!("`{}`", entry.file)).at(&Place { file: entry.file.clone(), line })
        }
        Cause::Jinja { kind, detail: Some(detail) } if may_quote => {
            fault(entry, Code::TEMPLATE_ERROR, line, &format!("{kind}: {detail}"))
        }
        Cause::Jinja { kind, .. } => fault(entry, Code::TEMPLATE_ERROR, line, &kind),
    }
}

fn add_certificate(route: &mut Object, entry: &Entry, secrets: &Secrets) -> Result<(), Finding> {
    let Some((path, version)) = &entry.tls else { return Ok(()) };
    let read = secrets.entry(path, Some(*version), &[]).map_err(|error| error.finding(&route.id).at(&entry.place))?;
    let Some(mut values) = read else { return Ok(()) };
    let spec = &route.body["spec"];
    let can_hold_tls = spec.is_object() && (spec["tls"].is_null() || spec["tls"].is_object());
    if !can_hold_tls {
        return Err(route.finding(Code::INVALID_OBJECT, "has no mapping as `spec` or `spec.tls`"));
    }
    values.0.retain(|key, _| TLS_KEYS.contains(&key.as_str()));
    if let Some(pem) = values.0.get("certificate")
        && let Some(host) = spec["host"].as_str()
    {
        certificate::require_host(pem, host).map_err(|why| {
            route.finding(Code::INVALID_OBJECT, format_args!("has a certificate in `{path}` that {why}"))
        })?;
    }
    secrets.used().values.extend(values.0.get("key").cloned());
    for (key, value) in values.0 {
        route.body["spec"]["tls"][key] = value.into();
    }
    Ok(())
}

fn validated(object: Object, entry: &Entry, secrets: &Secrets, is_real: bool) -> Result<Object, Finding> {
    let is_json = |value: &Value| {
        value.as_str().is_some_and(|text| text.parse::<Value>().is_ok() || !is_real && text.contains(PLACEHOLDER))
    };
    if entry.validates_json
        && let Some(data) = object.body["data"].as_object()
        && let Some((key, _)) = data.iter().find(|(_, value)| !is_json(value))
    {
        return Err(
            object.finding(Code::INVALID_OBJECT, format_args!("has no JSON as `data.{}`", object.shown_field(key)))
        );
    }
    let annotations = texts_in(&object.body["metadata"]["annotations"]);
    let is_exposed =
        |value: &String| value.len() >= MIN_SECRET_BYTES && annotations.iter().any(|text| text.contains(value));
    if is_real && object.id.is_core("Secret") && secrets.used().values.iter().any(is_exposed) {
        return Err(
            object.finding(Code::INVALID_OBJECT, "has a value from Vault in an annotation, which is not kept secret")
        );
    }
    Ok(object)
}
