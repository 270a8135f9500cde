//! Whether a route's certificate is for its host. Pure.

use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

/// The error completes "its certificate …".
pub fn require_host(pem: &str, host: &str) -> Result<(), &'static str> {
    const UNREADABLE: &str = "is not a certificate in PEM";
    let (_, block) = parse_x509_pem(pem.as_bytes()).map_err(|_| UNREADABLE)?;
    let certificate = block.parse_x509().map_err(|_| UNREADABLE)?;
    let alternatives = certificate.subject_alternative_name().map_err(|_| UNREADABLE)?;
    let alternatives = alternatives.iter().flat_map(|names| &names.value.general_names);
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let mut names = common.chain(alternatives.filter_map(dns_name));
    if names.any(|name| covers(name, host)) { Ok(()) } else { Err("is not for `spec.host`") }
}

fn dns_name<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    match name {
        GeneralName::DNSName(name) => Some(*name),
        _ => None,
    }
}

/// A wildcard stands for any number of labels, and case does not count.
fn covers(name: &str, host: &str) -> bool {
    let name = name.to_lowercase();
    let host = host.to_lowercase();
    match name.strip_prefix('*') {
        Some(domain) if domain.starts_with('.') => host.ends_with(domain),
        _ => name == host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_covers_its_own_host_and_a_wildcard_those_below_it() {
        for (name, host, is_covered) in [
            ("Shop.example.com", "shop.EXAMPLE.com", true),
            ("*.example.com", "shop.example.com", true),
            ("*.example.com", "a.shop.example.com", true),
            ("*.example.com", "example.com", false),
            ("*example.com", "myexample.com", false),
            ("example.com", "shop.example.com", false),
        ] {
            assert_eq!(covers(name, host), is_covered, "{name} {host}");
        }
    }
}
