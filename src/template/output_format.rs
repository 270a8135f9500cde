//! The Jinja templates of `output_format`, each rendered by itself over a resource's outputs.

use std::collections::BTreeMap;

use super::{
    job::{Failure, Job, Profile},
    sandbox,
};
use crate::model::{Code, Finding};

#[derive(Debug)]
pub struct Fault(Failure);

impl Fault {
    /// The finding names the kind of error and its line. The library's own message is dropped, since it can quote a
    /// value.
    pub fn finding(&self, secret: &str, key: &str) -> Finding {
        let Failure { line, cause } = &self.0;
        let line = line.map(|line| format!(" on its line {line}")).unwrap_or_default();
        let message = format!("Secret `{secret}`: the template of `{key}` fails{line}: {cause}");
        cause.code_or(Code::TEMPLATE_ERROR).finding(message)
    }
}

/// Checks the syntax of a template. The call blocks the thread.
pub fn check(source: &str) -> Result<(), Fault> {
    sandbox::run_alone(Job { source: source.into(), profile: Profile::OutputSyntax }).map(drop).map_err(Fault)
}

/// The call blocks the thread.
pub fn render(source: &str, outputs: &BTreeMap<String, String>) -> Result<String, Fault> {
    let profile = Profile::Output { outputs: outputs.clone() };
    sandbox::run_alone(Job { source: source.into(), profile }).map_err(Fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(source: &str) -> Result<String, Fault> {
        let outputs = [("db.host", "h"), ("db.password", "a b/c@\"<ü"), ("port", "80"), ("port.tls", "443")];
        render(source, &outputs.map(|(key, value)| (key.to_owned(), value.to_owned())).into())
    }

    #[test]
    fn values_arrive_unchanged_and_dotted_names_read_their_key() {
        for (source, expected) in [
            ("{{ db.password }}\n", "a b/c@\"<ü\n"),
            ("{{ db.password | urlescape }}", "a%20b/c%40%22%3C%C3%BC"),
            ("{{ db['host'].upper() }}:{{ port }},{{ port.tls }},{{ db.name | default('x') }}", "H:80,443,x"),
            ("a {%- b64encode %}{{ db.host }}i{% endb64encode -%} b", "aaGk=b"),
            ("{% b64encode %}  a\n   b\n{% endb64encode %}", "YQogYgo="),
            ("{% raw %}{% b64encode %}{% endraw %}", "{% b64encode %}"),
        ] {
            assert_eq!(rendered(source).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_undefined_or_endless_fails_and_quotes_no_value() {
        let endless = "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}";
        let undefined = [
            "{{ nothing }}",
            "{{ db.name }}",
            "{{ db }}",
            "{{ db | upper }}",
            "{{ 'a' ~ db }}",
            "{{ nothing | urlescape }}",
            "{{ vault('a', 'b') }}",
        ];
        for source in undefined.into_iter().chain(["{{ db.password | abs }}", "{{ open", endless]) {
            assert!(!rendered(source).expect_err(source).finding("s", "k").message.contains("b/c"));
        }
    }
}
