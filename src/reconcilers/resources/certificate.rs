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
    let mut names = common
        .chain(alternatives.filter_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None }));
    let covers = |name: &str| {
        let name = name.to_lowercase();
        let host = host.to_lowercase();
        name.strip_prefix('*')
            .filter(|domain| domain.starts_with('.'))
            .map_or(name == host, |domain| host.ends_with(domain))
    };
    if names.any(covers) { Ok(()) } else { Err("is not for `spec.host`") }
}
