//! Each rule with an input that sets it off, and a twin that does not.

#![cfg(test)]

mod agreement;
mod budgets;
mod domains;
mod input;
mod kinds;
mod node_pools;
mod room;
mod timers;
mod vertical;
mod zones;

use holdfast_analysis::check::{Error, Finding, Options, RULES, Verdict, check};
use holdfast_input::read_text;
use holdfast_protocol::Severity;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

fn try_text(text: &str, options: &Options) -> Result<Verdict, Error> {
    check(read_text("input.yaml", text)?, options)
}

/// Lists within the list are flattened.
fn judged(objects: Value) -> Verdict {
    let items = |item: &Value| item.as_array().cloned().unwrap_or_else(|| vec![item.clone()]);
    let objects: Value = objects.as_array().unwrap().iter().flat_map(items).collect();
    try_text(&objects.to_string(), &Options::default()).unwrap()
}

trait Expect {
    fn of(&self, rule: &str) -> Vec<&Finding>;

    /// The rule has this one finding.
    #[track_caller]
    fn has(&self, rule: &str, severity: Severity, object: &str, words: &str) -> &Finding {
        let found = self.of(rule);
        let [finding] = found[..] else { panic!("expected one finding of {rule}, found {found:#?}") };
        assert_eq!((finding.severity, finding.object.as_str()), (severity, object), "{finding:#?}");
        assert!(finding.message.contains(words), "{finding:#?}");
        finding
    }

    #[track_caller]
    fn lacks(&self, rule: &str) {
        assert!(self.of(rule).is_empty(), "{:#?}", self.of(rule));
    }
}

impl Expect for Verdict {
    fn of(&self, rule: &str) -> Vec<&Finding> {
        assert!(RULES.iter().any(|own| own.id == rule), "there is no rule {rule}");
        self.findings.iter().filter(|finding| finding.rule.id == rule).collect()
    }
}

/// `n1` and so on, with 4 CPUs, dealt round the zones.
fn nodes(count: usize, zones: &[&str]) -> Value {
    let zoned = |(number, zone): (usize, &&str)| node(&format!("n{number}"), "4").label(ZONE, zone);
    (1..=count).zip(zones.iter().cycle()).map(zoned).collect()
}

fn web() -> Value {
    pod("web", "100m")
}

fn scaled(min: u32, max: u32) -> Value {
    hpa("web", "web", "cpu").with("spec.minReplicas", min).with("spec.maxReplicas", max)
}

fn settings(settings: Value) -> Value {
    object("holdfast.dev/v1alpha1", "Scenario", "test").with("spec.settings", settings)
}

/// A pod that runs one of Kubernetes's own programs.
fn program(name: &str, flags: &[&str]) -> Value {
    (pod(name, "100m").with("metadata.namespace", "kube-system"))
        .with("spec.containers.0.image", format!("registry.k8s.io/{name}:v1"))
        .with("spec.containers.0.command", json!([&[name], flags].concat()))
}

fn quota(entry: &str, amount: &str) -> Value {
    object("v1", "ResourceQuota", "team").with("spec.hard", json!({entry: amount}))
}

fn example(name: &str) -> Verdict {
    let path = format!("{}/../../examples/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    check(holdfast_input::read(&[path.into()]).unwrap(), &Options::default()).unwrap()
}
