//! What Kubernetes allows in names, keys and labels. A name must pass before it goes into a URL.

/// Such as a namespace's name.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-") && !text.contains(char::is_uppercase)
}

/// Such as a Secret's name.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, "-")) && !text.contains(char::is_uppercase)
}

/// A key of a Secret's or ConfigMap's data.
pub fn is_data_key(text: &str) -> bool {
    let is_plain = text.chars().all(|char| char.is_ascii_alphanumeric() || "-_.".contains(char));
    is_plain && (1..=253).contains(&text.len()) && text != "." && !text.starts_with("..")
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

pub fn is_annotation_key(text: &str) -> bool {
    is_label_key(&text.to_ascii_lowercase())
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, "-_.")
}

/// Letters and digits, with `inner` allowed between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_alphanumeric = |char: char| char.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|char| is_alphanumeric(char) || inner.contains(char))
}
