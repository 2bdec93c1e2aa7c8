//! Headless Chromium, driven with the DevTools protocol over a pair of pipes, so that no port is opened.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

/// Only so that a browser that hangs fails its test.
const PATIENCE: Duration = Duration::from_secs(120);
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

/// With one tab.
pub(crate) struct Browser {
    child: Child,
    commands: ChildStdin,
    messages: Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    /// Since the page was opened.
    events: Vec<Value>,
    profile: TempDir,
}

impl Browser {
    pub(crate) fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let mut child = Command::new("sh")
            // It reads commands from descriptor 3, and answers on 4.
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(profile.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let (commands, answers) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let (sender, messages) = channel();
        let forward = move || {
            let mut all = answers.split(0).map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            all.try_for_each(|message| sender.send(message))
        };
        std::thread::Builder::new().spawn(forward).unwrap();

        let mut browser =
            Self { child, commands, messages, session: None, last_id: 0, events: Vec::new(), profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1280, 900);
        browser
    }

    pub(crate) fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub(crate) fn open(&mut self, page: &Path) {
        self.events.clear();
        self.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        self.wait_for("Page.loadEventFired");
    }

    /// Runs beside the page, whose policy does not apply to it.
    pub(crate) fn evaluate(&mut self, expression: &str) -> Value {
        let arguments = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let outcome = self.call("Runtime.evaluate", arguments);
        assert!(outcome["exceptionDetails"].is_null(), "{expression}: {outcome}");
        outcome["result"]["value"].clone()
    }

    /// With the mouse, so it misses what is covered or hidden.
    pub(crate) fn click(&mut self, selector: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        let area = self.evaluate(&format!(
            "{element}.scrollIntoView({{block: 'center'}}), {element}.getBoundingClientRect().toJSON()"
        ));
        let middle =
            |start: &str, size: &str| area[start].as_f64().unwrap() + area[size].as_f64().unwrap() / 2.0;
        let (x, y) = (middle("x", "width"), middle("y", "height"));
        for step in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": step, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    pub(crate) fn press_tab(&mut self) {
        self.press(json!({"key": "Tab", "windowsVirtualKeyCode": 9}));
    }

    pub(crate) fn press_enter(&mut self) {
        self.press(json!({"key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"}));
    }

    fn press(&mut self, mut key: Value) {
        for step in ["keyDown", "keyUp"] {
            key["type"] = step.into();
            self.call("Input.dispatchKeyEvent", key.clone());
        }
    }

    pub(crate) fn wait_for(&mut self, event: &str) {
        while !self.events.iter().any(|own| own["method"] == event) {
            let message = self.receive();
            self.events.push(message);
        }
        self.events.retain(|own| own["method"] != event);
    }

    /// Since the page was opened: console messages, exceptions, dialogs, and requests but that for the page.
    pub(crate) fn noise(&mut self) -> Vec<String> {
        self.evaluate("0");
        let is_noise = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Network.requestWillBeSent" => event["params"]["requestId"] != event["params"]["loaderId"],
            "Log.entryAdded" | "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" => true,
            method => method == "Page.javascriptDialogOpening",
        };
        self.events.iter().filter(is_noise).map(Value::to_string).collect()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // If it has gone, `receive` says why.
        self.commands.write_all(format!("{command}\0").as_bytes()).ok();
        loop {
            let message = self.receive();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    fn receive(&mut self) -> Value {
        self.messages.recv_timeout(PATIENCE).unwrap_or_else(|error| {
            let log = std::fs::read_to_string(self.profile.path().join("log")).unwrap_or_default();
            panic!("chromium, which must be on the PATH, does not answer ({error}):\n{log}")
        })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Its helpers write to the profile until they are told to end. The pipe closes when they have.
        let close = json!({"id": 0, "method": "Browser.close"});
        self.commands.write_all(format!("{close}\0").as_bytes()).ok();
        while self.messages.recv_timeout(PATIENCE).is_ok() {}
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
