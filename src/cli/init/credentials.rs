//! New passwords for the broker's accounts, and a certificate for its servers.

use anyhow::Result;
use rand::distr::{Alphanumeric, SampleString};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use secrecy::{ExposeSecret, SecretString};

pub const FOLDER: &str = "secrets";
const CERTIFICATE_YEARS: i32 = 10;

/// Returns the name in [`FOLDER`] and the content of each file.
pub fn files(namespace: &str, slack_hook: Option<SecretString>) -> Result<Vec<(&'static str, String)>> {
    let [worker, notifier, bot, reader, operator, webhook] = std::array::from_fn(|_| password());
    let broker = format!(
        "WORKER_PASSWORD={worker}\nNOTIFIER_PASSWORD={notifier}\nBOT_PASSWORD={bot}\nREADER_PASSWORD={reader}\n\
         OPERATOR_PASSWORD={operator}\n"
    );
    let url = |user: &str, password: &str, host: &str| format!("NATS_URL=tls://{user}:{password}@{host}:4222\n");
    let hook = slack_hook.map(|hook| format!("TRUEUP_SLACK_WEBHOOK_URL={}\n", hook.expose_secret()));
    let mut files = vec![
        (".gitignore", "*\n".into()),
        ("nats.env", broker),
        ("worker.env", format!("{}TRUEUP_WEBHOOK_SECRET={webhook}\n", url("worker", &worker, "trueup-nats"))),
        ("notifier.env", url("notifier", &notifier, "trueup-nats") + &hook.unwrap_or_default()),
        ("operator.env", url("operator", &operator, "localhost")),
    ];
    files.extend(certificates(namespace)?);
    Ok(files)
}

/// A password starts with a letter, since the broker would read one that starts with a digit as a number.
fn password() -> String {
    format!("p{}", Alphanumeric.sample_string(&mut rand::rng(), 32))
}

/// The authority's key is not kept, so nothing else can ever be signed with it.
fn certificates(namespace: &str) -> Result<[(&'static str, String); 3]> {
    let year = i32::from(jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).year());
    let named = |name: &str, hosts: Vec<String>| {
        let mut parameters = CertificateParams::new(hosts)?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.not_after = date_time_ymd(year + CERTIFICATE_YEARS, 1, 1);
        anyhow::Ok(parameters)
    };
    let mut authority = named("trueup-nats authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    // People come through a port-forward, and so as `localhost`.
    let hosts = ["trueup-nats", "*.trueup-nats", &format!("trueup-nats.{namespace}.svc"), "localhost"];
    let mut server = named("trueup-nats", hosts.map(String::from).into())?;
    // The servers are also each other's clients.
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let server = server.signed_by(&key, &authority)?;
    Ok([("ca.crt", authority.pem()), ("tls.crt", server.pem()), ("tls.key", key.serialize_pem())])
}
