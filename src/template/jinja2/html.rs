//! Jinja2's filters for HTML.

use std::{collections::BTreeSet, sync::LazyLock};

use minijinja::Value;
use regex::{Captures, Regex};

use super::{
    arguments::{self, bind},
    strings::{head, is_space},
    values::{Filter, Outcome, entries, invalid, items, text},
};

pub const FILTERS: &[(&str, Filter)] = &[
    ("e", escape),
    ("escape", escape),
    ("forceescape", |value, arguments| escape(&text(value)?.into(), arguments)),
    ("safe", |value, arguments| arguments::none(arguments).and(text(value)).map(Value::from_safe_string)),
    ("striptags", striptags),
    ("urlize", urlize),
    ("xmlattr", xmlattr),
];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

fn escaped(value: &Value) -> Outcome<String> {
    if value.is_safe() {
        return text(value);
    }
    let signs = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
    Ok(signs.into_iter().fold(text(value)?, |text, (sign, name)| text.replace(sign, name)))
}

fn escape(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    escaped(value).map(Value::from_safe_string)
}

fn striptags(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    let whole = text(value)?;
    let mut rest = whole.as_str();
    let mut kept = String::new();
    while let Some((before, tag)) = rest.split_once('<') {
        let closed = tag.strip_prefix("!--").map_or_else(|| tag.split_once('>'), |comment| comment.split_once("-->"));
        let Some((_, after)) = closed else { break };
        kept += before;
        rest = after;
    }
    kept += rest;
    let words: Vec<&str> = kept.split(is_space).filter(|word| !word.is_empty()).collect();
    Ok(htmlize::unescape(words.join(" ")).into_owned().into())
}

fn xmlattr(value: &Value, arguments: &[Value]) -> Outcome {
    let [autospace] = bind(arguments, ["autospace"])?;
    let ends_name = |char: char| char.is_ascii_whitespace() || "\x0b/>=".contains(char);
    let mut written = String::new();
    for (name, value) in entries(value)?.iter().filter(|(_, value)| !value.is_none() && !value.is_undefined()) {
        if name.as_str().is_none_or(|name| name.contains(ends_name)) {
            return Err(invalid("`xmlattr` gets a key that cannot name an attribute"));
        }
        written += &format!(" {}=\"{}\"", escaped(name)?, escaped(value)?);
    }
    Ok(if autospace.flag_or(true)? { &written } else { written.trim_start_matches(' ') }.into())
}

fn urlize(value: &Value, arguments: &[Value]) -> Outcome {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\S+"));
    let [trim_url_limit, nofollow, target, rel, extra_schemes] =
        bind(arguments, ["trim_url_limit", "nofollow", "target", "rel", "extra_schemes"])?;
    let mut relations = BTreeSet::from(["noopener"]);
    relations.extend(rel.optional_text()?.unwrap_or_default().split_whitespace());
    if nofollow.flag_or(false)? {
        relations.insert("nofollow");
    }
    let mut attributes = format!(" rel=\"{}\"", escaped(&Vec::from_iter(relations).join(" ").into())?);
    if let Some(target) = target.given().filter(|target| target.is_true()) {
        attributes += &format!(" target=\"{}\"", escaped(target)?);
    }
    let schemes = extra_schemes.given().map(items).transpose()?.unwrap_or_default();
    let links = Links {
        attributes,
        longest: trim_url_limit.limit()?,
        schemes: schemes.iter().map(text).collect::<Outcome<_>>()?,
    };
    let linked = |word: &Captures<'_>| {
        let [before, address, after] = without_punctuation(&word[0]);
        format!("{before}{}{after}", links.to(address).as_deref().unwrap_or(address))
    };
    Ok(WORD.replace_all(&escaped(value)?, linked).into_owned().into())
}

/// Splits an escaped word around its core, which keeps the brackets that it has opened itself.
fn without_punctuation(word: &str) -> [&str; 3] {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[(<]|&lt;)*(.*?)(?:[)>.,]|&gt;)*$"));
    let mut core = PARTS.captures(word).and_then(|parts| parts.get(1)).map_or(0..word.len(), |core| core.range());
    for (open, close) in [("(", ")"), ("<", ">"), ("&lt;", "&gt;")] {
        let opened = word[core.clone()].matches(open).count();
        if opened > word[core.clone()].matches(close).count()
            && let Some((offset, _)) = word[core.end..].match_indices(close).take(opened).last()
        {
            core.end += offset + close.len();
        }
    }
    [&word[..core.start], &word[core.clone()], &word[core.end..]]
}

struct Links {
    attributes: String,
    /// A longer address is shown cut.
    longest: usize,
    schemes: Vec<String>,
}

impl Links {
    fn to(&self, address: &str) -> Option<String> {
        static MAIL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\S+@\w[\w.-]*\.\w+$"));
        let Self { attributes, longest, schemes } = self;
        if is_web_address(address) {
            let has_scheme = address.starts_with("http://") || address.starts_with("https://");
            let scheme = if has_scheme { "" } else { "https://" };
            let shown = head(address, *longest);
            let dots = if shown == address { "" } else { "..." };
            return Some(format!("<a href=\"{scheme}{address}\"{attributes}>{shown}{dots}</a>"));
        }
        let is_bare = !(address.starts_with("www.") || address.starts_with('@') || address.contains(':'));
        let mailbox = address.strip_prefix("mailto:").or(is_bare.then_some(address));
        if let Some(mailbox) = mailbox.filter(|mailbox| MAIL.is_match(mailbox)) {
            return Some(format!("<a href=\"mailto:{mailbox}\">{mailbox}</a>"));
        }
        let has_own_scheme = schemes.iter().any(|scheme| address.starts_with(scheme) && address != scheme);
        has_own_scheme.then(|| format!("<a href=\"{address}\"{attributes}>{address}</a>"))
    }
}

fn is_web_address(address: &str) -> bool {
    static WEB: LazyLock<Regex> = LazyLock::new(|| {
        let announced = r"(?:https?://|www\.)(?:[\w%-]+\.)*(?:[a-z]{2,63}|xn--[\w%]{2,})";
        let well_known = r"(?:[\w%-]{2,}\.)+(?:com|edu|gov|info|int|mil|net|org)";
        let numeric = r"https?://(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|\[(?:[0-9a-f]{0,4}:){2}(?:[0-9a-f]{0,4}:?){1,6}\])";
        pattern(&format!(r"(?i)^(?:{announced}|{well_known}|{numeric})(?::[0-9]{{1,5}})?(?:[/?#].*)?$"))
    });
    WEB.is_match(address)
}
