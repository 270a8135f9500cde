//! The page behind the real oauth2-proxy, with the shipped flags. Vault is the identity provider.

use std::{fs, process::Command};

use reqwest::{Client, Method, Response, header, redirect};
use serde_json::{Value, json};

use crate::support::{
    answers,
    browser::Browser,
    process::{Process, free_port},
    site::Site,
    until,
    vault::Vault,
};

const PROVIDER: &str = "identity/oidc/provider/default";

/// With the addresses of the test in place of the pod's.
fn shipped_flags(address: &str, upstream: &str) -> Vec<String> {
    let shipped = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/components/ui/ui.yaml")).unwrap();
    let deployment: Value = serde_saphyr::from_str(shipped.split("\n---\n").next().unwrap()).unwrap();
    let flags = deployment["spec"]["template"]["spec"]["containers"][1]["args"].as_array().unwrap();
    let adapted = |flag: &Value| {
        flag.as_str().unwrap().replace("0.0.0.0:4180", address).replace("http://127.0.0.1:8081", upstream)
    };
    let flags = Vec::from_iter(flags.iter().map(adapted));
    assert!(flags.contains(&format!("--http-address={address}")) && flags.contains(&format!("--upstream={upstream}")));
    flags
}

fn cookies(reply: &Response) -> Vec<String> {
    let all = reply.headers().get_all(header::SET_COOKIE).iter();
    all.map(|cookie| cookie.to_str().unwrap().split(';').next().unwrap().into()).collect()
}

/// Does what a person does on Vault's login page, and returns the session's cookies.
async fn sign_in(vault: &Vault, proxy: &str) -> Vec<String> {
    vault.post("sys/auth/userpass", json!({"type": "userpass"})).await;
    vault.post("auth/userpass/users/user-a", json!({"password": "marker-password"})).await;
    let login = vault.post("auth/userpass/login/user-a", json!({"password": "marker-password"})).await;
    let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).build().unwrap();
    let start = client.get(format!("{proxy}/oauth2/start")).send().await.unwrap();
    let (_, query) = start.headers()[header::LOCATION].to_str().unwrap().split_once('?').unwrap();
    let authorize = client.get(format!("{}/v1/{PROVIDER}/authorize?{query}", vault.url));
    let granted = authorize.bearer_auth(login["auth"]["client_token"].as_str().unwrap()).send().await.unwrap();
    let granted: Value = granted.json().await.unwrap();
    let answer = ["code", "state"].map(|key| (key, granted[key].as_str().unwrap_or_else(|| panic!("{granted}"))));
    let callback = url::Url::parse_with_params(&format!("{proxy}/oauth2/callback"), answer).unwrap();
    cookies(&client.get(callback).header(header::COOKIE, cookies(&start).join("; ")).send().await.unwrap())
}

#[tokio::test]
async fn it_needs_a_login_stays_live_behind_it_and_says_when_the_session_has_ended() {
    let mut served = Site::new().await.served(1).await;
    let (vault, page) = (&served.site.vault, served.site.page(&served.broker.url()).await);
    let address = format!("127.0.0.1:{}", free_port());
    let (url, callback) = (format!("http://{address}"), format!("http://{address}/oauth2/callback"));
    vault.post("identity/oidc/client/page", json!({"redirect_uris": [callback], "assignments": ["allow_all"]})).await;
    let client = vault.call(Method::GET, "identity/oidc/client/page", json!({})).await.unwrap()["data"].take();
    let issuer = format!("{}/v1/{PROVIDER}", vault.url);
    let settings = [
        ("OIDC_ISSUER_URL", &*issuer),
        ("CLIENT_ID", client["client_id"].as_str().unwrap()),
        ("CLIENT_SECRET", client["client_secret"].as_str().unwrap()),
        ("COOKIE_SECRET", "marker-cookie-16"),
        ("EMAIL_DOMAINS", "*"),
        // The rest is for a provider that knows no addresses, and for plain HTTP.
        ("OIDC_EMAIL_CLAIM", "sub"),
        ("SCOPE", "openid"),
        ("COOKIE_SECURE", "false"),
        ("REDIRECT_URL", &callback),
    ];
    let mut command = Command::new("oauth2-proxy");
    command.args(shipped_flags(&address, &page.url));
    command.envs(settings.map(|(name, value)| (format!("OAUTH2_PROXY_{name}"), value)));
    let proxy = Process::start(&mut command, &served.site.folder.path().join("proxy.log"));
    until("the proxy", async || answers(&format!("{url}/ping")).await).await;
    assert!(!answers(&url).await && !answers(&format!("{url}/?format=json")).await);

    let (session, browser) = (sign_in(vault, &url).await, Browser::start().await);
    assert!(session.iter().any(|cookie| cookie.starts_with("_oauth2_proxy=")), "{}", proxy.log());
    browser.open(&format!("{url}/ping")).await;
    for cookie in &session {
        browser.evaluate(&format!("document.cookie = '{cookie}; path=/'")).await;
    }
    browser.open(&url).await;
    browser.shows("Nothing needs attention").await;
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: many");
    served.push().await;
    browser.shows("1 target needs attention").await;
    // The browser may have asked for an icon before it had the session.
    assert_eq!(browser.errors().await.iter().find(|error| !error.contains("favicon.ico")), None);

    browser.evaluate("document.cookie = '_oauth2_proxy=; path=/; max-age=0'").await;
    browser.shows("Your session has ended").await;
    browser.shows("1 target needs attention").await;
}
