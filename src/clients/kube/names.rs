//! What Kubernetes allows in names, keys and labels. A name must pass before it goes into a URL.

/// A namespace's name must be a DNS label.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-") && !text.contains(char::is_uppercase)
}

/// The name of a Secret, and of most other objects, must be a DNS subdomain.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, "-")) && !text.contains(char::is_uppercase)
}

/// Whether `text` may be a key of a Secret's or ConfigMap's data.
pub fn is_data_key(text: &str) -> bool {
    let is_plain = text.chars().all(|char| char.is_ascii_alphanumeric() || "-_.".contains(char));
    is_plain && (1..=253).contains(&text.len()) && text != "." && !text.starts_with("..")
}

pub fn is_label_key(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, name)) if is_dns_subdomain(prefix) => name,
        Some(_) => return false,
        None => text,
    };
    !name.is_empty() && is_label_value(name)
}

pub fn is_annotation_key(text: &str) -> bool {
    is_label_key(&text.to_ascii_lowercase())
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, "-_."))
}

/// Whether `text` consists of letters and digits, with `inner` allowed between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_alphanumeric = |char: char| char.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|char| is_alphanumeric(char) || inner.contains(char))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_has_its_own_rules() {
        let long = "a".repeat(64);
        for (text, dns_label, dns_subdomain, data_key, label_key) in [
            ("shop-1", true, true, true, true),
            ("Shop", false, false, true, true),
            ("shop.example", false, true, true, true),
            ("-shop", false, false, true, false),
            ("example.com/tier", false, false, false, true),
            ("Example.com/tier", false, false, false, false),
            ("..", false, false, false, false),
            ("", false, false, false, false),
            (long.as_str(), false, true, true, false),
        ] {
            assert_eq!(is_dns_label(text), dns_label, "{text}");
            assert_eq!(is_dns_subdomain(text), dns_subdomain, "{text}");
            assert_eq!(is_data_key(text), data_key, "{text}");
            assert_eq!(is_label_key(text), label_key, "{text}");
        }
    }
}
