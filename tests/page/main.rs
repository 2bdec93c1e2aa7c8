//! `--report`: the file, and in `rendered`, what a browser makes of it.

#![cfg(test)]

mod browser;
mod rendered;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use holdfast_testkit::objects::*;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to run holdfast in, which has the examples.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
        std::os::unix::fs::symlink(examples, folder.path().join("examples")).unwrap();
        Self(folder)
    }

    /// It has them in `cluster.json`.
    fn with(mut objects: Vec<Value>, scenario: Value) -> Self {
        objects.push(object("holdfast.dev/v1alpha1", "Scenario", "test").with("spec", scenario));
        let desk = Self::new();
        fs::write(desk.path("cluster.json"), json!(objects).to_string()).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// With an empty environment, no kubeconfig can be found.
    fn holdfast(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_holdfast"));
        command.args(arguments.split(' ')).env_clear().current_dir(&self.0).output().unwrap()
    }

    #[track_caller]
    fn report(&self, arguments: &str) -> PathBuf {
        let output = self.holdfast(&format!("{arguments} --report page.html"));
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
        self.path("page.html")
    }

    #[track_caller]
    fn page(&self, arguments: &str) -> String {
        fs::read_to_string(self.report(arguments)).unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: &str) -> String {
        let output = self.holdfast(arguments);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[track_caller]
fn assert_has(page: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(page.contains(phrase), "no {phrase:?} in {}", page.split("</style>").last().unwrap());
    }
}

#[test]
fn the_same_seed_gives_the_same_page_and_the_page_changes_no_result() {
    let (desk, command) = (Desk::new(), "simulate examples/zone-rebalance.yaml -o json --seed 3");
    let page = desk.page(&format!("{command} --compare"));
    assert_eq!(page, desk.page(&format!("{command} --compare")));
    assert_has(&page, &["Policy holdfast, seed 3.", "Policy stock, seed 3."]);
    let compared = |flags| desk.holdfast(&format!("{command} --compare{flags}"));
    assert_eq!(compared(""), compared(" --report other.html"));
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_input_is_read() {
    let desk = Desk::new();
    for command in ["simulate missing.yaml", "why -f missing.yaml"] {
        for path in ["nowhere/page.html", "examples"] {
            assert_has(
                &desk.refusal(&format!("{command} --report {path}")),
                &[&format!("the report {path}: ")],
            );
        }
    }
}

#[test]
fn a_command_that_fails_leaves_files_as_they_were() {
    let desk = Desk::new();
    desk.refusal("simulate missing.yaml --report new.html");
    assert!(!desk.path("new.html").exists());

    let earlier = desk.page("simulate examples/preemption.yaml");
    desk.refusal("simulate missing.yaml --report page.html");
    assert_eq!(fs::read_to_string(desk.path("page.html")).unwrap(), earlier);

    fs::write(desk.path("own.yaml"), "kind: Pod").unwrap();
    assert_has(&desk.refusal("simulate --report own.yaml examples/preemption.yaml"), &["not HTML"]);
    assert_eq!(fs::read_to_string(desk.path("own.yaml")).unwrap(), "kind: Pod");
}

#[test]
fn the_timeline_and_the_charts_follow_the_run() {
    let steps = json!([
        {"at": "0s", "usage": "deployment/web", "cpu": "100m"},
        {"at": "1m", "fail": "node/n1"},
        {"at": "10m", "usage": "deployment/web", "cpu": "250m"},
    ]);
    let web = deployment(2, &pod("web", "600m"));
    let objects =
        vec![node("n1", "1"), node("n2", "1"), node("n3", "1").with("spec.unschedulable", true), web];
    let objects = [objects, vec![limit(json!({"pods": 3, "per": "2m"}))]].concat();
    let page = Desk::with(objects, json!({"duration": "20m", "steps": steps})).page("simulate cluster.json");
    assert_has(
        &page,
        &[
            "Deployment/web <small>down to 1 of 2 ready and short at the end, 1 disruption",
            "silent but still Ready from 1m to 1m5",
            "n3 <small>cordoned from 0s on",
            "At worst 1 of 2, at 1m. At the end 1 of 2.",
            "Evictions in the last 2m",
            "At most 1, at 6m5",
            "At the end 600m requested and 250m used",
        ],
    );
    assert!(!page.contains("Memory: requests"), "nothing is known of memory");
}

#[test]
fn whatif_counts_time_from_its_action_and_takes_no_loss_for_a_start_up() {
    let (desk, web) = (Desk::new(), deployment(1, &pod("web", "600m")));
    let bare = pod("bare", "100m").on("n1");
    fs::write(desk.path("cluster.json"), json!([node("n1", "8"), node("n2", "1"), web, bare]).to_string())
        .unwrap();
    let page = desk.page("whatif lose node/n1 -f cluster.json --compare");
    assert_has(
        &page,
        &[
            "whatif lose node/n1",
            "Side by side",
            "Deployment/web <small>no pod ready for 5m5",
            "Pod/bare <small>no pod ready from 0s on",
        ],
    );
}

#[test]
fn why_has_the_dead_and_the_living_and_no_charts() {
    let desk = Desk::new();
    desk.holdfast("simulate examples/silent-node.yaml --ledger run.db");
    let page = desk.page("why deployment/web --ledger run.db");
    assert_has(&page, &["1 death (1 taint)", "entry\" open", "last heartbeat", "<h2>Alive"]);
    assert!(!page.contains("<figure"));
    assert_has(&desk.refusal("why --ledger run.db --report page.html --compare"), &["needs -f"]);
}

#[test]
fn why_plays_files_under_the_policy_and_the_seed_that_it_is_given() {
    let (desk, file) = (Desk::new(), "examples/zone-rebalance.yaml");
    let deaths = |arguments: String| {
        let result: Value = serde_json::from_slice(&desk.holdfast(&arguments).stdout).unwrap();
        let all = result["disruptions"].as_array().unwrap().iter();
        let mut all: Vec<String> =
            all.map(|own| format!("{} {} {}", own["at"], own["name"], own["cause"])).collect();
        all.sort();
        all
    };
    let asked = deaths(format!("why -f {file} --policy stock --seed 7 -o json"));
    assert_eq!(asked, deaths(format!("simulate {file} --policy stock --seed 7 -o json")));
    assert_ne!(asked, deaths(format!("why -f {file} --policy stock -o json")));
    assert_ne!(asked, deaths(format!("why -f {file} --seed 7 -o json")));
    assert_has(&desk.page(&format!("why -f {file} --compare")), &["Side by side", "zone-rebalance"]);
}
