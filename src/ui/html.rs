//! The templates, compiled into the binary. Everything that they print is escaped.

use anyhow::Result;
use axum::http::Uri;
use minijinja::{AutoEscape, Environment, HtmlEscape, Value, context, value::Serde};
use serde::{Serialize, de::DeserializeOwned};

use super::board::Pulse;
use crate::{
    bus::since,
    config::Ui,
    model::{Activity, Code, Commit, Finding, Summary, Target},
    status::{app::Health, links, text},
};

macro_rules! views {
    ($($name:literal),*) => {
        [$(($name, concat!(include_str!("templates/parts.html"), include_str!(concat!("templates/", $name, ".html"))))),*]
    };
}

pub struct Templates(Environment<'static>);

/// Turns a part of a view's data back into the type that it came from.
fn typed<T: DeserializeOwned>(value: &Value) -> Option<T> {
    serde_json::from_value(serde_json::to_value(value).ok()?).ok()
}

/// Turns text into HTML, with the names that stand in backticks as code.
fn prose(text: &str) -> Value {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    if !is_balanced {
        return Value::from_safe_string(HtmlEscape(text).to_string());
    }
    let mut html = String::new();
    for (position, part) in text.split('`').enumerate() {
        let is_code = position % 2 == 1;
        let part = HtmlEscape(part);
        html += &if is_code { format!("<code>{part}</code>") } else { part.to_string() };
    }
    Value::from_safe_string(html)
}

impl Templates {
    pub fn new(settings: &Ui) -> Result<Self> {
        let mut jinja = Environment::new();
        let settings = settings.clone();
        jinja.set_auto_escape_callback(|_| AutoEscape::Html);
        for (name, source) in
            views!["absent", "adoption", "app", "apps", "commit", "overview", "plan", "plans", "target", "targets"]
        {
            jinja.add_template(name, source)?;
        }
        jinja.add_filter("quoted", |text: &str| crate::python::quote(text, ""));
        jinja.add_filter("prose", prose);
        jinja.add_filter("branch", |name: &str| {
            name.trim_start_matches("refs/heads/").trim_start_matches("refs/").to_owned()
        });
        jinja.add_filter("health", |health: &Value| typed::<Health>(health).map(|health| health.to_string()));
        jinja.add_filter("ago", |time: &str| {
            time.parse().map(|time| format!("{} ago", text::age(since(time)))).unwrap_or_default()
        });
        jinja.add_filter("told", |activity: &Value| typed::<Activity>(activity).map(|activity| activity.to_string()));
        jinja.add_filter("tally", |summary: &Value| typed::<Summary>(summary).map(|summary| summary.to_string()));
        jinja.add_filter("cure", |name: &str| Code::cure_of(name));
        jinja.add_function("target_path", |reconciler: &str, name: &str| {
            links::target_path(&Target::new(reconciler, name))
        });
        jinja.add_function("source", move |finding: &Value, commit: &Value| {
            links::source(&settings, typed::<Commit>(commit).as_ref(), &typed::<Finding>(finding)?)
        });
        Ok(Self(jinja))
    }

    pub fn render(&self, view: &str, data: &impl Serialize, pulse: &Pulse, uri: &Uri) -> Result<String> {
        let json = format!("?{}format=json", uri.query().map(|query| format!("{query}&")).unwrap_or_default());
        let template = self.0.get_template(view)?;
        let data = Value::from(Serde(data));
        let pulse = Value::from(Serde(pulse));
        Ok(template.render(context! {view, json, data, pulse})?)
    }
}
