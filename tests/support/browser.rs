//! Headless Chromium, driven over WebDriver.

use std::{fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    answers, http,
    process::{Process, free_port},
    until,
};

pub struct Browser {
    session: String,
    _processes: [Process; 2],
    _folder: TempDir,
}

impl Browser {
    /// The browser is started here and not by the driver, so that it ends with the test.
    pub async fn start() -> Self {
        let (folder, debugging, port) = (TempDir::new().unwrap(), free_port(), free_port());
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
        ]);
        chromium.args(["--disable-component-update", "--disable-sync", "--no-proxy-server", "--disable-dev-shm-usage"]);
        chromium
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--remote-debugging-port={debugging}"));
        chromium.arg(format!("--user-data-dir={}", folder.path().display())).arg("about:blank");
        let chromium = Process::start(&mut chromium, &folder.path().join("chromium.log"));
        let driver = Process::start(
            Command::new("chromedriver").arg(format!("--port={port}")),
            &folder.path().join("driver.log"),
        );
        let url = format!("http://127.0.0.1:{port}");
        until("the browser", async || {
            answers(&format!("http://127.0.0.1:{debugging}/json")).await && answers(&format!("{url}/status")).await
        })
        .await;
        let mut browser = Self { session: url, _processes: [driver, chromium], _folder: folder };
        let wanted = json!({"goog:chromeOptions": {"debuggerAddress": format!("127.0.0.1:{debugging}")}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let id = browser.call("session", json!({"capabilities": {"alwaysMatch": wanted}})).await["sessionId"].take();
        browser.session += &format!("/session/{}", id.as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let request = http().post(format!("{}/{path}", self.session)).timeout(std::time::Duration::from_secs(60));
        let mut reply: Value = request.json(&body).send().await.unwrap().json().await.unwrap();
        assert!(reply["value"]["error"].is_null(), "{path}: {reply}");
        reply["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn open(&self, url: &str) {
        self.call("url", json!({"url": url})).await;
    }

    /// Presses the browser's Back button, once the page that it leaves has loaded.
    pub async fn back(&self) {
        until("the page to load", async || self.evaluate("document.readyState").await == "complete").await;
        self.call("back", json!({})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until a reader can see `text`.
    pub async fn shows(&self, text: &str) {
        let mut printed = Value::Null;
        until(&format!("the page to show {text}"), async || {
            let seen = self.evaluate("document.body?.innerText ?? ''").await;
            let is_shown = seen.as_str().unwrap().contains(text);
            if !is_shown && seen != printed {
                // The test's output is shown only if it fails.
                println!("{} shows {seen}", self.evaluate("location.href").await);
                printed = seen;
            }
            is_shown
        })
        .await;
    }

    /// A tab and a line feed stand for those keys.
    pub async fn press(&self, keys: &str) {
        let keys = keys.replace('\t', "\u{e004}").replace('\n', "\u{e007}");
        let strokes: Vec<_> =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))).collect();
        self.call("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).await;
    }

    pub async fn become_device(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false}),
        )
        .await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .await;
    }

    /// What the console has called errors since the last call, such as a breach of the content security policy.
    pub async fn errors(&self) -> Vec<String> {
        self.call("se/log", json!({"type": "browser"}))
            .await
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["message"].to_string())
            .collect()
    }

    pub async fn screenshot(&self, file: &Path) {
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        fs::write(file, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}
