//! A private repository, which real git serves over https to the token of `authentication.code`.

use std::{
    collections::BTreeSet,
    io::Write,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{SAAS, gist, plan, shop};
use crate::support::{kube::Namespace, listener::listen_tls, repo::SERVICE_URL, site::Site};

const TOKEN: &str = "marker-code-token";

struct GitServer {
    url: String,
    /// The repositories that the token was shown for.
    opened: Arc<Mutex<BTreeSet<String>>>,
}

impl GitServer {
    /// It serves the service's repository under any name, but sends `moved` on to `successor`.
    async fn start(site: &Site, namespace: &Namespace, successor: String) -> Self {
        let folder = site.service.path.clone();
        let opened = Arc::<Mutex<BTreeSet<String>>>::default();
        let seen = opened.clone();
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")));
        let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            if let Some(rest) = uri.to_string().strip_prefix("/acme/moved") {
                return Redirect::temporary(&format!("{successor}/acme/shop{rest}")).into_response();
            }
            if headers.get("authorization").is_none_or(|proof| *proof != login) {
                return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"git\"")]).into_response();
            }
            seen.lock().unwrap().extend(uri.path().split('/').nth(2).map(String::from));
            upload_pack(&folder, &body)
        };
        Self { url: listen_tls(Router::new().fallback(answer), &namespace.kube.tls).await, opened }
    }

    fn opened(&self) -> Vec<String> {
        self.opened.lock().unwrap().iter().cloned().collect()
    }
}

fn upload_pack(folder: &Path, request: &[u8]) -> Response {
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).args(request.is_empty().then_some("--advertise-refs")).arg(folder);
    let mut child = git.env("GIT_PROTOCOL", "version=2").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(request).unwrap();
    let kind = format!("application/x-git-upload-pack-{}", if request.is_empty() { "advertisement" } else { "result" });
    ([("content-type", kind)], child.wait_with_output().unwrap().stdout).into_response()
}

#[tokio::test]
async fn the_token_opens_a_private_repository_and_goes_nowhere_else() {
    let (site, namespace) = shop().await;
    let other = GitServer::start(&site, &namespace, String::new()).await;
    let forge = GitServer::start(&site, &namespace, other.url.clone()).await;
    site.file(
        ".gitconfig",
        &format!("[credential]\nhelper = store\n[http]\nsslCAInfo = {:?}\n", namespace.kube.tls.ca),
    );
    let private = format!("{}/acme/shop", forge.url);
    site.repo.replace(SAAS, SERVICE_URL, &private).replace("services/shop/app.yml", SERVICE_URL, &private).commit();
    let verdict = async |flags: &[&str]| gist(&plan(&site, flags).await);
    assert_eq!(verdict(&[]).await, "failed: ; unreachable");

    let authentication = "authentication: {code: {path: secret/shop/code, field: token}}\nimagePatterns:";
    site.repo.replace(SAAS, "imagePatterns:", authentication);
    site.vault.write("shop/code", json!({"token": TOKEN})).await;
    let said = plan(&site, &[]).await.to_string();
    assert!(said.contains("`authentication.code` is not for this https server"), "{said}");

    site.vault.write("shop/code", json!({"token": TOKEN, "url": forge.url})).await;
    let unmerged = ["--since", "main", "--trust", "main"];
    assert_eq!(verdict(&unmerged).await, "in-sync: ; not-read");
    assert_eq!(forge.opened(), [""; 0]);

    site.repo.commit();
    assert_eq!(verdict(&[]).await, "planned: create web; ");
    site.repo.replace(SAAS, "TOKEN_KEY: token", "TOKEN_KEY: token\n      REPLICAS: 2");
    assert_eq!(verdict(&unmerged).await, "planned: create web; ");
    assert!(!site.folder.path().join(".git-credentials").exists());

    site.repo.replace(SAAS, &private, &format!("{}/acme/new", forge.url));
    assert_eq!(verdict(&unmerged).await, "in-sync: ; unlisted-source, not-read");
    site.repo.replace(SAAS, "/acme/new", "/acme/moved").replace("services/shop/app.yml", "/acme/shop", "/acme/moved");
    assert_eq!(verdict(&[]).await, "failed: ; unreachable");
    assert_eq!(forge.opened(), ["shop"]);
    assert_eq!(other.opened(), [""; 0]);
}
