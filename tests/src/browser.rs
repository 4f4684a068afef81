//! Headless Chromium, driven through WebDriver.

use std::net::TcpStream;
use std::process::Command;
use std::thread;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{PATIENCE, Port, Process, Sandbox, block_on, wait_for, wait_for_some};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Chromium's own interface and spare processes, which take half the processor time of a start.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,InitialWebUI,\
     SpareRendererForSitePerProcess,RenderDocument",
    "--window-size=1400,1000",
];
/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// A browser with an empty profile. Elements are named by CSS selectors, and waited for.
pub struct Browser {
    client: reqwest::Client,
    session: String,
    origin: String,
    _driver: Process,
    _port: Port,
    /// Its drop ends Chromium, which outlives the driver.
    _sandbox: Sandbox,
}

impl Browser {
    /// A browser for the server at `address`.
    pub fn start(address: &str) -> Self {
        let (sandbox, port) = (Sandbox::default(), Port::reserve());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.address().port())).current_dir(sandbox.path(""));
        command.env("HOME", sandbox.path("")).env("TMPDIR", sandbox.path(""));
        let mut driver = sandbox.process("chromedriver", command);
        driver.spawn();
        wait_for("chromedriver to listen", || TcpStream::connect(port.address()).is_ok());

        // reqwest wants one even for plain HTTP. An error means that it is there already.
        #[allow(deprecated, reason = "ring is the one provider in the build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build();
        let mut browser = Self {
            client: client.expect("an HTTP client"),
            session: format!("http://{}/session", port.address()),
            origin: format!("http://{address}"),
            _driver: driver,
            _port: port,
            _sandbox: sandbox,
        };
        let mut flags = FLAGS.to_vec();
        // Chromium refuses to start its own sandbox as root.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE", "performance": "ALL"},
        });
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wishes}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().expect("a session"));
        browser
    }

    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Value> {
        let request = self.client.request(method, format!("{}{path}", self.session));
        let request = request.body(body.map_or_default(|body| body.to_string()));
        let answer = block_on(async { request.send().await?.bytes().await }).expect("chromedriver answers");
        let value = serde_json::from_slice::<Value>(&answer).expect("JSON")["value"].take();
        if value.get("error").is_some() { Err(value["message"].clone()) } else { Ok(value) }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, Some(body)).expect("WebDriver obeys")
    }

    /// Loads a path of the server, or a whole address.
    #[track_caller]
    pub fn open(&self, address: &str) {
        let origin = if address.starts_with('/') { &self.origin } else { "" };
        self.post("/url", json!({"url": format!("{origin}{address}")}));
    }

    /// Runs a function's body in the page, and awaits what it returns.
    #[track_caller]
    pub fn evaluate(&self, script: &str, arguments: Value) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": arguments}))
    }

    fn try_texts(&self, selector: &str) -> Option<Vec<String>> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.textContent)";
        let texts = self.call(Method::POST, "/execute/sync", Some(json!({"script": script, "args": [selector]})));
        serde_json::from_value(texts.ok()?).ok()
    }

    /// The text of each element that matches now.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        wait_for_some("a page", || self.try_texts(selector))
    }

    /// Waits until an element that matches holds the text.
    #[track_caller]
    pub fn see(&self, selector: &str, text: &str) {
        wait_for(&format!("{text:?} in {selector}"), || self.texts(selector).iter().any(|found| found.contains(text)));
    }

    /// Tries until it works, as a refresh may replace the element at any moment.
    #[track_caller]
    fn use_element(&self, selector: &str, command: &str, body: &Value) {
        wait_for_some(&format!("a usable {selector}"), || {
            let query = json!({"using": "css selector", "value": selector});
            let found = self.call(Method::POST, "/element", Some(query)).ok()?;
            self.call(Method::POST, &format!("/element/{}/{command}", found[ELEMENT].as_str()?), Some(body.clone()))
                .ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.use_element(selector, "click", &json!({}));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.use_element(selector, "value", &json!({"text": keys}));
    }

    /// Pastes over a field's text.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.see(selector, "");
        let script = "const field = document.querySelector(arguments[0]); field.focus(); field.select();
                      return document.execCommand('insertText', false, arguments[1])";
        assert_eq!(self.evaluate(script, json!([selector, text])), true);
    }

    /// Says yes to the open question.
    #[track_caller]
    pub fn confirm(&self) {
        self.post("/alert/accept", json!({}));
    }

    pub fn cookies(&self) -> Value {
        self.call(Method::GET, "/cookie", None).expect("the cookies")
    }

    #[track_caller]
    pub fn set_cookie(&self, cookie: &Value) {
        self.post("/cookie", json!({"cookie": cookie}));
    }

    fn log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({"type": kind}))).expect("a list")
    }

    /// Since the last call: script errors, breaches of the content policy, and requests to any other host.
    pub fn faults(&self) -> Vec<String> {
        // An answer such as 403 is logged as an error of the network.
        let errors = self.log("browser").into_iter().filter(|entry| entry["source"] != "network");
        let requested = |entry: &Value| {
            let event: Value = serde_json::from_str(entry["message"].as_str()?).ok()?;
            Some(event["message"]["params"]["request"]["url"].as_str()?.to_owned())
        };
        let mut requests: Vec<String> = self.log("performance").iter().filter_map(requested).collect();
        assert!(!requests.is_empty(), "no request was recorded");
        requests.retain(|address| address.starts_with("http") && !address.starts_with(&format!("{}/", self.origin)));
        errors.map(|entry| entry["message"].to_string()).chain(requests).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the page ----\n{}", self.try_texts("body").unwrap_or_default().concat());
        }
    }
}
