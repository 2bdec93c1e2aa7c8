//! The rows that run `holdfast simulate` on generated files.

pub(crate) mod day;
pub(crate) mod placing;

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use holdfast_testkit::objects::{Edit, object};
use serde_json::Value;
use tempfile::TempDir;

use crate::Bench;
use crate::cost::Cost;

struct Input(TempDir);

struct Run {
    cost: Cost,
    seconds: f64,
}

impl Input {
    /// `scenario` is a Scenario's spec, whose expectations prove that a run did its work.
    fn new(objects: impl Iterator<Item = Value>, scenario: Value) -> Self {
        let input = Self(TempDir::new().expect("a folder"));
        let scenario = object("holdfast.dev/v1alpha1", "Scenario", "bench").with("spec", scenario);
        let items: Vec<String> = objects.chain([scenario]).map(|object| object.to_string()).collect();
        input.add(
            "cluster.json",
            &format!(r#"{{"apiVersion":"v1","kind":"List","items":[{}]}}"#, items.join(",")),
        );
        input
    }

    fn add(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).expect("a file");
    }

    /// Panics unless every expectation is met and every promise kept.
    fn simulate(&self, bench: &Bench, flags: &[&str]) -> Run {
        let report = self.0.path().join("report.txt");
        let mut command = Command::new(&bench.holdfast);
        command.current_dir(self.0.path()).args(["simulate", "cluster.json"]).args(flags);
        let began = Instant::now();
        let (status, cost) = Cost::of_run(command.stdout(File::create(&report).expect("a file")));
        assert!(status.success(), "{status}: {}", fs::read_to_string(report).expect("the report"));
        Run { cost, seconds: began.elapsed().as_secs_f64() }
    }
}
