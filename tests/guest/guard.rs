//! Running the guard, and reading what it says.

use holdfast_testkit::guest::{Daemon, KUBECONFIG, eventually, wait_until};
use serde_json::Value;

use crate::node::Node;

const CONDITION: &str = "holdfast.dev/SlowStarts";
const TAINT: &str = "holdfast.dev/slow-starts";

pub(crate) struct Guard<'a> {
    node: &'a Node,
    pub(crate) process: Daemon<'a>,
}

impl<'a> Guard<'a> {
    pub(crate) fn start(node: &'a Node, flags: &str) -> Self {
        // With the environment that the image has.
        let command =
            format!("env MIMALLOC_ALLOW_THP=0 holdfast node guard --kubeconfig {KUBECONFIG} {flags}");
        let process = node.guest.spawn(&command);
        wait_until("the guard is up", || {
            assert!(process.is_running(), "the guard has exited");
            process.log().contains("guarding")
        });
        Self { node, process }
    }

    /// The name is without `holdfast_guard_`.
    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let page = self.node.guest.exec("busybox wget -q -O - http://127.0.0.1:20258/metrics");
        let prefix = format!("holdfast_guard_{name} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {page}"))
    }

    /// With the default interval, eight looks are more than the proof of an orphan takes.
    pub(crate) fn wait_for_looks(&self, count: u32) {
        let goal = self.metric("looks_total") + f64::from(count);
        wait_until("the guard has looked again", || {
            // Asking is work for the guard, and some tests measure its CPU time.
            holdfast_testkit::linger(3);
            self.metric("looks_total") >= goal
        });
    }

    #[track_caller]
    pub(crate) fn assert_has_removed_nothing(&self) {
        let counters = ["removed_mounts_total", "removed_slices_total", "failed_repairs_total"];
        assert_eq!(counters.map(|name| self.metric(name)), [0.0; 3]);
    }
}

/// What a run with `--once` came to.
#[derive(Debug)]
pub(crate) struct Checkup {
    pub(crate) code: Option<i32>,
    /// Null if it printed none.
    pub(crate) json: Value,
    pub(crate) stderr: String,
}

impl Checkup {
    pub(crate) fn of(node: &Node, flags: &str) -> Self {
        Self::by(node, &format!("holdfast node guard --once -o json {flags}"))
    }

    /// In a mount namespace of its own, which `setup` changes first.
    pub(crate) fn in_namespace(node: &Node, setup: &str, flags: &str) -> Self {
        Self::by(
            node,
            &format!("unshare --mount sh -ec '{setup}; holdfast node guard --once -o json {flags}'"),
        )
    }

    fn by(node: &Node, command: &str) -> Self {
        let output = node.guest.output(command);
        Self {
            code: output.status.code(),
            json: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub(crate) fn finding(&self, rule: &str) -> &Value {
        let mut findings = self.json["findings"].as_array().into_iter().flatten();
        findings.find(|finding| finding["rule"] == rule).unwrap_or_else(|| panic!("no {rule} in {self:#?}"))
    }

    #[track_caller]
    pub(crate) fn assert_gave_up_saying(&self, text: &str) {
        assert!(self.code == Some(2) && self.stderr.contains(text), "{self:#?}");
    }
}

/// What the guard has put into the API.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Signs {
    /// The reason and the message.
    pub(crate) condition: Option<(String, String)>,
    pub(crate) taint_effect: Option<String>,
    pub(crate) leases: Vec<String>,
}

impl Signs {
    pub(crate) fn of(node: &Node) -> Self {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let object = node.object();
        let leases =
            node.plane.api.read("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases").unwrap();
        Self {
            condition: items(&object["status"]["conditions"])
                .find(|own| own["type"] == CONDITION)
                .map(|own| (text(&own["reason"]), text(&own["message"]))),
            taint_effect: items(&object["spec"]["taints"])
                .find(|own| own["key"] == TAINT)
                .map(|own| text(&own["effect"])),
            leases: items(&leases["items"])
                .map(|own| text(&own["metadata"]["name"]))
                .filter(|name| name.starts_with("holdfast-guard-"))
                .collect(),
        }
    }

    /// Waits for the taint, and for a condition with this reason and text. Returns its message.
    pub(crate) fn wait_for(node: &Node, reason: &str, text: &str) -> String {
        let (signs, message) =
            eventually(&format!("the node is tainted for {reason}, with {text:?}"), || {
                let signs = Self::of(node);
                let (detail, message) = signs.condition.clone()?;
                (detail == reason && message.contains(text) && signs.taint_effect.is_some())
                    .then_some((signs, message))
            });
        assert_eq!(signs.taint_effect.as_deref(), Some("NoSchedule"));
        assert_eq!(signs.leases.len(), 1, "{signs:?}");
        println!("{reason}: {message}");
        message
    }
}
